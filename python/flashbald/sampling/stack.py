"""A run of layers and dropout that one operator computes."""

from abc import ABC, abstractmethod
from typing import Self

import torch

from flashbald.ops import layers
from flashbald.sampling.site import Masks, Site
from flashbald.sampling.steps import Step

Tensor = torch.Tensor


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


class ConvStack(Stack):
    """Any steps."""

    channels_last = False  # the layout of its result

    def can_draw_masks(self) -> bool:
        """Whether each mask is a vector of channels, which the CPU kernel can draw by point."""
        return all(
            s.by_channel and (s.site.by_channel or len(s.site_shape) == 1)
            for s in self.steps
            if s.site
        )

    def _run(self, x: Tensor, masks: Masks) -> Tensor:
        if not masks.shared:
            unskipped = [s.but(input_mask=-1, output_mask=-1) for s in self.steps]
            steps = [s.but(key=masks.key(s.site)) if s.site else s for s in unskipped]
            return layers.conv_stack(x, steps, masks.samples, masks.positions, self.channels_last)
        points = len(masks.positions)
        steps = [
            s.but(keep=masks.keep(s.site, (points, *s.site_shape), x.device).contiguous())
            if s.site
            else s
            for s in self.steps
        ]
        return layers.conv_stack(x, steps, masks.samples, None, self.channels_last)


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

        # It runs as a stack of its own, which has no mask for it to refer to.
        prologue, groups = [step.but(output_mask=-1) for step in take("activate")], []
        while rest:
            group = take("mask") + (linear := take("convolve")) + take("activate")
            if not linear:
                return None
            groups.append(group)
        return cls(steps, prologue, groups) if groups else None

    def _run(self, x: Tensor, masks: Masks) -> Tensor:
        if self._prologue:
            x = layers.conv_stack(x, self._prologue, range(x.shape[1]))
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
