"""The plain baselines: what a careful PyTorch user would write."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F

Tensor = torch.Tensor
# Smaller probabilities are raised to this, or their products would be denormal and slow.
TINY = 1e-15


def _entropy(p: Tensor) -> Tensor:
    return -(p * p.log()).sum(-1)


def _piece(values: Tensor) -> int:
    """Values in one intermediate tensor: a CPU's share of cache, or enough to fill a GPU."""
    return 2**18 if values.is_cpu else 2**26


def softmax(logits: Tensor) -> Tensor:
    """Torch's own is slow on a short last axis."""
    if logits.shape[-1] >= 32:
        return logits.softmax(-1).clamp_min_(TINY)
    p = (logits - logits.amax(-1, keepdim=True)).exp_().clamp_min_(TINY)
    return p.div_(p.sum(-1, keepdim=True))


def bald(logits: Tensor) -> Tensor:
    scores = []
    for some in logits.split(max(1, _piece(logits) // logits[0].numel())):
        p = softmax(some)
        scores.append(_entropy(p.mean(1)) - _entropy(p).mean(1))
    return torch.cat(scores)


def gains(p: Tensor, h: Tensor, w: Tensor, r: Tensor) -> Tensor:
    """For [T, N, C] probabilities with [T, N] entropies, given posteriors r with weights w."""
    rows = min(len(w), 512) if p.is_cpu else len(w)
    blocks, out = list(zip(w.split(rows), r.split(rows), strict=True)), []
    for some in p.split(max(1, _piece(p) // (rows * p.shape[2])), 1):
        columns, total = some.flatten(1).contiguous(), 0
        for weights, posteriors in blocks:
            mixture = posteriors @ columns
            total = total - weights @ mixture.log().mul_(mixture)
        out.append(total.view(-1, p.shape[2]).sum(1))
    return torch.cat(out) - (w @ r) @ h


def greedy(logits: Tensor, steps: Sequence[tuple[Tensor, Tensor]]) -> list[int]:
    """Exhaustive BatchBALD. Each step's weights and posteriors are given, and so not timed."""
    p = logits.softmax(-1).clamp_min_(TINY).transpose(0, 1).contiguous()
    h, picks = _entropy(p), []
    for w, r in steps:
        gain = gains(p, h, w, r)
        gain[picks] = -math.inf
        picks.append(int(gain.argmax()))
    return picks


def masked_linear(x: Tensor, weight: Tensor, bias: Tensor, keep: Tensor, together: int) -> Tensor:
    """Mask, then `F.linear`, for `together` samples at a time. `keep` is [T, K], scaled."""
    out = x.new_empty(len(x), len(keep), len(weight))
    for first in range(0, len(keep), together):
        some = slice(first, first + together)
        product = F.linear(x[:, None] * keep[some], weight, bias)
        if together >= len(keep):
            return product
        out[:, some] = product
    return out
