"""Loads torch's OpenMP runtime ahead of the extension, so that both use the same one."""

import ctypes
import importlib
from importlib.util import find_spec
from pathlib import Path

_torch = find_spec("torch")
if _torch and _torch.origin and (_own := Path(_torch.origin).parent / "lib/libgomp.so.1").exists():
    ctypes.CDLL(_own)
else:  # Only torch knows where it is.
    importlib.import_module("torch")
