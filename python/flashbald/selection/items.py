"""Scores for items with several labels each: sigmoid heads, segmentation maps and token labels."""

import functools
from typing import Any

import torch

from flashbald import ops
from flashbald.arrays import blocks, floats, refuse
from flashbald.either import as_tensor
from flashbald.ops.tensors import DTYPES
from flashbald.selection.kinds import check_kind, check_samples, sum_tolerance
from flashbald.selection.methods import SCORE_NAMES
from flashbald.selection.predictions import Predictions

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
    """With the labels side by side in memory, which the kernels read fastest."""
    x = values[..., 0].to(torch.promote_types(values.dtype, torch.float32)).movedim(-1, 0)
    no, yes = both = x.new_empty(2, *x.shape)
    if kind == "logits":
        no.zero_()
        torch.clamp_max(x, 1e30, out=yes)  # A softmax cannot take +inf.
    else:
        no.copy_(1 - x if kind == "probs" else -x.expm1())
        yes.copy_(x if kind == "probs" else x.exp())
    return both.movedim((1, 0), (-2, -1))


def _offsets(block: Tensor) -> Tensor:
    """Where each label starts in the block's memory."""
    axes = zip(block.shape[:-2], block.stride(), strict=False)
    steps = (torch.arange(size, device=block.device) * stride for size, stride in axes)
    return functools.reduce(lambda outer, inner: outer[..., None] + inner, steps).flatten()


def _points(block: Tensor) -> Tensor:
    """A view with a point at every offset."""
    axes = zip(block.shape[:-2], block.stride(), strict=False)
    last = sum((size - 1) * stride for size, stride in axes)
    return block.as_strided((last + 1, *block.shape[-2:]), (1, *block.stride()[-2:]))


def _labels(block: Tensor, real: Tensor | None, first: int, kind: str | None) -> Predictions:
    """The real labels as points, read in place. Errors name their items, from `first`."""
    if not ((offsets := _offsets(block)).diff() > 0).all():
        offsets = _offsets(block := block.contiguous())
    items = torch.arange(first, first + len(block), device="cpu")
    items = items[:, None].expand(-1, len(offsets) // len(block)).flatten()
    if real is not None:
        offsets, items = offsets[real], items[real.cpu()]
    return Predictions(_points(block), kind, offsets, items)


def _scores(
    block: Tensor, real: Tensor | None, first: int, method: str, kind: str | None
) -> Tensor:
    """Of the real labels."""
    check_samples(block.shape[-2])
    if block.shape[-1] == 1:
        kind = kind or "probs"
        if block.is_cpu and block.dtype in DTYPES and kind != "log_probs":
            offsets = _offsets(block) if real is None else _offsets(block)[real]
            points = ops.Points(_points(block), offsets, kind == "probs")
            scores, odd = ops.survey(
                points, method, block.itemsize == 8, sum_tolerance(block.dtype)
            )
            if min(odd) == points.size:  # Otherwise the way below names the fault.
                return as_tensor(scores)
        block, kind = _two_classes(block, kind), "logits" if kind == "logits" else "probs"
    pool = _labels(block, real, first, kind)
    return as_tensor(pool.survey(method, pool.precise))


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
    if kind is None:  # It is decided once, for the whole pool.
        reach = sum_tolerance(values.dtype)
        pieces = (values[r] if mask is None else values[r][real[r]] for r in blocks(values))
        if not all(-reach <= x.amin() <= x.amax() <= 1 + reach for x in pieces if x.numel()):
            kind = "logits"
    dtype = torch.promote_types(values.dtype, torch.float32)
    out = values.new_zeros(real.shape if reduce == "none" else len(values), dtype=dtype)
    for rows in blocks(values, scale=16 if values.is_cpu else 2):
        block, wanted = values[rows], None if mask is None else real[rows].flatten()
        if wanted is not None and not wanted.any():
            continue
        scores = _scores(block, wanted, rows.start, method, kind).to(out)
        if wanted is not None:
            scores = out.new_zeros(len(wanted)).masked_scatter_(wanted, scores)
        flat = scores.view(len(block), -1)
        if reduce == "none":
            out[rows] = scores.view(block.shape[:-2])
        elif reduce == "mean" and wanted is not None:
            out[rows] = flat.sum(1) / wanted.view_as(flat).sum(1).clamp_min(1)
        else:
            out[rows] = flat.amax(1) if reduce == "max" else getattr(flat, reduce)(1)
    return out
