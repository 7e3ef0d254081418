"""Scores for single points. For all of them, higher means more uncertain."""

from typing import Any

import torch

from flashbald.either import as_tensor
from flashbald.selection.predictions import Predictions


def score(name: str, predictions: Any, kind: str | None) -> torch.Tensor:
    pool = Predictions(predictions, kind)
    return as_tensor(pool.survey(name, pool.precise)).to(pool.device)


def bald(predictions: Any, *, kind: str | None = None) -> torch.Tensor:
    """Mutual information between the label and the sample: `entropy - expected_entropy`."""
    return score("bald", predictions, kind)


def entropy(predictions: Any, *, kind: str | None = None) -> torch.Tensor:
    """Entropy of the mean prediction."""
    return score("entropy", predictions, kind)


def expected_entropy(predictions: Any, *, kind: str | None = None) -> torch.Tensor:
    """Mean entropy of the samples' predictions."""
    return score("expected_entropy", predictions, kind)


def variation_ratio(predictions: Any, *, kind: str | None = None) -> torch.Tensor:
    """One minus the largest mean probability."""
    return score("variation_ratio", predictions, kind)


def mean_std(predictions: Any, *, kind: str | None = None) -> torch.Tensor:
    """Each probability's standard deviation over samples (dividing by T), averaged."""
    return score("mean_std", predictions, kind)


def margin(predictions: Any, *, kind: str | None = None) -> torch.Tensor:
    """One minus the gap between the two largest mean probabilities."""
    return score("margin", predictions, kind)
