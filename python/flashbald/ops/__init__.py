"""The operators: the only code that touches the extension."""

from flashbald.ops.joint import Joint, gains, groups, posteriors
from flashbald.ops.kernels import BUILT_WITH_CUDA, backends, has_kernels, home, using
from flashbald.ops.points import SCORES, Points, means, rounding, scores
from flashbald.ops.random import keep_mask, uniforms

__all__ = [
    "BUILT_WITH_CUDA",
    "SCORES",
    "Joint",
    "Points",
    "backends",
    "gains",
    "groups",
    "has_kernels",
    "home",
    "keep_mask",
    "means",
    "posteriors",
    "rounding",
    "scores",
    "uniforms",
    "using",
]
