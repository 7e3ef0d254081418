"""Dropout as variational inference (Gal and Ghahramani, 2016).

`p` is always the chance of dropping. The loss is

    mean over points of ½ ‖y − ŷ‖²  +  weight_decay × Σ ‖W‖²

which is the negative evidence lower bound over N τ. A torch optimiser's `weight_decay` is twice
this one. For a loss that is a mean negative log-likelihood, τ is 1.

The paper's weights are those that a kept unit meets, which gives l² (1 − p) / (2 N τ). Torch scales
kept units by 1 / (1 − p), so for its weights the same prior gives l² / (2 N τ (1 − p)).
"""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import nn

from flashbald import checks
from flashbald.layers import ConcreteDropout, DropConnect
from flashbald.sampling.borrow import named_modules, unwrap

Tensor = torch.Tensor


def _keep_rate(name: str, p: float) -> float:
    if checks.rate(name, p) == 1:
        raise ValueError(f"{name} must be below 1")
    return 1 - p


def solve(
    *,
    weight_decay: float | None = None,
    length_scale: float | None = None,
    p: float | None = None,
    size: float | None = None,
    precision: float | None = None,
    inverted: bool = True,
) -> float:
    """The one quantity that is left out, given the other four.

    Args:
        length_scale: l, for a prior of variance 1 / l² on each weight.
        size: N, the number of training points.
        precision: τ, one over the variance of the noise.
        inverted: whether kept units are scaled up, as in torch. False gives the paper's formula.
    """
    # The product of each quantity to its power is 2.
    terms = {
        "weight_decay": (weight_decay, -1),
        "length_scale": (length_scale, 2),
        "p": (None if p is None else _keep_rate("p", p), -1 if inverted else 1),
        "size": (size, -1),
        "precision": (precision, -1),
    }
    missing = [name for name, (value, _) in terms.items() if value is None]
    if len(missing) != 1:
        raise TypeError(f"leave out exactly one of {', '.join(terms)}; {len(missing)} are left out")
    known = math.prod(
        checks.positive(name, value) ** power
        for name, (value, power) in terms.items()
        if value is not None
    )
    result: float = (2 / known) ** (1 / terms[missing[0]][1])
    if p is not None:
        return result
    if result > 1 + 1e-12:
        raise ValueError(f"no dropout rate fits these values: it would be {1 - result:.3g}")
    return max(1 - result, 0.0)


def regulariser(
    model: nn.Module,
    *,
    length_scale: float,
    size: int,
    precision: float = 1.0,
    rates: Mapping[str, float] | None = None,
) -> Tensor:
    """The term to add to the loss: the divergence from the prior, less constants, over N τ.

    It covers the weights and biases of the layers that have a weight matrix or filters.

    Args:
        rates: for each layer with ordinary dropout on its input, its name and that rate.
            `ConcreteDropout` and `DropConnect` bring their own.
    """
    modules = named_modules(unwrap(model))
    decay = solve(length_scale=length_scale, p=0, size=size, precision=precision)

    def matrices(module: nn.Module) -> list[Tensor]:
        return [weight for weight in module.parameters(recurse=False) if weight.ndim > 1]

    keep: dict[nn.Module, Tensor | float] = {}
    for name, p in (rates or {}).items():
        if name not in modules or not matrices(modules[name]):
            layers = ", ".join(repr(path) for path, module in modules.items() if matrices(module))
            raise ValueError(f"rates names {name!r}, which is no layer. The model has: {layers}")
        keep[modules[name]] = _keep_rate(f"rates[{name!r}]", p)
    terms: list[Tensor] = []
    for module in modules.values():
        if isinstance(module, DropConnect):
            keep[module.layer] = keep.get(module.layer, 1) * _keep_rate("p", module.p)
        elif isinstance(module, ConcreteDropout):
            logit, layer = module.logit.float(), module.layer
            keep[layer] = keep.get(layer, 1) * torch.sigmoid(-logit)
            entropy = F.softplus(logit) - logit * logit.sigmoid()
            units = getattr(layer, "in_channels", None) or matrices(layer)[0].shape[1]
            terms.append(-units * entropy / (size * precision))
    seen: set[Tensor] = set()  # Tied weights count once.
    for module in filter(matrices, modules.values()):
        for weight in (w for w in module.parameters(recurse=False) if w not in seen):
            seen.add(weight)
            squares = weight.to(torch.promote_types(weight.dtype, torch.float32)).square().sum()
            terms.append(decay * squares / (keep.get(module, 1) if weight.ndim > 1 else 1))
    if not terms:
        raise ValueError("the model has no layer with a weight matrix or filters")
    return sum(terms[1:], terms[0])
