"""The scores, in float64."""

from typing import Any

import numpy as np
import torch

from flashbald import formulas
from flashbald.selection.kinds import as_array, check_kind, sum_tolerance

Tensor = torch.Tensor


def probabilities(predictions: Any, kind: str | None = None) -> Tensor:
    check_kind(kind)
    array = as_array(predictions)
    x = array.double() if isinstance(array, Tensor) else torch.tensor(array.astype(np.float64))
    if kind is None:
        tolerance = sum_tolerance(array.dtype)
        kind = "logits" if ((x < -tolerance) | (x > 1 + tolerance)).any() else "probs"
        if kind == "probs" and ((x.clamp_min(0).sum(-1) - 1).abs() > tolerance).any():
            raise ValueError(
                "values between 0 and 1 that do not sum to 1 are ambiguous: pass kind="
            )
    p = formulas.normalised(x, kind == "probs")
    if p.isnan().any():
        raise ValueError(f"predictions give NaN in row {int(p.isnan().nonzero()[0, 0])}")
    return p


def bald(predictions: Any, *, kind: str | None = None) -> Tensor:
    return formulas.bald(probabilities(predictions, kind))


def entropy(predictions: Any, *, kind: str | None = None) -> Tensor:
    return formulas.entropy(probabilities(predictions, kind))


def expected_entropy(predictions: Any, *, kind: str | None = None) -> Tensor:
    return formulas.expected_entropy(probabilities(predictions, kind))


def variation_ratio(predictions: Any, *, kind: str | None = None) -> Tensor:
    return formulas.variation_ratio(probabilities(predictions, kind))


def mean_std(predictions: Any, *, kind: str | None = None) -> Tensor:
    return formulas.mean_std(probabilities(predictions, kind))


def margin(predictions: Any, *, kind: str | None = None) -> Tensor:
    return formulas.margin(probabilities(predictions, kind))


def epig(predictions: Any, targets: Any, *, kind: str | None = None) -> Tensor:
    p, targets = probabilities(predictions, kind), probabilities(targets, kind)
    total = p.new_zeros(len(p))
    for q in targets:
        joint = (p.mT @ q / p.shape[1]).flatten(1)
        total += formulas.H(p.mean(1)) + formulas.H(q.mean(0)) - formulas.H(joint)
    return (total / len(targets)).clamp_min(0).masked_fill(formulas.bald(p) == 0, 0)
