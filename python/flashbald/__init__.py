"""MC-dropout uncertainty and BatchBALD batch acquisition for PyTorch."""

# `masked_linear` loads at once, as that registers its operator.
__lazy_modules__ = [
    *("flashbald.metrics", "flashbald.reference", "flashbald.regression", "flashbald.variational"),
    *("flashbald.acquisition", "flashbald.campaign", "flashbald.layers"),
    *("flashbald.sampling.explain", "flashbald.sampling.sample", "flashbald.selection.batch"),
    *("flashbald.selection.conditional", "flashbald.selection.epig", "flashbald.selection.items"),
    *("flashbald.selection.information", "flashbald.selection.methods"),
    *("flashbald.selection.scores", "flashbald.selection.select"),
]

import flashbald.metrics as metrics
import flashbald.reference as reference
import flashbald.regression as regression
import flashbald.variational as variational
from flashbald.acquisition import acquire
from flashbald.campaign import Campaign
from flashbald.layers import ConcreteDropout, DropConnect
from flashbald.ops.masked_linear import masked_linear
from flashbald.sampling.explain import explain
from flashbald.sampling.sample import MCDropout, sample
from flashbald.selection.batch import Batch
from flashbald.selection.conditional import conditional_entropy, gain, mutual_information
from flashbald.selection.epig import epig
from flashbald.selection.information import joint_entropy, joint_information
from flashbald.selection.items import score
from flashbald.selection.methods import EPIG, BatchBALD, Power, Softmax, SoftRank
from flashbald.selection.scores import (
    bald,
    entropy,
    expected_entropy,
    margin,
    mean_std,
    variation_ratio,
)
from flashbald.selection.select import select

__version__ = "0.1.0"

__all__ = [
    "EPIG",
    "Batch",
    "BatchBALD",
    "Campaign",
    "ConcreteDropout",
    "DropConnect",
    "MCDropout",
    "Power",
    "SoftRank",
    "Softmax",
    "acquire",
    "bald",
    "conditional_entropy",
    "entropy",
    "epig",
    "expected_entropy",
    "explain",
    "gain",
    "joint_entropy",
    "joint_information",
    "margin",
    "masked_linear",
    "mean_std",
    "metrics",
    "mutual_information",
    "reference",
    "regression",
    "sample",
    "score",
    "select",
    "variation_ratio",
    "variational",
]
