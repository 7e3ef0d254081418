"""Reads predictions from a file: memory-mapped where the format allows, never unpickled."""

__lazy_modules__ = ["torch"]

import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Literal
from zipfile import ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from flashbald.either import Array
from flashbald.selection.kinds import as_array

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


def _mapped(path: Path, info: ZipInfo) -> np.ndarray:
    """The bytes of a member that is not compressed."""
    # Its own header ends with the lengths of two fields, which follow it.
    rest = np.memmap(path, mode="r", offset=info.header_offset + 26)
    data = rest[4 + sum(rest[:4].view("<u2").tolist()) :][: info.file_size]
    if zlib.crc32(data.data) != info.CRC:
        raise ValueError("its checksum is wrong")
    return data


def _npz(path: Path, key: str | None) -> np.ndarray:
    with ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        info = archive.getinfo(_choose(names, key) + ".npy")
        with archive.open(info) as member:
            # NumPy would reserve whatever the header claims.
            first = np.lib.format.read_magic(member) == (1, 0)
            read = (
                np.lib.format.read_array_header_1_0
                if first
                else np.lib.format.read_array_header_2_0
            )
            shape, fortran, dtype = read(member)
            room = info.file_size - member.tell()
            if not dtype.hasobject and math.prod(shape) * dtype.itemsize > room:
                raise ValueError(f"its header claims shape {list(shape)} in {room:,} bytes")
            if info.compress_type == ZIP_STORED and not dtype.hasobject:
                order: Literal["C", "F"] = "F" if fortran else "C"
                return np.ndarray(shape, dtype, _mapped(path, info)[member.tell() :], order=order)
            member.seek(0)
            return np.lib.format.read_array(member, allow_pickle=False)


def _safetensors(path: Path, key: str | None) -> torch.Tensor:
    with safe_open(path, framework="pt") as file:
        tensor: torch.Tensor = file.get_tensor(_choose(file.keys(), key))
    return tensor


_READERS = {".npy": _npy, ".npz": _npz, ".safetensors": _safetensors}


def _read(path: Path, key: str | None) -> np.ndarray | torch.Tensor:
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


def load(path: Path, key: str | None, layout: str) -> Array:
    """As `[N, T, C]`, from axes in the order of `layout`."""
    values, axes = _read(path, key), [layout.index(axis) for axis in "NTC"]
    if values.ndim == 3:
        values = values.transpose(axes) if isinstance(values, np.ndarray) else values.permute(axes)
    return as_array(values)
