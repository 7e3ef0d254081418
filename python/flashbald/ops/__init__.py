"""The operators: the only code that touches the extension."""

from flashbald.ops.backends import backends, using
from flashbald.ops.joint import Joint, gains, groups, posteriors
from flashbald.ops.points import SCORES, Points, rounding, scores
from flashbald.ops.random import keep_mask, uniforms

__all__ = [
    "SCORES",
    "Joint",
    "Points",
    "backends",
    "gains",
    "groups",
    "keep_mask",
    "posteriors",
    "rounding",
    "scores",
    "uniforms",
    "using",
]
