"""What the labels of a set of points tell about the model, together."""

import math
from typing import Any

import torch

from flashbald import ops, seeds
from flashbald.selection.configurations import Configurations
from flashbald.selection.predictions import Predictions


def condition(picked: torch.Tensor, configurations: Configurations) -> ops.Joint:
    """The posteriors given the labels of points with [picks, T, C] probabilities."""
    draws = configurations.draws(len(picked), picked.shape[2])
    return ops.posteriors(picked, draws, configurations.key)


def total(before: ops.Joint, gain: float) -> float:
    """The information in the picks behind `before` and one more."""
    most = math.log(before.mass.shape[1])
    return min(max(most - before.entropy + gain, 0.0), most)


def information(picked: torch.Tensor, configurations: Configurations) -> float:
    # The last label is summed over and not drawn, as in greedy selection.
    before = condition(picked[:-1], configurations)
    last = ops.Points(picked, torch.tensor([len(picked) - 1], device=picked.device), True)
    return total(before, float(ops.gains(last, before.mass, 0.0, precise=True)))


def _measure(
    predictions: Any, configurations: int, seed: int | None, kind: str | None
) -> tuple[float, float]:
    points = Predictions(predictions, kind)
    plan = Configurations.checked(configurations, points.samples, seeds.resolve(seed))
    noise = float(points.survey("expected_entropy", precise=True).sum())
    return information(points.probabilities(points.everyone()), plan), noise


def joint_information(
    predictions: Any,
    *,
    configurations: int = 10_000,
    seed: int | None = None,
    kind: str | None = None,
) -> float:
    """I(y_1, ..., y_n; ω) in nats, for the n points of `[n, T, C]` predictions.

    Exact while C ** (n - 1) <= configurations, and an estimate after that.
    """
    return _measure(predictions, configurations, seed, kind)[0]


def joint_entropy(
    predictions: Any,
    *,
    configurations: int = 10_000,
    seed: int | None = None,
    kind: str | None = None,
) -> float:
    """H(y_1, ..., y_n) in nats: `joint_information` plus the points' expected entropies."""
    return sum(_measure(predictions, configurations, seed, kind))
