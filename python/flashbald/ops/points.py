"""Points of a predictions tensor, as the kernels read them."""

import math
from typing import Any, NamedTuple

import torch

from flashbald import _C
from flashbald.ops.kernels import address

DTYPES = {getattr(torch, dtype.name): dtype for dtype in _C.Dtype}


class Points(NamedTuple):
    """`values[rows]`, which the kernels read in place.

    On a device without kernels, float32 work runs on torch's operators. Float64 work runs on the
    CPU, as such a device may lack the type, and all results are on the CPU.
    """

    values: torch.Tensor  # [N, T, C], of a type in DTYPES, with any strides
    rows: torch.Tensor | None = None  # int64, contiguous, on home(values.device); None for all
    probabilities: bool = False  # otherwise logits

    @property
    def size(self) -> int:
        return (self.values if self.rows is None else self.rows).shape[0]

    def taken(self) -> torch.Tensor:
        values, rows, _ = self
        return values if rows is None else values.index_select(0, rows.to(values.device))

    def on_cpu(self) -> "Points":
        return Points(self.taken().cpu(), None, self.probabilities)

    def native(self) -> Any:
        values, rows, probabilities = self
        return _C.Points(
            values.data_ptr(),
            DTYPES[values.dtype],
            values.shape[1:],
            values.stride(),
            address(rows, values.device),
            self.size,
            probabilities,
        )


def rounding(samples: int, classes: int, precise: bool) -> float:
    """A bound on the rounding error of a score or a gain, in float64 if `precise`."""
    eps = 2.0 ** (-52 if precise else -23)
    return eps * (1 + math.log(classes)) * (24 + samples / 4 + classes / 32)
