"""Greedy BatchBALD, up to the point where it has nothing left to rank by."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from flashbald.selection.configurations import Configurations
from flashbald.selection.information import condition, total
from flashbald.selection.methods import NEGLIGIBLE_GAIN
from flashbald.selection.predictions import Predictions
from flashbald.selection.ranking import Scores, contenders
from flashbald.selection.search import Search

Tensor = torch.Tensor


class Pick(NamedTuple):
    position: int
    gain: float
    information: float  # of this pick and those before it, beyond the points that were given


def _winner(pool: Predictions, finalists: Tensor | None, gains: Tensor) -> tuple[int, float] | None:
    """The position and gain of the best point on any shard, with ties to the lowest position; None
    if its gain is negligible."""
    values = gains.tolist()
    tops = pool.shards.gather(max(values, default=-math.inf))
    if max(tops) < NEGLIGIBLE_GAIN:
        return None
    enough = max(tops) - pool.rounding(precise=True)
    owner, found = next(rank for rank, top in enumerate(tops) if top >= enough), None
    if owner == pool.shards.rank:
        first = next(i for i, gain in enumerate(values) if gain >= enough)
        found = pool.position(first if finalists is None else int(finalists[first])), values[first]
    return pool.shards.gather(found)[owner]


def greedy(
    pool: Predictions, bald: Scores, configurations: Configurations, given: Tensor
) -> Iterator[Pick]:
    """Yields picks until the batch saturates. `given` holds the positions of earlier picks."""
    known = None
    if not len(given):  # The first gain is the BALD score.
        if (best := _winner(pool, *contenders(bald, 1, pool.points_at(given)))) is None:
            return
        yield Pick(*best, min(best[1], math.log(pool.samples)))
        given, known = given.new_tensor([best[0]]), 0.0
    alone = bald.rough.double() + pool.rounding(precise=False)
    bounds = alone.index_fill_(0, pool.points_at(given), -math.inf).clone()
    picked = pool.probabilities_at(given)
    while True:
        joint = condition(picked, configurations)
        known = total(joint, 0) if known is None else known
        # While enumeration is exact gains only fall, so the last step's bounds still hold.
        if configurations.draws(len(picked), pool.classes):
            if pool.shards.gather(joint.entropy)[0] < configurations.resolution:
                return
            # A gain is at most Σ_t P(t) KL(p_t ‖ mean p), which is BALD where P(t) = 1 / T.
            bounds = alone * (pool.samples * joint.mass.sum(0).max())
        if (best := _winner(pool, *Search(pool, joint, bounds).finalists())) is None:
            return
        position, gain = best
        yield Pick(position, gain, max(total(joint, gain) - known, 0.0))
        latest = given.new_tensor([position])
        for point in pool.locate(latest).tolist():
            alone[point].fill_(-math.inf)
            bounds[point].fill_(-math.inf)
        picked = torch.cat([picked, pool.probabilities_at(latest)])
