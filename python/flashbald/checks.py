"""Argument checks, shared by the fast path and the reference."""

__lazy_modules__ = ["torch"]

import math
import numbers
import operator
from functools import cache
from typing import Any

import numpy as np
import torch

from flashbald.either import Array

# Philox counters have 32 bits.
MAX_COUNT = 2**32 - 1
_REAL = float, numbers.Real  # The first is far quicker to test for.


class EmptyPool(ValueError):
    def __init__(self, message: str = "the pool is empty") -> None:
        super().__init__(message)


def count(name: str, value: Any, least: int = 1, most: int = MAX_COUNT) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if number > most:
        raise ValueError(f"{name} must be at most {most:,}, not {number:,}")
    return number


def rate(name: str, p: Any) -> float:
    if not isinstance(p, _REAL) or not 0 <= float(p) <= 1:
        raise ValueError(f"{name} is a probability of dropping, from 0 to 1, not {p!r}")
    return float(p)


def positive(name: str, value: Any) -> float:
    if not isinstance(value, _REAL) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number above 0, not {value!r}")
    return float(value)


def shares_masks(masks: str) -> bool:
    if masks not in ("shared", "independent"):
        raise ValueError(f'masks must be "shared" or "independent", not {masks!r}')
    return masks == "shared"


def _flat(exclude: Any, name: str) -> np.ndarray:
    if hasattr(exclude, "detach"):  # A copy, as after `.numpy()` a tensor can never be resized.
        exclude = exclude.detach().to("cpu", copy=True).numpy()
    elif isinstance(exclude, (set, frozenset)):
        exclude = sorted(exclude)
    array = np.atleast_1d([] if exclude is None else exclude)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one axis, not shape {array.shape}")
    if array.size and array.dtype.kind not in "biu":
        raise TypeError(f"{name} must be integer indices or a boolean mask, not {array.dtype}")
    return array.astype(bool if array.dtype == bool else np.int64)


def exclusions(exclude: Any, name: str = "exclude") -> torch.Tensor:
    """`exclude` as a flat tensor: a boolean mask, or int64 indices."""
    return torch.from_numpy(_flat(exclude, name))


@cache
def _nobody(numpy: bool) -> Array:
    return np.empty(0, np.int64) if numpy else torch.empty(0, dtype=torch.int64, device="cpu")


def members(name: str, size: int, points: Any, numpy: bool = False) -> Array:
    """Indices or a boolean mask, as distinct positions in a pool, in order."""
    if points is None:
        return _nobody(numpy)
    if (given := _flat(points, name)).dtype == bool:
        if len(given) != size:
            raise ValueError(f"{name} is a mask of {len(given)} for a pool of {size}")
        found = np.flatnonzero(given)
    elif len(stray := given[(given < 0) | (given >= size)]):
        raise ValueError(f"{name} has index {int(stray[0])}, outside the pool of {size}")
    else:
        given.sort()
        found = given[np.diff(given, prepend=-1) > 0]
    return found if numpy else torch.from_numpy(found)


def room(size: int, free: int, batch_size: int) -> None:
    if size == 0:
        raise EmptyPool
    if batch_size > free:
        left = "" if free == size else " that are not excluded"
        raise ValueError(
            f"batch_size={batch_size} is larger than the pool, which has {free} points{left}"
        )


def candidates(
    size: int, exclude: Any, batch_size: int, given: Any = None, numpy: bool = False
) -> Array:
    """The positions to read, in order: those `given`, and enough others to pick the batch from."""
    if exclude is None and given is None:
        room(size, size, batch_size)
        return np.arange(size) if numpy else torch.arange(size, device="cpu")
    room(size, size, 0)
    known = members("given", size, given, numpy=True)
    available = np.ones(size, bool)
    available[members("exclude", size, exclude, numpy=True)] = False
    available[known] = True
    positions = np.flatnonzero(available)
    room(size, len(positions) - len(known), batch_size)
    return positions if numpy else torch.from_numpy(positions)
