"""Stacks of layers with dropout, each run as one operator.

Tensors are float32, but on a GPU one linear layer may have half-precision inputs and weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch

from flashbald import _C
from flashbald.ops.kernels import address, call
from flashbald.ops.random import native_dropout
from flashbald.ops.tensors import DTYPES

_CURVES = dict(_C.Curve.__members__)
_KINDS = dict(_C.StepKind.__members__)


class Activation(NamedTuple):
    """curve(scale * x); see csrc/common/activation.h."""

    curve: str = "identity"
    scale: float = 1.0
    a: float = 0.0
    b: float = 0.0

    def native(self) -> Any:
        return _CURVES[self.curve], self.scale, self.a, self.b


class Linear(NamedTuple):
    """activation((x * mask * scale) @ weight.T + bias), with the mask of `key` and `p`."""

    key: int
    p: float
    scale: float
    weight: torch.Tensor  # contiguous
    bias: torch.Tensor | None  # contiguous
    activation: Activation = Activation()


class Slide(NamedTuple):
    """How a filter moves along one axis."""

    size: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1


type Shape = tuple[int, int, int]  # channels, height, width


@dataclass
class Step:
    """One step of `conv_stack`; csrc/common/args.h describes the fields. Tensors are contiguous."""

    kind: str
    before: Shape
    after: Shape
    slides: tuple[Slide, Slide] = (Slide(), Slide())
    weight: torch.Tensor | None = None
    bias: torch.Tensor | None = None
    activation: Activation = Activation()  # noqa: RUF009
    keep: torch.Tensor | None = None
    key: int = 0
    by_channel: bool = False
    rate: float = 0.0
    scale: float = 1.0
    input_mask: int = -1
    output_mask: int = -1

    def but(self, **changes: Any) -> Self:
        """As `dataclasses.replace`, without its slow walk over the fields."""
        return type(self)(**vars(self) | changes)

    def native(self, device: torch.device) -> Any:
        weight, bias, keep = (address(x, device) for x in (self.weight, self.bias, self.keep))
        return (
            *(_KINDS[self.kind], self.before, self.after, *self.slides),
            *(weight, bias, self.activation.native()),
            *(keep, native_dropout(self.key, self.rate), self.by_channel, self.rate, self.scale),
            *(self.input_mask, self.output_mask),
        )


def _rows(x: torch.Tensor) -> tuple[torch.Tensor, tuple[int, int]]:
    """[N, T or 1, K] or [N, K] with contiguous rows, and its strides over points and samples."""
    x = x.flatten(2) if x.ndim > 3 else x
    x = x if x.stride()[-1] == 1 else x.contiguous()
    strides = x.stride()
    return x, (strides[0], strides[1] if x.ndim == 3 and x.shape[1] > 1 else 0)


def linear_stack(
    x: torch.Tensor, layers: Sequence[Linear], samples: range, positions: torch.Tensor | None
) -> torch.Tensor:
    """[N, T or 1, inputs] or [N, inputs] to [N, T, outputs]. Without `positions`, points share
    their masks."""
    x, strides = _rows(x)
    positions = None if positions is None else positions.to(x.device).contiguous()
    shape, device = (x.shape[0], len(samples)), x.device
    out = x.new_empty(*shape, layers[-1].weight.shape[0])
    native = [
        (
            native_dropout(key, p),
            scale,
            address(weight, device),
            address(bias, device),
            weight.shape[1],
            weight.shape[0],
            f.native(),
        )
        for key, p, scale, weight, bias, f in layers
    ]
    given = DTYPES[x.dtype], x, strides, shape, samples.start, positions, native
    call("masked_linear", device, *given, out)
    return out


def conv_stack(
    x: torch.Tensor,
    steps: Sequence[Step],
    samples: range,
    positions: torch.Tensor | None = None,
    channels_last: bool = False,
) -> torch.Tensor:
    """[N, T or 1, ...] to [N, T, *steps[-1].after]. Without `positions`, points share their masks.

    In memory, the result has samples first, and channels last if asked.
    """
    given_last = x.shape[2:] == steps[0].before and x.stride(2) == 1
    x, strides = _rows(x.movedim(2, -1) if given_last else x)
    positions = None if positions is None else positions.contiguous()
    channels, *area = steps[-1].after
    out = x.new_empty(
        len(samples), len(x), *([*area, channels] if channels_last else steps[-1].after)
    )
    native = [step.native(x.device) for step in steps]
    given = x, strides, (len(x), len(samples)), samples.start, positions, native
    call("masked_conv", x.device, *given, out, given_last, channels_last)
    return (out.movedim(-1, 2) if channels_last else out).transpose(0, 1)
