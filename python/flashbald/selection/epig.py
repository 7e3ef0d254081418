"""Expected predictive information gain (Bickford Smith et al., 2023).

The mean of I(y_x; y_j) over targets j is x's BALD score less its mean gain given y_j. Each label of
each target is a configuration, so one call of the gain kernel covers all targets.
"""

from typing import Any

import torch

from flashbald import ops
from flashbald.progress import bar
from flashbald.selection.configurations import MAX_POSTERIOR_ENTRIES
from flashbald.selection.predictions import Predictions

Tensor = torch.Tensor


def check_size(targets: int, samples: int, classes: int) -> None:
    if targets * samples * classes > MAX_POSTERIOR_ENTRIES:
        raise ValueError(
            f"{targets:,} targets are past the limit: targets * T * C must be at most "
            f"{MAX_POSTERIOR_ENTRIES:,}"
        )


class Targets:
    def __init__(self, predictions: Any, pool: Predictions) -> None:
        try:
            targets = Predictions(predictions, pool.kind, device=pool.device)
            targets.survey("bald")
        except (TypeError, ValueError) as error:
            raise type(error)(f"in EPIG's targets: {error}") from None
        shape, wanted = ([p.samples, p.classes] for p in (targets, pool))
        if shape != wanted:
            raise ValueError(f"EPIG's targets have [T, C] = {shape}, but the pool has {wanted}")
        check_size(len(targets), *shape)
        p = targets.probabilities(targets.everyone())
        self._mass = p.mT.flatten(0, 1).contiguous() / (len(targets) * pool.samples)
        self._pool = pool

    def scores(self, points: Tensor, bald: Tensor, precise: bool, progress: bool = False) -> Tensor:
        """In float64, from the points' BALD scores."""
        out, done = bald.to(torch.float64, copy=True), 0
        tolerance = self._pool.rounding(precise) / 4
        with bar(progress, "EPIG", len(points), "point") as advance:
            for piece in self._pool.pieces(points, len(self._mass)):
                gains = ops.gains(piece, self._mass, tolerance, precise)
                out[done : done + len(gains)] -= gains
                done += len(gains)
                advance(len(gains))
        return out.clamp_min_(0)


def epig(predictions: Any, targets: Any, *, kind: str | None = None) -> Tensor:
    """The mean information that each point's label gives about a target's label.

    `targets` are `[J, T, C]` predictions by the same T functions, so sample them with one seed.
    """
    pool = Predictions(predictions, kind)
    bald = pool.survey("bald", pool.precise)
    scores = Targets(targets, pool).scores(pool.everyone(), bald, pool.precise)
    return scores.to(bald.dtype).to(pool.device)
