"""For code that takes NumPy arrays as well as tensors, so that the command can do without torch.

Such code calls functions that both libraries have, through a variable `xp`. The rest is here.
"""

__lazy_modules__ = ["torch"]

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

type Array = Any
# A NumPy array's is "cpu".
type Device = Any


def library(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else torch


def as_tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array


@cache  # Reading a device's type is slow.
def is_cpu(device: Device) -> bool:
    return isinstance(device, str) or device.type == "cpu"


def moved(array: Array, device: Device) -> Array:
    there = isinstance(array, np.ndarray) or (array.is_cpu and is_cpu(device))
    return array if there else array.to(device)


def empty(like: Array, shape: int | tuple[int, ...], dtype: str | None = None) -> Array:
    if isinstance(like, np.ndarray):
        return np.empty(shape, dtype or like.dtype)
    return like.new_empty(shape, dtype=dtype and getattr(torch, dtype))


def contiguous(array: Array) -> Array:
    return np.ascontiguousarray(array) if isinstance(array, np.ndarray) else array.contiguous()


# On small inputs each call costs as much as the work, so these two skip an idle one.
def split(values: Array, size: int) -> Sequence[Array]:
    count = values.shape[0]
    return [values[i : i + size] for i in range(0, count, size)] if count > size else [values]


def joined[T](parts: list[T]) -> T:
    whole: T = library(parts[0]).concatenate(parts) if len(parts) > 1 else parts[0]
    return whole
