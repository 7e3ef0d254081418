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


class Scores(NamedTuple):
    rough: Tensor  # of every point
    error: float
    exact: Callable[[Tensor], Tensor]  # of some points


def measure(pool: Predictions, score: Score, progress: bool) -> Scores:
    error = pool.rounding(precise=False)
    if not isinstance(score, EPIG):
        if score == "mean_std":  # Its variance cancels if the first sample is an outlier.
            error *= math.sqrt(pool.samples)
        return Scores(pool.survey(score, progress=progress), error, partial(pool.rescore, score))
    bald, targets = measure(pool, "bald", progress), Targets(score.targets, pool)
    rough = targets.scores(pool.everyone(), bald.rough, False, progress)
    return Scores(rough, 3 * error, lambda points: targets.scores(points, bald.exact(points), True))


def _highest(
    pool: Predictions,
    scores: Scores,
    count: int,
    taken: Tensor,
    priority: Callable[[Tensor, Tensor | slice], Tensor],
) -> tuple[Tensor, Tensor]:
    """The positions and scores of the points of highest priority(score, point), which must not
    fall as the score rises. Ties go to the lowest position."""
    rough, taken = scores.rough.double(), pool.points_at(taken)
    low, high = (
        priority(rough + error, slice(None)).index_fill_(0, taken, -math.inf)
        for error in (-scores.error, scores.error)
    )
    own = min(count, len(pool) - len(taken))
    cut = low.topk(own, sorted=False).values.min() if own else math.inf
    contenders = (high >= cut).nonzero()[:, 0]
    exact = scores.exact(contenders)
    keys, order = priority(exact, contenders).sort(descending=True, stable=True)
    best = keys[:own].cpu(), pool.positions[contenders[order[:own]].cpu()], exact[order[:own]].cpu()
    keys, positions, exact = map(pool.shards.join, best)
    order = keys.argsort(descending=True, stable=True)[:count]
    return positions[order], exact[order]


def top_k(pool: Predictions, scores: Scores, count: int, taken: Tensor) -> tuple[Tensor, Tensor]:
    """The positions with the highest scores, other than those `taken`, and their scores."""
    return _highest(pool, scores, count, taken, lambda score, _: score)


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
        return top_k(pool, Scores(keys, 0, keys.__getitem__), count, taken)[0]
    return _highest(
        pool, scores, count, taken, lambda score, at: log_weights(method, score).add_(gumbel[at])
    )[0]
