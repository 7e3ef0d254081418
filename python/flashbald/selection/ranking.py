"""Picks by score, ranked or sampled. Scores that could decide a pick are redone in float64."""

__lazy_modules__ = ["flashbald.selection.epig"]

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from flashbald import ops, seeds
from flashbald.either import Array, Device, library, moved
from flashbald.selection.epig import Targets
from flashbald.selection.methods import EPIG, NEGLIGIBLE_SCORE, Sampling, Score, Softmax, SoftRank
from flashbald.selection.predictions import Predictions

# It takes scores, and the points that they are of or None for all. It never falls as a score rises.
type Priority = Callable[[Array, Array | None], Array]

# Up to this many values, scoring all points in float64 is faster than finding which need it.
_FEW_VALUES = 2**17


class Scores(NamedTuple):
    rough: Array  # of every point
    error: float
    exact: Callable[[Array], Array]  # of some points


def _exact(scores: Array) -> Scores:
    return Scores(scores, 0, scores.__getitem__)


def measure(pool: Predictions, score: Score, progress: bool) -> Scores:
    if isinstance(score, str) and len(pool) * pool.samples * pool.classes <= _FEW_VALUES:
        return _exact(pool.survey(score, precise=True))
    error = pool.rounding(precise=False)
    if not isinstance(score, EPIG):
        if score == "mean_std":  # Its variance cancels if the first sample is an outlier.
            error *= math.sqrt(pool.samples)
        return Scores(pool.survey(score, progress=progress), error, partial(pool.rescore, score))
    bald, targets = measure(pool, "bald", progress), Targets(score.targets, pool)
    rough = targets.scores(pool.everyone(), bald.rough, False, progress)
    return Scores(rough, 3 * error, lambda points: targets.scores(points, bald.exact(points), True))


def _itself(scores: Array, points: Array | None) -> Array:
    return scores


def contenders(
    scores: Scores, count: int, taken: Array, priority: Priority = _itself
) -> tuple[Array | None, Array]:
    """Points that are not taken, in rising order, among which are the `count` of highest priority;
    None stands for all points. Then their exact scores."""
    if not scores.error and not taken.shape[0]:
        return None, scores.rough
    xp = library(scores.rough)
    rough = xp.asarray(scores.rough, dtype=xp.float64, device=scores.rough.device)
    low, high = (priority(rough + error, None) for error in (-scores.error, scores.error))
    if len(taken):
        low[taken] = high[taken] = -math.inf
    count = min(count, len(rough) - len(taken))
    (points,) = xp.where(high >= (ops.descending(low, count)[0][-1] if count else math.inf))
    return points, scores.exact(points)


def top_k(
    pool: Predictions, scores: Scores, count: int, taken: Array, priority: Priority = _itself
) -> tuple[Array, Array]:
    """The positions of highest priority, other than those `taken`, and their priorities. Ties go to
    the lowest position."""
    points, exact = contenders(scores, count, pool.points_at(taken), priority)
    keys, order = ops.descending(priority(exact, points), count)
    keys = moved(keys, "cpu")
    positions = pool.positions_of(order if points is None else points[order])
    if pool.shards.alone:
        return positions, keys
    keys, order = ops.descending(pool.shards.join(keys), count)
    return pool.shards.join(positions)[order], keys


def gumbel_noise(seed: int, positions: Array, device: Device) -> Array:
    """It depends on the seed and the pool position alone."""
    xp = library(positions)
    noise = ops.uniforms(seeds.key(seed, "fill"), int(positions[-1:].sum()) + 1, device, xp)
    noise = noise[positions]
    for _ in range(2):
        xp.negative(xp.log(noise, out=noise), out=noise)
    return noise


@np.errstate(over="ignore", under="ignore")
def log_weights(method: Sampling, scores: Array) -> Array:
    """For soft-rank sampling, `scores` are those of all the points that may be drawn."""
    if isinstance(method, Softmax):
        return scores * method.exponent
    xp = library(scores)
    if isinstance(method, SoftRank):
        weights, size = xp.empty_like(scores), len(scores)
        ranks = xp.arange(1, size + 1, dtype=scores.dtype, device=scores.device)
        weights[ops.descending(scores, size)[1]] = ranks
    else:
        weights = scores.clip(NEGLIGIBLE_SCORE)
    xp.log(weights, out=weights)
    weights *= -method.exponent if isinstance(method, SoftRank) else method.exponent
    return weights


def draw(
    pool: Predictions, scores: Scores, method: Sampling, count: int, taken: Array, seed: int
) -> Array:
    """Positions drawn without replacement, by Gumbel keys."""
    gumbel = gumbel_noise(seed, pool.positions, pool.home)
    if isinstance(method, SoftRank):  # A rank depends on every other score.
        exact = scores.exact(pool.everyone())
        exact[pool.points_at(taken)] = -math.inf
        span, _ = pool.shards.span(len(pool))
        keys = log_weights(method, pool.shards.join(exact))[span.start : span.stop] + gumbel
        return top_k(pool, _exact(keys), count, taken)[0]

    def priority(some: Array, points: Array | None) -> Array:
        keys = log_weights(method, some)
        keys += gumbel if points is None else gumbel[points]
        return keys

    return top_k(pool, scores, count, taken, priority)[0]
