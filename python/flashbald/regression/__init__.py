"""Uncertainty and batch selection for models that predict real values."""

from flashbald.regression.head import HeteroscedasticHead, heteroscedastic_loss
from flashbald.regression.predict import predict
from flashbald.regression.predictive import Moments, covariance, log_likelihood, moments
from flashbald.regression.selection import select

__all__ = [
    "HeteroscedasticHead",
    "Moments",
    "covariance",
    "heteroscedastic_loss",
    "log_likelihood",
    "moments",
    "predict",
    "select",
]
