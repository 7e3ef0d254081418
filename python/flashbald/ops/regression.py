"""The operators of regression. Their tensors are on a device that has kernels."""

import torch

from flashbald.ops.kernels import call
from flashbald.ops.points import Points

Tensor = torch.Tensor


def moments(points: Points, mean: Tensor, variance: Tensor) -> None:
    """Fills two contiguous float64 [points, D] tensors, from [N, T, D] values."""
    call("moments", points.values.device, points.native(), mean, variance, None, True)


def centred(points: Points, dtype: torch.dtype) -> Tensor:
    """[points, D, T] in float32 or float64: the samples less their mean, rounded only once."""
    _, samples, width = points.values.shape
    out = points.values.new_empty(points.size, width, samples, dtype=dtype)
    call("moments", out.device, points.native(), None, None, out, dtype == torch.float64)
    return out


def pivots(
    rows: Tensor, followers: int, most: int, tie: float, floor: float
) -> tuple[list[tuple[int, float]], Tensor]:
    """Greedy picks among contiguous float64 rows, as csrc/common/args.h describes. Returns each
    pick's row and gain, and [most, followers], whose first rows are what the picks taught."""
    count, samples = rows.shape[0], rows.shape[-1]
    picks, gains = rows.new_empty(most, dtype=torch.int64), rows.new_empty(most)
    learned, shape = rows.new_empty(most, followers), (count - followers, followers, samples)
    call("pivots", rows.device, rows, shape, tie, floor, most, picks, gains, learned)
    pairs = zip(picks.tolist(), gains.tolist(), strict=True)
    return [(row, gain) for row, gain in pairs if row >= 0], learned
