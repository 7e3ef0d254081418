"""What a user's predictions may be, and the words for what is wrong with them."""

__lazy_modules__ = ["torch"]

from functools import cache
from typing import Any

import numpy as np
import torch

from flashbald.arrays import plain
from flashbald.either import Array

KINDS = ("logits", "log_probs", "probs")


class AmbiguousKind(ValueError):
    """Values in [0, 1] that do not sum to 1."""


def as_array(predictions: Any, empty: bool = False) -> Array:
    """An [N, T, C] array of floats, without a copy. `empty` says whether N may be 0."""
    if not isinstance(predictions, np.ndarray) and isinstance(predictions, torch.Tensor):
        values: Array = plain(predictions)
        if predictions.layout != torch.strided:
            raise TypeError(f"predictions must be dense, not {predictions.layout}")
        floating = predictions.is_floating_point()
    else:
        values = np.asarray(predictions)
        floating = values.dtype.kind == "f"
    if values.ndim != 3:
        raise ValueError(
            "predictions must have 3 axes, [points, samples, classes], "
            f"not shape {list(values.shape)}"
        )
    if not floating:
        raise TypeError(f"predictions must be floating-point, not {values.dtype}")
    points, samples, classes = values.shape
    if points == 0 and not empty:
        raise ValueError("the pool is empty: predictions have 0 points")
    check_samples(samples)
    if classes < 2:
        raise ValueError(
            f"predictions have C={classes} classes; at least 2 are needed. "
            "For one logit z, use score(z, head='sigmoid'), "
            "or pass torch.cat([torch.zeros_like(z), z], -1)"
        )
    return values


def check_samples(samples: int) -> None:
    if samples < 2:
        raise ValueError(f"predictions have T={samples} samples; disagreement needs at least 2")


def check_kind(kind: str | None) -> None:
    if kind is not None and kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)} or None, not {kind!r}")


@cache
def sum_tolerance(dtype: Any) -> float:
    """How far probabilities of this type may stray from [0, 1], and their sums from 1."""
    return max(2 * float((np if isinstance(dtype, np.dtype) else torch).finfo(dtype).eps), 1e-4)


def fault(point: torch.Tensor, row: int, probabilities: bool, tolerance: float) -> ValueError:
    """For the [T, C] values of a point that could not be scored."""
    faults = {"NaN": point.isnan().any(-1), "+inf": point.isposinf().any(-1)}
    if probabilities:
        faults["a negative probability"] = (point < -tolerance).any(-1)
        sums = point.clamp_min(0).sum(-1)
        faults["probabilities with no usable sum"] = sums.log().abs() == sums.log().abs().max()
    else:
        faults["-inf for every class"] = point.isneginf().all(-1)
    name, samples = next((name, found) for name, found in faults.items() if found.any())
    return ValueError(
        f"predictions contain {name} in row {row} (sample {int(samples.nonzero()[0])})"
    )


def ambiguity(row: int, drift: float) -> AmbiguousKind:
    return AmbiguousKind(
        f"every prediction is between 0 and 1, but those of row {row} miss a sum of 1 by "
        f'{drift:.2g}. Pass kind="probs" to normalise them, or kind="logits"'
    )
