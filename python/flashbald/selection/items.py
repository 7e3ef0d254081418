"""Scores for items with several labels each: sigmoid heads, segmentation maps and token labels."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from flashbald.arrays import blocks, floats, refuse
from flashbald.selection.methods import SCORE_NAMES
from flashbald.selection.predictions import Predictions, check_kind, sum_tolerance

Tensor = torch.Tensor
REDUCTIONS = ("mean", "sum", "max", "none")


def by_label(predictions: Any, head: str, class_axis: int | None) -> Tensor:
    """A view as [N, *labels, T, C], where a sigmoid head has C = 1."""
    values = floats("predictions", predictions)
    if head not in ("softmax", "sigmoid"):
        raise ValueError(f'head must be "softmax" or "sigmoid", not {head!r}')
    if head == "sigmoid" and class_axis is not None:
        raise ValueError("a sigmoid head has no class_axis: each value is a label of its own")
    if values.ndim < (2 if head == "sigmoid" else 3) or values.numel() == 0:
        raise ValueError(
            f"predictions must be [items, samples, ...] and not empty, not {list(values.shape)}"
        )
    if head == "sigmoid":
        return values.movedim(1, -1)[..., None]
    if class_axis is None and values.ndim > 3:
        raise ValueError(
            f"predictions have shape {list(values.shape)}, so pass class_axis: "
            "2 for [N, T, C, H, W] maps, or -1 for [N, T, L, C] tokens"
        )
    axis = -1 if class_axis is None else class_axis
    if not (2 <= axis < values.ndim or 2 <= axis + values.ndim < values.ndim):
        raise ValueError(f"class_axis={axis} is not an axis after the items and the samples")
    if values.shape[axis] == 1:
        raise ValueError('predictions have C=1 classes; for one logit, pass head="sigmoid"')
    return values.movedim((1, axis), (-2, -1))


def real_labels(given: Any, values: Tensor) -> Tensor:
    """Booleans, [N, *labels]. Axes that the mask lacks are the last ones."""
    shape = values.shape[:-2]
    if given is None:
        return values.new_ones((), dtype=torch.bool).expand(shape)
    mask = given if isinstance(given, Tensor) else floats("mask", given)
    fits = 0 < mask.ndim <= len(shape) and mask.shape[0] == shape[0]
    if not fits or any(m not in (1, n) for m, n in zip(mask.shape, shape, strict=False)):
        raise ValueError(f"mask must have shape {list(shape)}, not {list(mask.shape)}")
    refuse((mask != 0) & (mask != 1), "mask is 1 for a label and 0 for padding, but has neither")
    return (
        mask.bool()
        .reshape(*mask.shape, *[1] * (len(shape) - mask.ndim))
        .to(values.device)
        .expand(shape)
    )


def _two_classes(values: Tensor, kind: str) -> Tensor:
    x = values.to(torch.promote_types(values.dtype, torch.float32))
    if kind == "probs":
        return torch.cat([1 - x, x], -1)
    if kind == "log_probs":
        return torch.cat([-x.expm1(), x.exp()], -1)
    return torch.cat([-x, x], -1).clamp_max_(0)  # Neither is +inf.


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
    """Scores each label of each item in `[N, T, ...]` predictions, and reduces them to `[N]`.

    Args:
        method: the name of a score.
        head: "softmax", or "sigmoid" if every value is a yes-or-no label of its own.
        class_axis: the softmax's axis in `predictions`; needed if they have over three axes.
        mask: true for labels and false for padding, which is never read.
        reduce: "mean", "sum" or "max" over an item's labels, or "none" to keep them all.
    """
    check_kind(kind)
    for name, value, choices in ("method", method, SCORE_NAMES), ("reduce", reduce, REDUCTIONS):
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    values = by_label(predictions, head, class_axis)
    real = real_labels(mask, values)

    def pieces() -> Iterator[tuple[slice, Tensor]]:
        return ((rows, values[rows][real[rows]]) for rows in blocks(values))

    if kind is None:  # It is decided once, for the whole pool.
        reach = 0.5 + sum_tolerance(values)
        if any(((piece.float() - 0.5).abs() > reach).any() for _, piece in pieces()):
            kind = "logits"
    dtype = torch.promote_types(values.dtype, torch.float32)
    out = values.new_zeros(real.shape if reduce == "none" else len(values), dtype=dtype)
    for rows, piece in pieces():
        if len(piece) == 0:
            continue
        own = kind
        if head == "sigmoid":
            piece = _two_classes(piece, kind or "probs")
            own = "logits" if kind == "logits" else "probs"
        items = rows.start + real[rows].nonzero()[:, 0].cpu()
        pool = Predictions(piece, own, positions=items)
        scores = out.new_zeros(real[rows].shape)
        scores[real[rows]] = pool.survey(method, pool.precise).to(out)
        flat = scores.view(len(scores), math.prod(scores.shape[1:]))
        if reduce == "mean":
            out[rows] = flat.sum(1) / real[rows].reshape(flat.shape).sum(1).clamp_min(1)
        else:
            out[rows] = (
                scores if reduce == "none" else flat.sum(1) if reduce == "sum" else flat.amax(1)
            )
    return out
