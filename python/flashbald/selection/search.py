"""Finds the candidate with the highest gain, without computing most gains.

Entropy is concave, so merging configurations can only raise a gain. Coarse groups therefore give
cheap upper bounds. A few leaders, evaluated in full, give a floor under the best gain, and only
candidates whose bound reaches the floor go on to finer groups. The last few are settled in float64.
"""

import math

import torch

from flashbald import ops
from flashbald.selection.methods import NEGLIGIBLE_GAIN
from flashbald.selection.predictions import Predictions

_FIRST_GROUPS = 96
_REFINEMENT = 3.5
_LEADERS = 8
# Grouping costs about as much as evaluating this many candidate classes in full.
_GROUPING_COST = 300
# The multiply-adds that a GPU does in the time of the launches and round trips of one more stage.
_GPU_STAGE = 1e10
# How far a bound may be overstated for speed, as a share of the best gain.
_COARSE_SLACK = 0.02
_FULL_SLACK = 0.0005


class Search:
    """One greedy step.

    Args:
        bounds: an upper bound on each point's gain, or -inf if it may not be picked. The search
            tightens them in place.
    """

    def __init__(self, pool: Predictions, joint: ops.Joint, bounds: torch.Tensor) -> None:
        self._pool = pool
        self._joint = joint
        self._bounds = bounds
        self._floor = NEGLIGIBLE_GAIN  # under the best gain
        self._ceiling = min(float(bounds.max()), joint.entropy) if len(bounds) else 0.0
        self._evaluated = torch.zeros_like(bounds, dtype=torch.bool)

    def finalists(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Points in rising order, among which is the best, and their gains. Both are on the CPU."""
        alive = (self._bounds >= self._floor).nonzero()[:, 0]
        if len(self._joint.mass) > 1:
            alive = self._narrow(alive)
        tolerance = self._pool.rounding(precise=True) / 4
        gains = self._pool.gains(alive, self._joint.mass, tolerance, precise=True)
        return alive.cpu(), gains.cpu()

    def _narrow(self, alive: torch.Tensor) -> torch.Tensor:
        mass = self._joint.mass
        wanted, slack, labels, first = float(_FIRST_GROUPS), _COARSE_SLACK, None, True
        while len(alive) > _LEADERS:
            level = mass
            many = len(alive) * self._pool.classes > _GROUPING_COST and self._pays(alive, mass)
            if 2.5 * wanted < len(mass) and many:
                level, labels = ops.groups(mass, int(wanted), labels)
            if first and len(alive) > 1024 and self._pays(alive, level):
                # The most promising go first, so that their floor spares many of the rest.
                early = self._bounds[alive].topk(max(256, len(alive) // 32), sorted=False)[1]
                self._tighten(alive[early], level, slack)
                rest = self._bounds[alive].index_fill_(0, early, -math.inf)
                self._tighten(alive[rest >= self._floor], level, slack)
            else:
                self._tighten(alive, level, slack)
            alive = self._contenders(alive)
            if first:
                alive = self._without_twins(alive)
            if level is mass:
                break
            wanted, slack, first = max(wanted, len(level)) * _REFINEMENT, slack / 2, False
        return alive

    def _pays(self, points: torch.Tensor, level: torch.Tensor) -> bool:
        """Whether these gains cost enough to add a stage that spares some of them."""
        return level.is_cpu or len(points) * self._pool.classes * level.numel() > _GPU_STAGE

    def _contenders(self, points: torch.Tensor) -> torch.Tensor:
        return points[self._bounds[points] >= self._floor]

    def _tighten(self, points: torch.Tensor, level: torch.Tensor, slack: float) -> None:
        """Lowers the points' bounds to their gains on `level`, and raises the floor."""
        if len(points) == 0:
            return
        full = level is self._joint.mass
        expected = self._floor if self._floor > NEGLIGIBLE_GAIN else self._ceiling / 4
        tolerance = expected * (_FULL_SLACK if full else slack)
        precise = expected < 50 * self._pool.rounding(precise=False)
        rounding = self._pool.rounding(precise)
        gains = self._pool.gains(points, level, tolerance, precise)
        self._bounds[points] = torch.minimum(self._bounds[points], gains + rounding)
        if full:
            self._evaluated.index_fill_(0, points, True)
            self._floor = max(self._floor, float(gains.max()) - tolerance - 2 * rounding)
            return
        leaders = points[gains.topk(min(_LEADERS, len(points)))[1]]
        open_ = ~self._evaluated[leaders] & (self._bounds[leaders] >= self._floor)
        self._tighten(leaders[open_], self._joint.mass, slack)

    def _without_twins(self, points: torch.Tensor) -> torch.Tensor:
        """Drops exact copies of an earlier point, which no bound can tell from it."""
        bounds, order = self._bounds[points].sort(stable=True)
        suspects = (bounds[1:] == bounds[:-1]).nonzero()[:, 0]
        if len(suspects) <= _LEADERS:
            return points
        keep = torch.ones_like(points, dtype=torch.bool)
        for some in suspects.split(max(1, 2**20 // (self._pool.samples * self._pool.classes))):
            earlier, later = (self._pool.take(points[order[some + i]]) for i in (0, 1))
            keep[order[some + 1]] = (earlier != later).flatten(1).any(1).to(keep.device)
        return points[keep]
