"""Points of a predictions tensor, and their scores."""

import math
from typing import Any, NamedTuple

import torch

from flashbald import _C
from flashbald.ops.backends import address, call

# The rows of the table that `scores` returns. The last three describe probabilities as given:
# their extremes, and the worst row's distance from a sum of 1.
SCORES = (
    *("bald", "entropy", "expected_entropy", "variation_ratio", "mean_std", "margin"),
    *("lowest", "highest", "drift"),
)
DTYPES = {getattr(torch, dtype.name): dtype for dtype in _C.Dtype}


class Points(NamedTuple):
    """`values[rows]`, which the kernels read in place."""

    values: torch.Tensor  # [N, T, C], of a type in DTYPES, with any strides
    rows: torch.Tensor  # int64, contiguous
    probabilities: bool  # otherwise logits

    def native(self) -> Any:
        values, rows, probabilities = self
        return _C.Points(
            address(values),
            DTYPES[values.dtype],
            values.shape[1:],
            values.stride(),
            address(rows),
            len(rows),
            probabilities,
        )


def rounding(samples: int, classes: int, precise: bool) -> float:
    """A bound on the rounding error of a score or a gain, in float64 if `precise`."""
    eps = torch.finfo(torch.float64 if precise else torch.float32).eps
    return eps * (1 + math.log(classes)) * (24 + samples / 4 + classes / 32)


def scores(points: Points, precise: bool) -> torch.Tensor:
    """[len(SCORES), points]. A point with an invalid row has a NaN expected entropy."""
    dtype = torch.float64 if precise else torch.float32
    table = points.values.new_empty(len(SCORES), len(points.rows), dtype=dtype)
    call("scores", points.native(), precise, table)
    return table
