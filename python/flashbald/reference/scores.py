"""The scores, in float64."""

from typing import Any

import numpy as np
import torch

from flashbald.selection.predictions import as_array, check_kind, sum_tolerance

Tensor = torch.Tensor


def probabilities(predictions: Any, kind: str | None = None) -> Tensor:
    check_kind(kind)
    array = as_array(predictions)
    x = array.double() if isinstance(array, Tensor) else torch.tensor(array.astype(np.float64))
    if kind is None:
        tolerance = sum_tolerance(array)
        kind = "logits" if ((x < -tolerance) | (x > 1 + tolerance)).any() else "probs"
        if kind == "probs" and ((x.clamp_min(0).sum(-1) - 1).abs() > tolerance).any():
            raise ValueError(
                "values between 0 and 1 that do not sum to 1 are ambiguous: pass kind="
            )
    p = x.clamp_min(0) / x.clamp_min(0).sum(-1, keepdim=True) if kind == "probs" else x.softmax(-1)
    if p.isnan().any():
        raise ValueError(f"predictions give NaN in row {int(p.isnan().nonzero()[0, 0])}")
    return p


def H(p: Tensor) -> Tensor:
    """Entropy over the last axis."""
    entropy: Tensor = torch.special.entr(p).sum(-1)
    return entropy


def unanimous(p: Tensor) -> Tensor:
    """Which points have the same prediction in every sample."""
    return (p == p[:, :1]).flatten(1).all(1)


def bald(predictions: Any, *, kind: str | None = None) -> Tensor:
    p = probabilities(predictions, kind)
    return (H(p.mean(1)) - H(p).mean(1)).clamp_min(0).masked_fill(unanimous(p), 0)


def entropy(predictions: Any, *, kind: str | None = None) -> Tensor:
    return H(probabilities(predictions, kind).mean(1))


def expected_entropy(predictions: Any, *, kind: str | None = None) -> Tensor:
    return H(probabilities(predictions, kind)).mean(1)


def variation_ratio(predictions: Any, *, kind: str | None = None) -> Tensor:
    return 1 - probabilities(predictions, kind).mean(1).amax(-1)


def mean_std(predictions: Any, *, kind: str | None = None) -> Tensor:
    return probabilities(predictions, kind).std(1, correction=0).mean(-1)


def margin(predictions: Any, *, kind: str | None = None) -> Tensor:
    first, second = probabilities(predictions, kind).mean(1).topk(2).values.unbind(-1)
    return 1 - (first - second)
