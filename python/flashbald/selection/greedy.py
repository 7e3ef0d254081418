"""Greedy BatchBALD, up to the point where it has nothing left to rank by."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from flashbald.selection.configurations import Configurations
from flashbald.selection.information import condition, total
from flashbald.selection.predictions import Predictions
from flashbald.selection.search import Search


class Pick(NamedTuple):
    point: int
    gain: float
    information: float  # of this pick and those before it


def greedy(pool: Predictions, bald: torch.Tensor, configurations: Configurations) -> Iterator[Pick]:
    """Yields picks until the batch saturates. `bald` holds the points' float32 scores."""
    rounding = pool.rounding(precise=False)
    alone = bald.double() + rounding
    bounds = alone.clone()
    floor = float(bald.max()) - 2 * rounding  # The first gain is the BALD score.
    picked = alone.new_empty(0, pool.samples, pool.classes)
    while True:
        joint = condition(picked, configurations)
        # While enumeration is exact gains only fall, so the last step's bounds still hold.
        if configurations.draws(len(picked), pool.classes):
            if joint.entropy < configurations.resolution:
                return
            # A gain is at most Σ_t P(t) KL(p_t ‖ mean p), which is BALD where P(t) = 1 / T.
            bounds = alone * (pool.samples * float(joint.mass.sum(0).max()))
        best = Search(pool, joint, bounds, floor).best()
        if best is None:
            return
        point, gain = best
        yield Pick(point, gain, total(joint, gain))
        alone[point].fill_(-math.inf)
        bounds[point].fill_(-math.inf)
        picked = torch.cat([picked, pool.probabilities(pool.point(point))])
        floor = 0.0
