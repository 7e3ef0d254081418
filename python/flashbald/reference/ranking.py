"""Sampling by score."""

import math

import torch

from flashbald import seeds
from flashbald.reference.philox import uniforms
from flashbald.selection.methods import NEGLIGIBLE_SCORE, Sampling, Softmax, SoftRank

Tensor = torch.Tensor


def draw(method: Sampling, scores: Tensor, positions: Tensor, count: int, seed: int) -> list[int]:
    """Without replacement, from the points whose score is not -inf."""
    if isinstance(method, SoftRank):
        log_weight = -(scores.argsort(descending=True, stable=True).argsort() + 1).double().log()
    elif isinstance(method, Softmax):
        log_weight = scores
    else:
        log_weight = scores.clamp_min(NEGLIGIBLE_SCORE).log()
    gumbel = -(-uniforms(seeds.key(seed, "fill"), int(positions[-1]) + 1)[positions].log()).log()
    keys = (method.exponent * log_weight + gumbel).masked_fill(scores.isneginf(), -math.inf)
    return keys.argsort(descending=True, stable=True)[:count].tolist()
