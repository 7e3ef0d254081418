"""Picks by score, ranked or sampled. Scores that could decide a pick are redone in float64."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from flashbald import ops, seeds
from flashbald.selection.epig import Targets
from flashbald.selection.methods import EPIG, NEGLIGIBLE_SCORE, Sampling, Score, Softmax, SoftRank
from flashbald.selection.predictions import Predictions

Tensor = torch.Tensor
# It takes scores, and the points that they are of or None for all. It never falls as a score rises.
type Priority = Callable[[Tensor, Tensor | None], Tensor]

# Up to this many values, scoring all points in float64 is faster than finding which need it.
_FEW_VALUES = 2**17


class Scores(NamedTuple):
    rough: Tensor  # of every point
    error: float
    exact: Callable[[Tensor], Tensor]  # of some points


def _exact(scores: Tensor) -> Scores:
    return Scores(scores, 0, scores.__getitem__)


def measure(pool: Predictions, score: Score, progress: bool) -> Scores:
    error = pool.rounding(precise=False)
    if not isinstance(score, EPIG):
        if len(pool) * pool.samples * pool.classes <= _FEW_VALUES:
            return _exact(pool.survey(score, precise=True))
        if score == "mean_std":  # Its variance cancels if the first sample is an outlier.
            error *= math.sqrt(pool.samples)
        return Scores(pool.survey(score, progress=progress), error, partial(pool.rescore, score))
    bald, targets = measure(pool, "bald", progress), Targets(score.targets, pool)
    rough = targets.scores(pool.everyone(), bald.rough, False, progress)
    return Scores(rough, 3 * error, lambda points: targets.scores(points, bald.exact(points), True))


def _itself(scores: Tensor, points: Tensor | None) -> Tensor:
    return scores


def contenders(
    scores: Scores, count: int, taken: Tensor, priority: Priority = _itself
) -> tuple[Tensor | None, Tensor]:
    """Points that are not taken, in rising order, among which are the `count` of highest priority;
    None stands for all points. Then their exact scores."""
    if not scores.error and not len(taken):
        return None, scores.rough
    rough = scores.rough.double()
    low, high = (
        priority(rough + error, None).index_fill_(0, taken, -math.inf)
        for error in (-scores.error, scores.error)
    )
    count = min(count, len(rough) - len(taken))
    points = (high >= (low.topk(count, sorted=False).values.min() if count else math.inf)).nonzero()
    return points[:, 0], scores.exact(points[:, 0])


def top_k(
    pool: Predictions, scores: Scores, count: int, taken: Tensor, priority: Priority = _itself
) -> tuple[Tensor, Tensor]:
    """The positions of highest priority, other than those `taken`, and their priorities. Ties go to
    the lowest position."""
    points, exact = contenders(scores, count, pool.points_at(taken), priority)
    keys, order = priority(exact, points).sort(descending=True, stable=True)
    keys = keys[:count].cpu()
    positions = pool.positions_of(order[:count] if points is None else points[order[:count]])
    if pool.shards.alone:
        return positions, keys
    keys, order = pool.shards.join(keys).sort(descending=True, stable=True)
    return pool.shards.join(positions)[order[:count]], keys[:count]


def gumbel_noise(seed: int, positions: Tensor, device: torch.device) -> Tensor:
    """It depends on the seed and the pool position alone."""
    uniforms = ops.uniforms(seeds.key(seed, "fill"), int(positions[-1:].sum()) + 1, device)
    return uniforms[positions].log_().neg_().log_().neg_()


def log_weights(method: Sampling, scores: Tensor) -> Tensor:
    """For soft-rank sampling, `scores` are those of all the points that may be drawn."""
    if isinstance(method, SoftRank):
        order = scores.argsort(descending=True, stable=True)
        ranks = torch.arange(1, len(order) + 1, dtype=scores.dtype, device=scores.device)
        return torch.empty_like(scores).index_copy_(0, order, ranks.log_()).mul_(-method.exponent)
    if isinstance(method, Softmax):
        return scores * method.exponent
    return scores.clamp_min(NEGLIGIBLE_SCORE).log_().mul_(method.exponent)


def draw(
    pool: Predictions, scores: Scores, method: Sampling, count: int, taken: Tensor, seed: int
) -> Tensor:
    """Positions drawn without replacement, by Gumbel keys."""
    gumbel = gumbel_noise(seed, pool.positions, pool.home)
    if isinstance(method, SoftRank):  # A rank depends on every other score.
        exact = scores.exact(pool.everyone()).index_fill_(0, pool.points_at(taken), -math.inf)
        span, _ = pool.shards.span(len(pool))
        keys = log_weights(method, pool.shards.join(exact))[span.start : span.stop] + gumbel
        return top_k(pool, _exact(keys), count, taken)[0]

    def priority(some: Tensor, points: Tensor | None) -> Tensor:
        return log_weights(method, some).add_(gumbel if points is None else gumbel[points])

    return top_k(pool, scores, count, taken, priority)[0]
