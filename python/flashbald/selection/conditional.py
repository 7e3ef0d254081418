"""What each point's label is worth, once the labels of some points are known.

`given` is indices or a boolean mask.
Results are float64 `[N]`, in nats. They are exact while C ** len(given) <= configurations, and
estimates after that.
"""

from typing import Any

import torch

from flashbald import checks, seeds
from flashbald.selection.configurations import Configurations
from flashbald.selection.information import condition
from flashbald.selection.predictions import Predictions

Tensor = torch.Tensor


class _Pool:
    def __init__(
        self, predictions: Any, configurations: int, seed: int | None, kind: str | None
    ) -> None:
        self.points = Predictions(predictions, kind)
        self._plan = Configurations.checked(
            configurations, self.points.samples, seeds.resolve(seed)
        )
        self._noise: Tensor = self.points.survey("expected_entropy", precise=True)

    def gains(self, given: Tensor) -> Tensor:
        points, given = self.points, given.to(self.points.home)
        mass = condition(points.probabilities(given), self._plan).mass
        gains = points.gains(points.everyone(), mass, precise=True)
        return gains.clamp_min_(0).index_fill_(0, given, 0)

    def entropies(self, given: Tensor) -> Tensor:
        return self.gains(given) + self._noise.index_fill(0, given.to(self.points.home), 0)


def gain(
    predictions: Any,
    given: Any,
    *,
    configurations: int = 10_000,
    seed: int | None = None,
    kind: str | None = None,
) -> Tensor:
    """I(y_x; ω | y_given) for each point x: what BatchBALD ranks by."""
    pool = _Pool(predictions, configurations, seed, kind)
    return pool.gains(checks.members("given", len(pool.points), given))


def conditional_entropy(
    predictions: Any,
    given: Any,
    *,
    configurations: int = 10_000,
    seed: int | None = None,
    kind: str | None = None,
) -> Tensor:
    """H(y_x | y_given) for each point x."""
    pool = _Pool(predictions, configurations, seed, kind)
    return pool.entropies(checks.members("given", len(pool.points), given))


def mutual_information(
    predictions: Any,
    point: Any,
    given: Any = None,
    *,
    configurations: int = 10_000,
    seed: int | None = None,
    kind: str | None = None,
) -> Tensor:
    """I(y_point; y_x | y_given) for each point x. `point` may also be several points."""
    pool = _Pool(predictions, configurations, seed, kind)
    known = checks.members("given", len(pool.points), given)
    more = torch.cat([known, checks.members("point", len(pool.points), point)]).unique()
    return (pool.entropies(known) - pool.entropies(more)).clamp_min_(0)
