"""A user's numbers as tensors, and the checks that they share."""

__lazy_modules__ = ["torch", "torch.utils.dlpack"]

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack


def readable(array: np.ndarray) -> bool:
    """Whether the kernels, and torch, can read it in place."""
    plain = array.dtype in (np.float32, np.float16, np.float64) and array.flags.aligned
    return plain and min(array.strides, default=0) >= 0


def plain(tensor: Tensor) -> Tensor:
    """Without autograd, and with the values that its memory shows."""
    if tensor._is_zerotensor():  # Some gradients are, and have no memory.
        return tensor.detach().clone()
    return tensor.detach().resolve_neg() if tensor.requires_grad or tensor.is_neg() else tensor


def floats(name: str, given: Any) -> Tensor:
    """Without a copy, where it can be. Whole numbers become float64."""
    if isinstance(given, Tensor):
        if given.is_complex():
            raise TypeError(f"{name} must be real numbers, not {given.dtype}")
        return plain(given) if given.is_floating_point() else given.cpu().double()
    array = np.asarray(given)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} must be real numbers, not {given if array.ndim == 0 else array.dtype!r}"
        )
    if readable(array):
        return from_dlpack(array)
    narrow = array.dtype.kind == "f" and array.itemsize <= 4
    return torch.from_numpy(array.astype(np.float32 if narrow else np.float64))


def refuse(faults: Tensor, message: str, rows: Tensor | None = None) -> None:
    """Raises for the first row with a true value. `rows` are the rows' numbers for the user."""
    if faults.any():
        if faults.ndim == 0:
            raise ValueError(message)
        row = int(faults.nonzero()[0, 0])
        raise ValueError(f"{message} in row {row if rows is None else int(rows[row])}")


def blocks(values: Tensor, rows: int | None = None, scale: int = 1) -> Iterator[slice]:
    """Runs of rows that fit a CPU's cache or fill a GPU, or `scale` times that."""
    size = max(
        1, scale * (2**18 if values.is_cpu else 2**25) // max(1, math.prod(values.shape[1:]))
    )
    count = values.shape[0] if rows is None else rows
    return (slice(first, min(first + size, count)) for first in range(0, count, size))
