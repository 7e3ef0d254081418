"""Whether the uncertainty is any good, on points whose labels are known.

Classification measures take `[N, T, C]` predictions, and judge their mean over samples.
`calibration_error` needs the `metrics` extra.
"""

import math
from typing import Any, NamedTuple

import torch

from flashbald import checks
from flashbald.arrays import floats, refuse
from flashbald.regression.outputs import matching
from flashbald.regression.predictive import Moments
from flashbald.selection.predictions import Predictions

Tensor = torch.Tensor


class Rejection(NamedTuple):
    rejected: Tensor  # rising shares of the points, from 0
    accuracy: Tensor  # on the rest


def _read(predictions: Any, labels: Any, kind: str | None) -> tuple[Predictions, Tensor]:
    pool, known = Predictions(predictions, kind), floats("labels", labels).cpu()
    if known.shape != (len(pool),):
        raise ValueError(f"labels must have shape [{len(pool)}], not {list(known.shape)}")
    stray = known != known.round().clamp_(0, pool.classes - 1)
    refuse(stray, f"labels must be whole numbers from 0 to {pool.classes - 1}, but are not")
    return pool, known.long()


def confidence(predictions: Any, labels: Any, *, kind: str | None = None) -> tuple[Tensor, Tensor]:
    """Each point's largest mean probability, and whether that class is its label."""
    pool, labels = _read(predictions, labels, kind)
    top, predicted = pool.means().max(1)
    return top.double().clamp_max_(1), predicted == labels


def nll(predictions: Any, labels: Any, *, kind: str | None = None) -> float:
    """The mean negative log-probability of the labels, in nats."""
    pool, labels = _read(predictions, labels, kind)
    logs = pool.means().gather(1, labels[:, None])[:, 0].double().log_()
    unlikely = (logs < -40).nonzero()[:, 0]  # These may have underflowed.
    for points in unlikely.split(max(1, 2**20 // (pool.samples * pool.classes))):
        means = pool.log_probabilities(points.to(pool.home)).logsumexp(1).cpu()
        logs[points] = means.gather(1, labels[points, None])[:, 0] - math.log(pool.samples)
    return -float(logs.mean())


def brier(predictions: Any, labels: Any, *, kind: str | None = None) -> float:
    """The mean squared distance to the one-hot labels, from 0 to 2."""
    pool, labels = _read(predictions, labels, kind)
    errors = pool.means()
    errors[torch.arange(len(labels)), labels] -= 1
    return float(errors.square_().sum(1).double().mean())


def calibration_error(
    predictions: Any, labels: Any, *, bins: int = 15, kind: str | None = None
) -> float:
    """The expected gap between confidence and accuracy, over bins of equal width."""
    from torchmetrics.functional.classification import binary_calibration_error

    sure, right = confidence(predictions, labels, kind=kind)
    sure = sure.clamp_max(1 - 1e-12)  # It would put a confidence of exactly 1 in a bin of its own.
    bins = checks.count("bins", bins)
    return float(binary_calibration_error(sure, right.long(), bins, validate_args=False))


def rejection(predictions: Any, labels: Any, scores: Any, *, kind: str | None = None) -> Rejection:
    """Accuracy as the points with the highest `scores` are set aside. Equal scores go together."""
    _, right = confidence(predictions, labels, kind=kind)
    scores = floats("scores", scores).cpu()
    if scores.shape != right.shape:
        raise ValueError(f"scores must have shape [{len(right)}], not {list(scores.shape)}")
    refuse(scores.isnan(), "scores contain NaN")
    ordered, order = scores.sort()
    kept = ordered.unique_consecutive(return_counts=True)[1].cumsum(0).flip(0)
    return Rejection(
        1 - kept.double() / len(right), right[order].double().cumsum(0)[kept - 1] / kept
    )


def coverage(moments: Moments, targets: Any, level: float = 0.95) -> float:
    """The share of regression targets inside `moments.interval(level)`."""
    low, high = moments.interval(level)
    known = matching(targets, low.shape).to(low.device)
    return float(((low <= known) & (known <= high)).double().mean())
