"""The operators: the only code that touches the extension."""

__lazy_modules__ = ["flashbald.ops.joint", "flashbald.ops.regression"]

import flashbald.ops.openmp  # noqa: F401
from flashbald.ops.joint import Joint, gains, groups, posteriors
from flashbald.ops.kernels import BUILT_WITH_CUDA, backends, has_kernels, home, using
from flashbald.ops.points import Points, rounding
from flashbald.ops.random import keep_mask, uniforms
from flashbald.ops.ranking import descending
from flashbald.ops.regression import centred, covariance, moments, pivots
from flashbald.ops.scoring import Oddities, means, scores, survey

__all__ = [
    "BUILT_WITH_CUDA",
    "Joint",
    "Oddities",
    "Points",
    "backends",
    "centred",
    "covariance",
    "descending",
    "gains",
    "groups",
    "has_kernels",
    "home",
    "keep_mask",
    "means",
    "moments",
    "pivots",
    "posteriors",
    "rounding",
    "scores",
    "survey",
    "uniforms",
    "using",
]
