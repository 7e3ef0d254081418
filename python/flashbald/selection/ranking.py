"""Picks by score, ranked or sampled. Scores that could decide a pick are redone in float64."""

import math
from collections.abc import Callable

import torch

from flashbald import ops, seeds
from flashbald.selection.methods import NEGLIGIBLE_SCORE
from flashbald.selection.predictions import Predictions

Tensor = torch.Tensor


def _highest(
    pool: Predictions,
    name: str,
    scores: Tensor,
    count: int,
    priority: Callable[[Tensor, Tensor | slice], Tensor],
) -> tuple[Tensor, Tensor]:
    """The points of highest priority(score, point), which must not fall as the score rises."""
    scores, rounding, everyone = scores.double(), pool.rounding(precise=False), slice(None)
    if name == "mean_std":  # Its variance cancels if the first sample is an outlier.
        rounding *= math.sqrt(pool.samples)
    cut = priority(scores - rounding, everyone).topk(count, sorted=False).values.min()
    contenders = (priority(scores + rounding, everyone) >= cut).nonzero()[:, 0]
    exact = pool.rescore(name, contenders)
    order = priority(exact, contenders).argsort(descending=True, stable=True)[:count]
    return contenders[order], exact[order]


def top_k(pool: Predictions, name: str, scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The points with the highest scores, ties to the lowest index, and those scores."""
    return _highest(pool, name, scores, count, lambda score, _: score)


def gumbel_noise(seed: int, positions: Tensor, device: torch.device) -> Tensor:
    """It depends on the seed and the pool position alone."""
    uniforms = ops.uniforms(seeds.key(seed, "fill"), int(positions[-1]) + 1, device)
    return uniforms[positions].log_().neg_().log_().neg_()


def sample_by_bald(
    pool: Predictions, bald: Tensor, count: int, exponent: float, seed: int, taken: Tensor
) -> Tensor:
    """Draws without replacement, by Gumbel keys."""
    gumbel = gumbel_noise(seed, pool.positions, pool.home)
    gumbel[taken] = -math.inf

    def key(score: Tensor, points: Tensor | slice) -> Tensor:
        return score.clamp_min(NEGLIGIBLE_SCORE).log_().mul_(exponent).add_(gumbel[points])

    return _highest(pool, "bald", bald, count, key)[0]
