"""The library in plain PyTorch: the same signatures and the same random numbers, but slow."""

from flashbald.formulas import gains
from flashbald.reference import regression
from flashbald.reference.information import conditional_entropy, gain, mutual_information, score
from flashbald.reference.operators import masked_linear, posteriors
from flashbald.reference.philox import keep_mask, philox, uniforms
from flashbald.reference.sampling import sample
from flashbald.reference.scores import (
    bald,
    entropy,
    epig,
    expected_entropy,
    margin,
    mean_std,
    probabilities,
    variation_ratio,
)
from flashbald.reference.selection import joint_entropy, joint_information, select

__all__ = [
    "bald",
    "conditional_entropy",
    "entropy",
    "epig",
    "expected_entropy",
    "gain",
    "gains",
    "joint_entropy",
    "joint_information",
    "keep_mask",
    "margin",
    "masked_linear",
    "mean_std",
    "mutual_information",
    "philox",
    "posteriors",
    "probabilities",
    "regression",
    "sample",
    "score",
    "select",
    "uniforms",
    "variation_ratio",
]
