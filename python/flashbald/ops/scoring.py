"""The scores of single points, and what is odd about their values."""

__lazy_modules__ = ["torch", "flashbald.formulas"]

from typing import NamedTuple

import torch

import flashbald.formulas as formulas
from flashbald import _C
from flashbald.either import Array, empty
from flashbald.ops.kernels import call, has_kernels
from flashbald.ops.points import Points

_SCORES = dict(_C.Score.__members__)


class Oddities(NamedTuple):
    """The first point of each kind, or else the number of points. The last three are of
    probabilities, beyond a tolerance."""

    invalid: int  # Its score means nothing.
    below_zero: int
    above_one: int
    drifting: int  # from a sum of 1


def _by_torch(points: Points, score: str, tolerance: float) -> tuple[Array, Oddities]:
    values = points.taken().float()
    p = formulas.normalised(values, points.probabilities)
    odd = [~p.isfinite()]
    if points.probabilities:
        drift = formulas.drift(values)[:, None]
        odd += [values < -tolerance, values > 1 + tolerance, drift > tolerance]
    found = (x.flatten(1).any(1).cpu().nonzero() for x in odd)
    firsts = [int(x[0]) if len(x) else len(p) for x in found] + [len(p)] * (4 - len(odd))
    return getattr(formulas, score)(p).cpu(), Oddities(*firsts)


def _scored(
    points: Points, score: str, precise: bool, tolerance: float | None, means: Array | None = None
) -> tuple[Array, Oddities]:
    values, size = points.values, points.size
    if not has_kernels(values.device):
        if precise or values.dtype == torch.float64 or not size:
            return _scored(points.on_cpu(), score, precise, tolerance)
        return _by_torch(points, score, tolerance or 0)
    out = empty(values, size, "float64" if precise else "float32")
    firsts = None if tolerance is None else empty(values, 4, "int64")
    given = points.native(), _SCORES[score], precise, tolerance or 0
    call("scores", values.device, *given, out, means, firsts)
    return out, Oddities(*[size] * 4 if firsts is None else firsts.tolist())


def scores(points: Points, score: str, precise: bool) -> Array:
    """Of points that are known to be valid. It does not wait for the device."""
    return _scored(points, score, precise, None)[0]


def survey(points: Points, score: str, precise: bool, tolerance: float) -> tuple[Array, Oddities]:
    """On a CPU, values may have one class: the logit or the probability of yes."""
    return _scored(points, score, precise, tolerance)


def means(points: Points, precise: bool, tolerance: float) -> tuple[Array, Oddities]:
    """[points, C] mean probabilities, on the CPU."""
    points = points if points.values.is_cpu else points.on_cpu()
    dtype = torch.float64 if precise else torch.float32
    out = points.values.new_empty(points.values.shape[2], points.size, dtype=dtype)
    return out.T, _scored(points, "margin", precise, tolerance, out)[1]
