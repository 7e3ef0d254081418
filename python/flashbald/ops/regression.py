"""The operators of regression. Their tensors are on a device that has kernels."""

from collections.abc import Callable

import torch

from flashbald.ops.kernels import call
from flashbald.ops.points import Points
from flashbald.ops.tensors import CPU

Tensor = torch.Tensor


def moments(points: Points, mean: Tensor, variance: Tensor) -> bool:
    """Fills two contiguous float64 [points, D] tensors, from [N, T, D] values. Returns whether the
    variances are known to be finite."""
    return bool(call("moments", points.values.device, points.native(), mean, variance, None, True))


def centred(points: Points, dtype: torch.dtype) -> Tensor:
    """[points, D, T] in float32 or float64: the samples less their mean, rounded only once."""
    _, samples, width = points.values.shape
    out: Tensor = points.values.new_empty(points.size, width, samples, dtype=dtype)
    call("moments", out.device, points.native(), None, None, out, dtype == torch.float64)
    return out


def covariance(points: Points, noise: float, out: Tensor) -> bool:
    """Fills a contiguous [points, D, D] tensor on the CPU. Returns whether its sums are finite."""
    return bool(call("covariance", CPU, points.native(), noise, out, out.itemsize == 8))


def pivots(
    points: Points,
    scales: Tensor,
    known: Tensor,
    most: int,
    tie: float,
    progress: Callable[[int], object] = lambda _: None,
) -> tuple[Tensor, Tensor]:
    """Greedy picks among [N, T, D] values, and their gains, on the CPU; see csrc/common/args.h.
    `scales` and `known` are contiguous float64. The picks end in -1 if a variance is not finite."""
    picks, gains = known.new_empty(most, dtype=torch.int64), known.new_empty(most)
    given = scales, int(scales.numel() > 1), known, known.shape[0]
    call("pivots", known.device, points.native(), *given, tie, most, picks, gains, progress)
    return picks.cpu(), gains.cpu()
