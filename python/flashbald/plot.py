"""Pictures, on `axes` or else on pyplot's current ones. They need the `plot` extra."""

from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from flashbald import checks, metrics
from flashbald.arrays import floats
from flashbald.regression.predictive import Moments
from flashbald.selection.batch import Batch


def _chosen(axes: Axes | None) -> Axes:
    if axes is not None:
        return axes
    from matplotlib import pyplot

    return pyplot.gca()


def _along(x: Any, *curves: torch.Tensor) -> list[np.ndarray]:
    """`x` in rising order, and each of the [N, ...] curves in the same order."""
    x = floats("x", x).cpu().double()
    if x.numel() != len(curves[0]):
        raise ValueError(f"x must be {len(curves[0])} numbers, not shape {list(x.shape)}")
    x, order = x.flatten().sort()
    return [x.numpy(), *(curve.cpu().double()[order].numpy() for curve in curves)]


def _one_output(values: torch.Tensor, axes: int) -> torch.Tensor:
    if values.ndim < axes or values.shape[axes:].numel() != 1:
        raise ValueError(f"a picture shows one output, but this has shape {list(values.shape)}")
    return values.reshape(values.shape[:axes])


def bands(x: Any, moments: Moments, level: float = 0.95, *, axes: Axes | None = None) -> Axes:
    """The mean over a 1-D input, inside a band for the model's doubt and one with the noise too."""
    curves = moments.mean, *moments.interval(level, noise=False), *moments.interval(level)
    x, mean, low, high, lowest, highest = _along(x, *(_one_output(curve, 1) for curve in curves))
    axes = _chosen(axes)
    outer: dict[str, Any] = {"color": "C1", "alpha": 0.3, "linewidth": 0}
    axes.fill_between(x, low, high, color="C0", alpha=0.35, linewidth=0, label="epistemic")
    axes.fill_between(x, high, highest, label="with aleatoric", **outer)
    axes.fill_between(x, lowest, low, **outer)
    axes.plot(x, mean, color="C0", label="mean")
    axes.legend(loc="upper left")
    return axes


def draws(x: Any, outputs: Any, count: int = 10, *, axes: Axes | None = None) -> Axes:
    """The first samples of `[N, T]` outputs as curves. Under shared masks each is one function."""
    some = _one_output(floats("outputs", outputs), 2)[:, : checks.count("count", count)]
    axes = _chosen(axes)
    axes.plot(*_along(x, some), color="0.25", linewidth=0.7, alpha=0.7)
    return axes


def reliability(
    predictions: Any,
    labels: Any,
    *,
    bins: int = 15,
    kind: str | None = None,
    axes: Axes | None = None,
) -> Axes:
    """Accuracy against confidence, over the share of points in each bin."""
    sure, right = (x.double().numpy() for x in metrics.confidence(predictions, labels, kind=kind))
    counts, edges = np.histogram(sure, checks.count("bins", bins), (0, 1))
    means = [
        np.histogram(sure, edges, weights=x)[0][counts > 0] / counts[counts > 0]
        for x in (sure, right)
    ]
    axes = _chosen(axes)
    axes.stairs(counts / len(sure), edges, fill=True, color="0.85", label="share of points")
    axes.plot([0, 1], [0, 1], color="0.4", linestyle="--", linewidth=1, label="calibrated")
    axes.plot(*means, marker="o", clip_on=False, label="accuracy")
    axes.set(xlabel="confidence", xlim=(0, 1), ylim=(0, 1))
    axes.legend(loc="upper left")
    return axes


def gains(batch: Batch, *, axes: Axes | None = None) -> Axes:
    """What each pick added, with the picks that were sampled shaded."""
    axes = _chosen(axes)
    axes.bar(np.arange(1, len(batch) + 1), batch.gains.numpy())
    if batch.saturated_at is not None:
        axes.axvspan(batch.saturated_at + 0.5, len(batch) + 0.5, color="0.9", label="sampled")
        axes.legend(loc="upper right")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="pick", ylabel="gain", xlim=(0.5, len(batch) + 0.5))
    return axes
