"""The scores and the gain in plain PyTorch, from [N, T, C] probabilities of any type and device.

The reference is built on them, and so is selection on a device that has no kernels of ours.
"""

import torch

Tensor = torch.Tensor


def H(p: Tensor) -> Tensor:
    """Entropy over the last axis."""
    return -torch.xlogy(p, p).sum(-1)


def normalised(values: Tensor, probabilities: bool) -> Tensor:
    """From logits, or from probabilities that rounding has left a little off."""
    if not probabilities:
        return values.softmax(-1)
    values = values.clamp_min(0)
    return values / values.sum(-1, keepdim=True)


def drift(values: Tensor) -> Tensor:
    """How far each point's worst row of probabilities is from a sum of 1."""
    return (values.clamp_min(0).sum(-1) - 1).abs().amax(1)


def _unanimous(p: Tensor) -> Tensor:
    """Which points have the same prediction in every sample."""
    return (p == p[:, :1]).flatten(1).all(1)


def entropy(p: Tensor) -> Tensor:
    return H(p.mean(1))


def expected_entropy(p: Tensor) -> Tensor:
    return H(p).mean(1)


def bald(p: Tensor) -> Tensor:
    return (entropy(p) - expected_entropy(p)).clamp_min(0).masked_fill(_unanimous(p), 0)


def variation_ratio(p: Tensor) -> Tensor:
    return 1 - p.mean(1).amax(-1)


def mean_std(p: Tensor) -> Tensor:
    return p.std(1, correction=0).mean(-1)


def margin(p: Tensor) -> Tensor:
    first, second = p.mean(1).topk(2).values.unbind(-1)
    return 1 - (first - second)


def gains(p: Tensor, w: Tensor, r: Tensor) -> Tensor:
    """Σ_m w_m [H(r_m p_x) − r_m · h_x] for each point x, given posteriors r with weights w."""
    pieces = p.split(max(1, (2**21 if p.is_cpu else 2**24) // (len(w) * p.shape[2])))
    gain = torch.cat([((H(r @ piece) - H(piece) @ r.T) * w).sum(-1) for piece in pieces])
    return gain.masked_fill(_unanimous(p), 0)
