"""Reads predictions from a file: memory-mapped where the format allows, never unpickled."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

_DAMAGE = (ValueError, EOFError, OverflowError, TokenError, BadZipFile, zlib.error, SafetensorError)


class _WhichArray(Exception):
    pass


def _choose(names: Sequence[str], key: str | None) -> str:
    if key in names or (key is None and len(names) == 1):
        return key or names[0]
    if not names:
        raise _WhichArray("holds no arrays")
    problem = "holds several arrays" if key is None else f"has no array {key!r}"
    raise _WhichArray(f"{problem}; choose with --key from: {', '.join(names)}")


def _npy(path: Path, key: str | None) -> np.ndarray:
    if key is not None:
        raise _WhichArray("holds one array with no name; leave out --key")
    return np.lib.format.open_memmap(path, mode="r")


def _npz(path: Path, key: str | None) -> np.ndarray:
    with ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        with archive.open(_choose(names, key) + ".npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)


def _safetensors(path: Path, key: str | None) -> torch.Tensor:
    with safe_open(path, framework="pt") as file:
        tensor: torch.Tensor = file.get_tensor(_choose(file.keys(), key))
    return tensor


_READERS = {".npy": _npy, ".npz": _npz, ".safetensors": _safetensors}


def load(path: Path, key: str | None = None) -> np.ndarray | torch.Tensor:
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        raise ValueError(f"{path}: the name must end in {', '.join(_READERS)}")
    try:
        return _READERS[suffix](path, key)  # type: ignore[return-value]
    except _WhichArray as problem:
        raise ValueError(f"{path} {problem}") from None
    except MemoryError as error:
        raise ValueError(f"{path} claims an array too large for memory ({error})") from None
    except _DAMAGE as error:
        raise ValueError(f"{path} is truncated, or no {suffix} file of numbers ({error})") from None
