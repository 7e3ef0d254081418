"""Points of a predictions tensor, as the kernels read them."""

__lazy_modules__ = ["flashbald.ops.tensors"]

import math
from typing import Any, NamedTuple

import numpy as np

from flashbald import _C
from flashbald.either import Array, empty, is_cpu
from flashbald.ops.kernels import address, call
from flashbald.ops.tensors import DTYPES

_BY_SIZE = {2: _C.Dtype.float16, 4: _C.Dtype.float32, 8: _C.Dtype.float64}


class Points(NamedTuple):
    """`values[rows]`, which the kernels read in place. For scores, both may be NumPy arrays.

    On a device without kernels, float32 work runs on torch's operators. Float64 work runs on the
    CPU, as such a device may lack the type, and all results are on the CPU.
    """

    values: Array  # [N, T, C], of a type in DTYPES, with any strides
    rows: Array = None  # int64, contiguous, on home(values.device); None for all
    probabilities: bool = False  # otherwise logits

    @property
    def size(self) -> int:
        size: int = (self.values if self.rows is None else self.rows).shape[0]
        return size

    def taken(self) -> Array:
        """A copy, if there are rows."""
        values, rows, _ = self
        if rows is None:
            return values
        if not is_cpu(device := values.device):
            return values.index_select(0, rows.to(device))
        length, samples, classes = values.shape
        out = empty(values, (self.size, samples, classes))
        call("take", device, self.native(), length, out)
        return out

    def look_like_probabilities(self, tolerance: float) -> bool:
        """From a glance at the first, on the CPU."""
        return bool(call("glance", self.values.device, self.native(), tolerance))

    def on_cpu(self) -> "Points":
        return Points(self.taken().cpu(), None, self.probabilities)

    def native(self) -> Any:
        values, rows, probabilities = self
        if isinstance(values, np.ndarray):
            size = values.itemsize
            data, dtype, strides = values, _BY_SIZE[size], [step // size for step in values.strides]
        else:
            data, dtype, strides = values.data_ptr(), DTYPES[values.dtype], values.stride()
        index, (_, samples, classes) = address(rows, values.device), values.shape
        return data, dtype, samples, classes, *strides, index, self.size, probabilities


def rounding(samples: int, classes: int, precise: bool) -> float:
    """A bound on the rounding error of a score or a gain, in float64 if `precise`."""
    eps = 2.0 ** (-52 if precise else -23)
    return eps * (1 + math.log(classes)) * (24 + samples / 4 + classes / 32)
