"""A run of layers and dropout that one kernel computes, and what it is expected to cost.

Costs count the multiply-adds of a large dense product that would take as long, for one point in
one sample. They are fixed estimates, not timings, so that a seed gives the same bits every run.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Self

import torch

from flashbald.ops import layers
from flashbald.sampling.site import Masks, Site
from flashbald.sampling.steps import Step

Tensor = torch.Tensor

# The kernel for shared masks works on this many points at once, at most.
BLOCK = 32
# It holds three copies of a block's largest activation for each thread.
MAX_UNITS = 2**18


def products(step: Step) -> int:
    if step.weight is None or step.kind != "convolve":
        return 0
    return step.weight.numel() * step.after[1] * step.after[2]


def torch_cost(steps: list[Step], shared: bool) -> float:
    """Torch moves every intermediate value through memory."""
    traffic = {"mask": 16 if shared else 80, "max_pool": 60}
    return sum(products(s) + traffic.get(s.kind, 16) * math.prod(s.before) for s in steps)


def _kept(steps: list[Step], mask: int) -> float:
    site = steps[mask].site if mask >= 0 else None
    return 1 - site.p if site else 1


class Stack(ABC):
    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps

    def sites(self) -> list[Site]:
        return [step.site for step in self.steps if step.site]

    def run(self, x: Tensor, masks: Masks) -> Tensor:
        """[samples or 1, points, ...] to [samples, points, ...]."""
        return self._run(x.transpose(0, 1), masks).transpose(0, 1)

    @abstractmethod
    def _run(self, x: Tensor, masks: Masks) -> Tensor: ...

    @abstractmethod
    def cost(self, points: int, shared: bool) -> float: ...


class ConvStack(Stack):
    """Any steps, with shared masks."""

    def _run(self, x: Tensor, masks: Masks) -> Tensor:
        points = len(masks.positions)
        steps = [
            replace(s, keep=masks.keep(s.site, (points, *s.site_shape)).contiguous())
            if s.site
            else s
            for s in self.steps
        ]
        return layers.conv_stack(x, steps, len(masks.samples))

    def cost(self, points: int, shared: bool) -> float:
        steps = self.steps
        if (
            not shared
            or max(math.prod(s) for step in steps for s in (step.before, step.after)) > MAX_UNITS
        ):
            return math.inf
        work = sum(
            1.15 * products(s) * _kept(steps, s.input_mask) * _kept(steps, s.output_mask)
            + 4 * math.prod(s.before)
            for s in steps
        )
        return (work + 16 * math.prod(steps[-1].after)) * math.ceil(points / 16) * 16 / points


class LinearStack(Stack):
    """Dropout, Linear and an activation, repeated. It also skips the zeros that ReLU leaves."""

    def __init__(self, steps: list[Step], prologue: list[Step], groups: list[list[Step]]) -> None:
        super().__init__(steps)
        self._prologue = prologue
        self._groups = groups  # each is a linear step, with any mask before and activation after

    @classmethod
    def of(cls, steps: list[Step]) -> Self | None:
        if any(step.before[1:] != (1, 1) for step in steps):
            return None
        rest = list(steps)

        def take(*kinds: str) -> list[Step]:
            return [rest.pop(0)] if rest and rest[0].kind in kinds else []

        prologue, groups = take("activate"), []
        while rest:
            group = take("mask") + (linear := take("convolve")) + take("activate")
            if not linear:
                return None
            groups.append(group)
        return cls(steps, prologue, groups) if groups else None

    def _run(self, x: Tensor, masks: Masks) -> Tensor:
        if self._prologue:
            x = layers.conv_stack(x, self._prologue, x.shape[1])
        stack = []
        for group in self._groups:
            mask, (linear,) = group[0], (s for s in group if s.kind == "convolve")
            assert linear.weight is not None and linear.bias is not None
            key, p = (masks.key(mask.site), mask.site.p) if mask.site else (0, 0.0)
            stack.append(
                layers.Linear(key, p, mask.scale, linear.weight, linear.bias, group[-1].activation)
            )
        return layers.linear_stack(
            x, stack, masks.samples, None if masks.shared else masks.positions
        )

    def cost(self, points: int, shared: bool) -> float:
        uniform = shared and points >= 48  # as in csrc/cpu/masked_linear.cpp
        total, dense = 0.0, 1.0
        for step in self.steps:
            if step.kind == "activate":
                dense = 0.5 if step.activation.curve == "clamp" and step.activation.a == 0 else 1
            elif step.kind == "convolve":
                inputs = step.before[0] * _kept(self.steps, step.input_mask)
                outputs = step.after[0] * (_kept(self.steps, step.output_mask) if uniform else 1)
                total += 1.3 * inputs * dense * max(outputs, 16)
                total += (
                    16 * inputs + 24 * inputs * outputs / min(points, 512)
                    if uniform
                    else 45 * step.before[0]
                )
                dense = 1
        return total
