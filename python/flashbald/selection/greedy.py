"""Greedy BatchBALD, up to the point where it has nothing left to rank by."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from flashbald.selection.configurations import Configurations
from flashbald.selection.information import condition, total
from flashbald.selection.methods import NEGLIGIBLE_GAIN
from flashbald.selection.predictions import Predictions
from flashbald.selection.search import Search

Tensor = torch.Tensor


class Pick(NamedTuple):
    position: int
    gain: float
    information: float  # of this pick and those before it, beyond the points that were given


def _winner(
    pool: Predictions, finalists: Tensor, gains: Tensor
) -> tuple[int, float, Tensor] | None:
    """The position, gain and probabilities of the best point on any shard, with ties to the lowest
    position; None if its gain is negligible."""
    tops = pool.shards.gather(float(gains.max()) if len(gains) else -math.inf)
    if max(tops) < NEGLIGIBLE_GAIN:
        return None
    enough = max(tops) - pool.rounding(precise=True)
    owner, found = next(rank for rank, top in enumerate(tops) if top >= enough), None
    if owner == pool.shards.rank:
        first = int((gains >= enough).nonzero()[0])
        point = int(finalists[first])
        row = pool.probabilities(pool.point(point))
        found = int(pool.positions[point]), float(gains[first]), pool.shards.portable(row)
    return pool.shards.gather(found)[owner]


def greedy(
    pool: Predictions, bald: Tensor, configurations: Configurations, given: Tensor
) -> Iterator[Pick]:
    """Yields picks until the batch saturates. `bald` holds the points' float32 scores, and `given`
    the positions of earlier picks."""
    rounding = pool.rounding(precise=False)
    alone = (bald.double() + rounding).index_fill_(0, pool.points_at(given), -math.inf)
    bounds, picked, known = alone.clone(), pool.probabilities_at(given), None
    # The first gain is the BALD score.
    floor = float(bald.max()) - 2 * rounding if len(bald) and not len(given) else 0.0
    while True:
        joint = condition(picked, configurations)
        if known is None:
            known = total(joint, 0) if len(given) else 0.0
        # While enumeration is exact gains only fall, so the last step's bounds still hold.
        if configurations.draws(len(picked), pool.classes):
            if pool.shards.gather(joint.entropy)[0] < configurations.resolution:
                return
            # A gain is at most Σ_t P(t) KL(p_t ‖ mean p), which is BALD where P(t) = 1 / T.
            bounds = alone * (pool.samples * float(joint.mass.sum(0).max()))
        best = _winner(pool, *Search(pool, joint, bounds, floor).finalists())
        if best is None:
            return
        position, gain, row = best
        yield Pick(position, gain, max(total(joint, gain) - known, 0.0))
        for point in pool.locate(torch.tensor([position], device="cpu")).tolist():
            alone[point].fill_(-math.inf)
            bounds[point].fill_(-math.inf)
        picked, floor = torch.cat([picked, row.to(pool.home)]), 0.0
