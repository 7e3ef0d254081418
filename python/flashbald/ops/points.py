"""Points of a predictions tensor, and their scores."""

import math
from typing import Any, NamedTuple

import torch

from flashbald import _C, formulas
from flashbald.ops.kernels import address, call, has_kernels

# The rows of the table that `scores` returns. The last three describe probabilities as given:
# their extremes, and the worst row's distance from a sum of 1.
SCORES = (
    *("bald", "entropy", "expected_entropy", "variation_ratio", "mean_std", "margin"),
    *("lowest", "highest", "drift"),
)
DTYPES = {getattr(torch, dtype.name): dtype for dtype in _C.Dtype}


class Points(NamedTuple):
    """`values[rows]`, which the kernels read in place.

    On a device without kernels, float32 work runs on torch's operators. Float64 work runs on the
    CPU, as such a device may lack the type, and all results are on the CPU.
    """

    values: torch.Tensor  # [N, T, C], of a type in DTYPES, with any strides
    rows: torch.Tensor  # int64, contiguous, on home(values.device)
    probabilities: bool  # otherwise logits

    def taken(self) -> torch.Tensor:
        return self.values.index_select(0, self.rows.to(self.values.device))

    def on_cpu(self) -> "Points":
        rows = torch.arange(len(self.rows), device="cpu")
        return Points(self.taken().cpu(), rows, self.probabilities)

    def native(self) -> Any:
        values, rows, probabilities = self
        return _C.Points(
            address(values, values.device),
            DTYPES[values.dtype],
            values.shape[1:],
            values.stride(),
            address(rows, values.device),
            len(rows),
            probabilities,
        )


def rounding(samples: int, classes: int, precise: bool) -> float:
    """A bound on the rounding error of a score or a gain, in float64 if `precise`."""
    eps = torch.finfo(torch.float64 if precise else torch.float32).eps
    return eps * (1 + math.log(classes)) * (24 + samples / 4 + classes / 32)


def _scores_by_torch(points: Points) -> torch.Tensor:
    values = points.taken().float()
    p = formulas.normalised(values, points.probabilities)
    drift = (values.clamp_min(0).sum(-1) - 1).abs()
    given = [values.amin((1, 2)), values.amax((1, 2)), drift.amax(1)]
    rows = [getattr(formulas, name)(p) for name in SCORES[: -len(given)]]
    return torch.stack(
        rows + [x if points.probabilities else torch.zeros_like(x) for x in given]
    ).cpu()


def scores(points: Points, precise: bool) -> torch.Tensor:
    """[len(SCORES), points]. A point with an invalid row has a NaN expected entropy."""
    if not has_kernels(points.values.device):
        wide = precise or points.values.dtype == torch.float64 or not len(points.rows)
        return scores(points.on_cpu(), precise) if wide else _scores_by_torch(points)
    dtype = torch.float64 if precise else torch.float32
    table = points.values.new_empty(len(SCORES), len(points.rows), dtype=dtype)
    if len(points.rows):
        call("scores", table.device, points.native(), precise, table, None)
    return table


def means(points: Points, precise: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """[points, C] mean probabilities on the CPU, and the table of `scores`."""
    if not points.values.is_cpu:
        return means(points.on_cpu(), precise)
    dtype, count = torch.float64 if precise else torch.float32, len(points.rows)
    table, out = (
        points.values.new_empty(rows, count, dtype=dtype)
        for rows in (len(SCORES), points.values.shape[2])
    )
    call("scores", out.device, points.native(), precise, table, out)
    return out.T, table
