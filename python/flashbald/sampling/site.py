"""One place where dropout is applied, and how its mask lines up with a tensor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch

from flashbald import ops, seeds
from flashbald.ops.random import keep_scale

Tensor = torch.Tensor
type MaskSource = Callable[[int, float, range, Tensor | None, Sequence[int], torch.device], Tensor]

# What alpha dropout sets a dropped unit to: the value at which SELU saturates.
_SELU_FLOOR = -1.7580993408473766


class Layout(NamedTuple):
    """Where the points are in a tensor. A merged axis is (outer, points, inner), flattened."""

    axis: int | None = 0
    merged: bool = False
    inner: int | None = None  # None if the points are outermost


@dataclass(frozen=True)
class Site:
    """A dropout call: `name` is its module's path, then `#k` for the later calls in that module.

    `kind` is "element", "channel", "alpha" or "channel alpha", and `p` the chance of dropping.
    """

    name: str
    kind: str
    p: float
    layout: Layout = field(default=Layout(), repr=False, compare=False)

    @property
    def by_channel(self) -> bool:
        return self.kind.startswith("channel")

    def of_member(self, index: int) -> "Site":
        """As an ensemble reports it."""
        return replace(self, name=f"{index}:{self.name}")

    def apply(self, x: Tensor, keep: Tensor, overwrite: bool = False) -> Tensor:
        # A product is slow if one factor has channels last and the other has not.
        axis = -3 if x.ndim == 5 and x.stride(-3) == 1 else -1
        keep = keep.view(torch.uint8).movedim(axis, -1)
        keep = keep.to(x.dtype, copy=True, memory_format=torch.contiguous_format).movedim(-1, axis)
        if "alpha" not in self.kind or self.p == 1:
            return torch.mul(x, keep.mul_(keep_scale(self.p)), out=x if overwrite else None)
        # The affine map that restores the mean and variance of a self-normalised input.
        scale: float = ((1 - self.p) * (1 + self.p * _SELU_FLOOR**2)) ** -0.5
        return (x * keep + (1 - keep - self.p) * _SELU_FLOOR) * scale


@dataclass(frozen=True)
class Masks:
    """The masks of some samples, for the points of one chunk."""

    seed: int
    shared: bool
    samples: range
    positions: Tensor
    source: MaskSource = ops.keep_mask

    def key(self, site: Site) -> int:
        return seeds.key(self.seed, f"site/{site.name}")

    def keep(self, site: Site, shape: Sequence[int], device: torch.device) -> Tensor:
        """Booleans that broadcast to [samples, *shape]."""
        units = list(shape[:2] if site.by_channel else shape)
        tail = [1] * (len(shape) - len(units))
        count, points, axis = len(self.samples), len(self.positions), site.layout.axis
        if axis is None or axis >= len(units):
            keep = self.source(self.key(site), site.p, self.samples, None, units, device)
            return keep.view(count, *units, *tail)

        before, after = units[:axis], units[axis + 1 :]
        # An axis may hold just some of the points, where the model routes them.
        factor = 0 if units[axis] % points else units[axis] // points
        positions = self.positions if factor and not self.shared else None
        split = []
        if factor and site.layout.merged:
            inner = math.gcd(factor, site.layout.inner or factor)
            split = [factor // inner, inner]
        elif factor > 1:
            split = [1, factor]
        drawn = before + split + after
        keep = self.source(self.key(site), site.p, self.samples, positions, drawn, device)
        if not split:
            keep = keep.movedim(1, 1 + axis)
            return keep.reshape(*keep.shape, *tail)
        keep = keep.expand(-1, points, *keep.shape[2:]).movedim(1, 2 + axis)
        return keep.reshape(count, *units, *tail)

    def apply(self, site: Site, x: Tensor, overwrite: bool = False) -> Tensor:
        """Dropout on [samples or 1, ...]."""
        return site.apply(x, self.keep(site, x.shape[1:], x.device), overwrite)


def find_layout(two: Tensor, shape_of_three: Sequence[int]) -> Layout:
    """From a tensor computed for two copies of one point, and its shape for three points."""
    if two.ndim != len(shape_of_three) or two.numel() == 0:
        return Layout()
    changed = [i for i, size in enumerate(two.shape) if size != shape_of_three[i]]
    if not changed:
        return Layout(None)
    axis = changed[0]
    factor = two.shape[axis] // 2
    if factor > 1 and two.shape[axis] % 2 == 0:
        rows = two.movedim(axis, 0).float().nan_to_num(0, 0, 0)
        for inner in (n for n in range(factor, 0, -1) if factor % n == 0):
            first, second = rows.reshape(factor // inner, 2, -1).unbind(1)
            if (first - second).norm() <= 0.01 * first.std() * first.numel() ** 0.5:
                return Layout(axis, True, None if inner == factor else inner)
    return Layout(axis, factor > 1)
