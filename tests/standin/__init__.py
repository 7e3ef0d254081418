"""The CUDA kernels without a GPU: built for the CPU, behind tensors that claim to be on one."""

import ctypes
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from flashbald import _C

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
# Set for a child process: the library to use instead of the plain build.
LIBRARY = "FLASHBALD_STANDIN"


def _run(*command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        command, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


@cache
def build(sanitise=False):
    folder = ROOT / "build" / ("standin-sanitised" if sanitise else "standin")
    _run("cmake", "-GNinja", "-S", HERE, "-B", folder, f"-DSANITISE={sanitise}")
    _run("cmake", "--build", folder)
    return folder / "libstandin.so"


def with_changed(source):
    """The sanitised library, with one source file from another copy of csrc."""
    csrc, objects = source.parents[1], build(sanitise=True).parent.rglob("*.o")
    others = [path for path in objects if path.stem != source.name]
    flags = (
        "-std=c++20",
        "-shared",
        "-fPIC",
        "-fsanitize=address,undefined",
        f"-I{HERE}",
        f"-I{csrc}",
    )
    _run("c++", *flags, *others, "-xc++", source, "-o", csrc / "changed.so")
    return csrc / "changed.so"


def backend(backwards=False):
    entry = ctypes.CDLL(os.environ.get(LIBRARY) or str(build())).standin_backend
    entry.argtypes, entry.restype = [ctypes.c_bool], ctypes.c_void_p
    return _C.Backend.at(entry(backwards))


def environment(library):
    """For a child process that runs a sanitised library."""
    runtimes = [
        subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    sanitiser = {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}
    return os.environ | sanitiser | {LIBRARY: str(library)}
