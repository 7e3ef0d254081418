"""Layers with other kinds of dropout, which `sample` and `acquire` understand."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from flashbald import checks

Tensor = torch.Tensor


def _weight(layer: nn.Module) -> Tensor:
    weight = getattr(layer, "weight", None)
    if not isinstance(weight, Tensor) or weight.ndim < 2:
        raise TypeError(f"layer must be linear or convolutional, not {type(layer).__name__}")
    return weight


class ConcreteDropout(nn.Module):
    """Dropout before `layer`, at a rate that is learned (Gal, Hron and Kendall, 2017).

    Training uses a smooth mask, and sampling ordinary dropout at the learned rate. The loss needs
    `variational.regulariser`, or the rate falls to 0. Before a convolution it drops channels.

    Args:
        p: the chance of dropping to start from.
    """

    relaxed = True

    def __init__(self, layer: nn.Module, p: float = 0.1, temperature: float = 0.1) -> None:
        super().__init__()
        if checks.rate("p", p) in (0, 1):
            raise ValueError(f"a learned rate must start strictly between 0 and 1, not at {p}")
        weight = _weight(layer)
        self.layer = layer
        self.temperature = checks.positive("temperature", temperature)
        self.logit = nn.Parameter(weight.new_tensor(math.log(p / (1 - p))))
        self.by_channel = weight.ndim > 2

    @property
    def p(self) -> float:
        return float(self.logit.detach().double().sigmoid())

    def forward(self, x: Tensor) -> Tensor:
        if not self.relaxed:
            drop = torch.feature_dropout if self.by_channel else torch.dropout
            x = drop(x, self.p, self.training)
        elif self.training:
            shape = (*x.shape[:2], *[1] * (x.ndim - 2)) if self.by_channel else x.shape
            logistic = torch.rand(shape, device=x.device).logit(1e-7)
            keep = torch.sigmoid(-(self.logit + logistic) / self.temperature)
            x = x * (keep / torch.sigmoid(-self.logit)).to(x.dtype)
        result: Tensor = self.layer(x)
        return result

    def extra_repr(self) -> str:
        return f"p={self.p:.3g}"


class DropConnect(nn.Module):
    """`layer` with dropout on its weights (Wan and others, 2013). A batch shares one mask.

    Args:
        p: the chance of dropping a weight.
    """

    def __init__(self, layer: nn.Module, p: float = 0.5) -> None:
        super().__init__()
        _weight(layer)
        self.layer = layer
        self.p = checks.rate("p", p)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        weight = F.dropout(_weight(self.layer), self.p, self.training)
        return torch.func.functional_call(self.layer, {"weight": weight}, args, kwargs)

    def extra_repr(self) -> str:
        return f"p={self.p:g}"
