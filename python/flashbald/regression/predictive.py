"""The predictive distribution: an equal mixture of one Gaussian for each sample."""

import math
from functools import partial
from statistics import NormalDist
from typing import Any

import torch

from flashbald import ops
from flashbald.arrays import blocks
from flashbald.regression.outputs import Outputs, matching

Tensor = torch.Tensor
# The most values in a covariance result: 8 GB of float32.
MAX_COVARIANCE_ENTRIES = 2**31
# The CPU's kernel holds several whole points for each thread, so wider ones are left to torch.
_FEW_OUTPUTS = 64

# In float64: the mean, the epistemic variance, and the aleatoric one, which may be one number.
type Parts = tuple[Tensor, Tensor, Tensor | float]


class Moments:
    """Each is `[N, ...]`. `a + b` gives the moments of both sets of samples together."""

    def __init__(self, parts: Parts, samples: int, dtype: torch.dtype) -> None:
        self._mean, self._epistemic, self._aleatoric = parts
        self._dtype = dtype
        self.samples = samples

    @property
    def mean(self) -> Tensor:
        return self._mean.to(self._dtype, copy=True)

    @property
    def epistemic(self) -> Tensor:
        """The variance of the samples' means, dividing by T. More data can reduce it."""
        return self._epistemic.to(self._dtype, copy=True)

    @property
    def aleatoric(self) -> Tensor:
        """The mean variance of the noise."""
        return (torch.zeros_like(self._mean) + self._aleatoric).to(self._dtype)

    @property
    def variance(self) -> Tensor:
        return (self._epistemic + self._aleatoric).to(self._dtype)

    def interval(self, level: float = 0.95, *, noise: bool = True) -> tuple[Tensor, Tensor]:
        """The central interval of a Gaussian with these moments: for a new observation, or without
        `noise` for the function's value."""
        if not 0 < level < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level}")
        reach = NormalDist().inv_cdf(0.5 + level / 2)
        half = reach * (self.variance if noise else self.epistemic).sqrt()
        return self.mean - half, self.mean + half

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        if self._mean.shape != other._mean.shape:
            raise ValueError(
                f"moments of shapes {list(self.mean.shape)} and {list(other.mean.shape)} "
                "cannot be of the same points"
            )
        samples = self.samples + other.samples
        share, gap = other.samples / samples, other._mean - self._mean
        parts = (
            self._mean + share * gap,
            self._epistemic.lerp(other._epistemic, share) + share * (1 - share) * gap**2,
            self._aleatoric + share * (other._aleatoric - self._aleatoric),
        )
        return Moments(parts, samples, torch.promote_types(self._dtype, other._dtype))

    def __repr__(self) -> str:
        return f"Moments(mean={self.mean}, epistemic={self.epistemic}, aleatoric={self.aleatoric})"


def summarise(outputs: Outputs) -> Parts:
    points, _, *rest = outputs.values.shape
    empty = partial(torch.empty, points, *rest, dtype=torch.float64, device=outputs.home)
    mean, variance, noise = empty(), empty(), empty() if outputs.level is None else outputs.level
    for rows in blocks(outputs.values, scale=64 if mean.is_cpu else 4):
        some = (mean, variance) if rows == slice(0, points) else (mean[rows], variance[rows])
        if not ops.moments(outputs.read(rows), *some):
            outputs.check(some[1], rows)
        if not isinstance(noise, float):
            noise[rows] = outputs.mean_noise(rows)
    return mean, variance, noise


def moments(outputs: Any, noise: Any) -> Moments:
    """The predictive mean and variances, from `[N, T, ...]` outputs.

    Args:
        noise: a variance (1 / τ): a number, `[N]`, `[1, ...]`, `[N, ...]` or `[N, T, ...]`. With
            "predicted", the last axis of `outputs` is a mean and a log-variance.
    """
    given = Outputs(outputs, noise, positive=False)
    return Moments(summarise(given), given.samples, given.dtype)


def _multiply(given: Outputs, rows: slice, out: Tensor) -> None:
    for dtype in given.working, torch.float64:  # Float32 may overflow.
        some = ops.centred(given.read(rows), dtype)
        if given.check(torch.div(some @ some.mT, given.samples, out=out), rows):
            return


def covariance(outputs: Any, noise: Any) -> Tensor:
    """`[N, D, D]` across each point's D outputs. Noise adds to the diagonal alone."""
    given = Outputs(outputs, noise, positive=False)
    points, samples, width = given.points, given.samples, given.width
    if points * width**2 > MAX_COVARIANCE_ENTRIES:
        raise ValueError(
            f"the covariance of {points:,} points with {width:,} outputs is past the limit of "
            f"{MAX_COVARIANCE_ENTRIES:,} values; pass fewer points"
        )
    out = torch.empty(points, width, width, dtype=given.dtype, device=given.home)
    direct = out.is_cpu and width <= _FEW_OUTPUTS
    level = given.level if direct else None
    for rows in blocks(out if width > samples else given.values, scale=64 if direct else 1):
        part = out if rows == slice(0, points) else out[rows]
        if not direct:
            _multiply(given, rows, part)
        elif not ops.covariance(given.read(rows), level or 0, part):
            given.check(part, rows)
        if level is None:
            part.diagonal(0, 1, 2).add_(given.mean_noise(rows).reshape(-1, width))
    return out


def _log_sum(logs: Tensor, dtype: torch.dtype) -> Tensor:
    """`logs.logsumexp(1)`, which it overwrites. Only the exponentials are in `dtype`."""
    top = logs.amax(1)
    gaps = logs.sub_(top.nan_to_num()[:, None]).to(dtype)
    return top + gaps.clamp_min_(-80).exp_().sum(1).log_()  # An underflow would be slow.


def log_likelihood(outputs: Any, targets: Any, noise: Any) -> Tensor:
    """`[N]`: the log of the mean, over samples, of each point's density at all of its targets."""
    given = Outputs(outputs, noise, positive=True)
    points, samples, *rest = given.values.shape
    targets = matching(targets, (points, *rest)).to(given.home)
    out = torch.empty(points, dtype=given.dtype, device=given.home)
    for rows in blocks(given.values):
        squares = given.means(rows).sub_(targets[rows, None]).square_()
        if given.level is None:
            variance = given.noise(rows)
            terms, scale = squares.div_(variance).add_((2 * math.pi * variance).log()), 1.0
            constant = 0.0
        else:
            terms, scale = squares, given.level
            constant = given.width * math.log(2 * math.pi * given.level) / 2
        terms = terms.reshape(len(terms), samples, -1)
        densities = (terms.sum(2) if given.width > 1 else terms[..., 0]).div_(-2 * scale)
        out[rows] = _log_sum(densities, given.dtype) - (math.log(samples) + constant)
    return out
