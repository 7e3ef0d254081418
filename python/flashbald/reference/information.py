"""Information measures from the table of every combination of labels, and scores label by label."""

from typing import Any

import torch

from flashbald import checks, formulas
from flashbald.formulas import H
from flashbald.reference.scores import probabilities
from flashbald.selection.items import by_label, real_labels

Tensor = torch.Tensor


def _joint_entropy(p: Tensor, points: set[int]) -> float:
    table = p.new_ones(p.shape[1], 1)  # [T, combinations]
    for point in points:
        table = (table[:, :, None] * p[point, :, None]).flatten(1)
    return float(H(table.mean(0)))


def _set(name: str, predictions: Any, points: Any) -> set[int]:
    return set(checks.members(name, len(predictions), points).tolist())


def conditional_entropy(predictions: Any, given: Any, *, kind: str | None = None) -> Tensor:
    p, known = probabilities(predictions, kind), _set("given", predictions, given)
    together = p.new_tensor([_joint_entropy(p, known | {x}) for x in range(len(p))])
    return together - _joint_entropy(p, known)


def gain(predictions: Any, given: Any, *, kind: str | None = None) -> Tensor:
    noise = formulas.expected_entropy(probabilities(predictions, kind))
    return (conditional_entropy(predictions, given, kind=kind) - noise).clamp_min(0)


def mutual_information(
    predictions: Any, point: Any, given: Any = None, *, kind: str | None = None
) -> Tensor:
    more = _set("given", predictions, given) | _set("point", predictions, point)
    before, after = (conditional_entropy(predictions, known, kind=kind) for known in (given, more))
    return before - after


def score(
    predictions: Any,
    method: str = "bald",
    *,
    head: str = "softmax",
    class_axis: int | None = None,
    mask: Any = None,
    reduce: str = "mean",
    kind: str | None = None,
) -> Tensor:
    values = by_label(predictions, head, class_axis)
    real = real_labels(mask, values)
    if head == "sigmoid":
        x = values[real].double()
        kind = kind or ("probs" if ((x >= 0) & (x <= 1)).all() else "logits")
        yes = {"probs": x, "logits": x.sigmoid(), "log_probs": x.exp()}[kind]
        p = torch.cat([1 - yes, yes], -1)
    else:
        p = probabilities(values[real], kind)
    scores = p.new_zeros(real.shape).masked_scatter(real, getattr(formulas, method)(p))
    flat, counts = scores.reshape(len(real), -1), real.reshape(len(real), -1).sum(1).clamp_min(1)
    return {"none": scores, "sum": flat.sum(1), "mean": flat.sum(1) / counts, "max": flat.amax(1)}[
        reduce
    ]
