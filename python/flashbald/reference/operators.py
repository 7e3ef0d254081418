"""The operators, as formulas. Symbols: N points, T samples, C classes, M configurations."""

import torch
import torch.nn.functional as F

from flashbald import checks, seeds
from flashbald.ops.masked_linear import check_operands
from flashbald.reference.philox import keep_mask, philox, to_uniform

Tensor = torch.Tensor


def posteriors(picked: Tensor, draws: int, key: int) -> tuple[Tensor, Tensor]:
    """Weights w [M] and posteriors r [M, T], given picks with [picks, T, C] probabilities."""
    picks, T, C = picked.shape
    m = torch.arange(draws * T or C**picks)
    log_likelihood = picked.new_zeros(len(m), T)
    for j, p in enumerate(picked):
        if draws:
            u = to_uniform(philox(key, j // 4, m, 0, 0)[:, j % 4]).to(p.device)
            cumulative = p.cumsum(-1)[m // draws]
            labels = (cumulative <= u[:, None] * cumulative[:, -1:]).sum(-1)
        else:
            labels = m // C ** (picks - 1 - j) % C
        log_likelihood += p.log().T[labels]
    w = picked.new_full((len(m),), 1 / len(m)) if draws else log_likelihood.exp().mean(-1)
    return w, log_likelihood.softmax(-1).nan_to_num(0)


def masked_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    p: float,
    samples: int,
    masks: str = "shared",
    seed: int | None = None,
) -> Tensor:
    check_operands(x, weight, bias, samples)
    positions = None if checks.shares_masks(masks) else torch.arange(len(x))
    keep = keep_mask(seeds.resolve(seed), p, range(samples), positions, x.shape[-1:])
    x = x if x.ndim == 3 else x[:, None]
    return F.linear(x * keep.transpose(0, 1).to(x) / (1 - p or 1), weight, bias)
