"""Models that give k samples for each input, and dropout that keeps its k masks in evaluation."""

from contextvars import ContextVar
from typing import Self

import torch
import torch.nn.functional as F
from torch import nn

from flashbald import checks

Tensor = torch.Tensor
_samples: ContextVar[int | None] = ContextVar("samples", default=None)


class _Running:
    def __get__(self, *_: object) -> int | None:
        return _samples.get()


class BayesianModule(nn.Module):
    """Subclasses define `mc_forward_impl`, in which `k` is that of the running call."""

    k = _Running()

    def forward(self, input_B: Tensor, k: int | None = None) -> Tensor:
        """`[B, k, ...]`. Without k it is an ordinary model, which `sample` and `acquire` take."""
        if k is None:
            return self.mc_forward_impl(input_B)
        token = _samples.set(checks.count("k", k))
        try:
            return self.unflatten_tensor(self.mc_forward_impl(self.mc_tensor(input_B, k)), k)
        finally:
            _samples.reset(token)

    def mc_forward_impl(self, mc_input_BK: Tensor) -> Tensor:
        return mc_input_BK

    @staticmethod
    def unflatten_tensor(input: Tensor, k: int) -> Tensor:
        return torch.unflatten(input, 0, (len(input) // k, k))

    @staticmethod
    def flatten_tensor(mc_input: Tensor) -> Tensor:
        return mc_input.flatten(0, 1)

    @staticmethod
    def mc_tensor(input: Tensor, k: int) -> Tensor:
        return input.repeat_interleave(k, 0)


class ConsistentMCDropout(nn.Module):
    """Its masks last until `reset_mask()` or `eval()` is called, or k changes."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = checks.rate("p", p)
        self.mask: Tensor | None = None  # [1, k, ...], true where a unit is dropped

    def extra_repr(self) -> str:
        return f"p={self.p}"

    def reset_mask(self) -> None:
        self.mask = None

    def train(self, mode: bool = True) -> Self:
        self.reset_mask()
        return super().train(mode)

    def _drop(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training)

    def _units(self, input: Tensor) -> tuple[int, ...]:
        return input.shape[1:]

    def forward(self, input: Tensor) -> Tensor:
        if self.training or self.p == 0 or (k := _samples.get()) is None:
            return self._drop(input)
        if self.mask is None or self.mask.shape[1] != k:
            self.mask = torch.rand(1, k, *self._units(input), device=input.device) < self.p
        scales = (~self.mask).to(input) * (1 / (1 - self.p) if self.p < 1 else 0)
        return (BayesianModule.unflatten_tensor(input, k) * scales).flatten(0, 1)


class ConsistentMCDropout2d(ConsistentMCDropout):
    """The same, for whole channels."""

    def _drop(self, input: Tensor) -> Tensor:
        return torch.feature_dropout(input, self.p, self.training)

    def _units(self, input: Tensor) -> tuple[int, ...]:
        return input.shape[1], *[1] * (input.ndim - 2)
