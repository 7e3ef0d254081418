"""What some steps are expected to cost, on torch's operators and as a fused stack.

Costs count the float32 multiply-adds of a large dense product that would take as long, for one
point in one sample. They are fixed estimates, not timings, so that a seed gives the same bits
every run. Those for a GPU come from data sheets.
"""

import math

import torch

from flashbald.sampling.stack import ConvStack, Stack
from flashbald.sampling.steps import Step

# The CPU kernel for shared masks holds three copies of a block's largest activation.
_MAX_UNITS = 2**18
# Reading a value from a GPU's memory and writing one back.
_GPU_TRAFFIC = 66


def products(step: Step) -> int:
    if step.weight is None or step.kind != "convolve":
        return 0
    return step.weight.numel() * step.after[1] * step.after[2]


def torch_cost(steps: list[Step], shared: bool, device: torch.device) -> float:
    """Torch moves every intermediate value through memory."""
    if device.type == "cpu":
        traffic = {"mask": 16 if shared else 80, "max_pool": 60}
        return sum(products(s) + traffic.get(s.kind, 16) * math.prod(s.before) for s in steps)
    # Its convolutions, unlike its linear layers, use tensor cores by default.
    return sum(
        products(s) / (1 if s.after[1:] == (1, 1) else 4)
        + _GPU_TRAFFIC * math.prod(s.before) * (2 if s.kind == "mask" and not shared else 1)
        for s in steps
    )


def _kept(steps: list[Step], mask: int, channels_only: bool = False) -> float:
    return 1 - steps[mask].rate if mask >= 0 and steps[mask].by_channel >= channels_only else 1


def _convolutions(steps: list[Step], points: int, shared: bool) -> float:
    work = 0.0
    for step in steps:
        kept = _kept(steps, step.input_mask) * _kept(steps, step.output_mask) if shared else 1
        work += 1.15 * products(step) * kept + 4 * math.prod(step.before)
        work += 45 * step.before[0] * (step.kind == "mask" and not shared)
    return (work + 16 * math.prod(steps[-1].after)) * math.ceil(points / 16) * 16 / points


def _linear_layers(steps: list[Step], points: int, shared: bool) -> float:
    uniform = shared and points >= 48  # as in csrc/cpu/masked_linear.cpp
    total, dense = 0.0, 1.0
    for step in steps:
        if step.kind == "activate":
            dense = 0.5 if step.activation.curve == "clamp" and step.activation.a == 0 else 1
        elif step.kind == "convolve":
            inputs = step.before[0] * _kept(steps, step.input_mask)
            outputs = step.after[0] * (_kept(steps, step.output_mask) if uniform else 1)
            packing = 16 * inputs + 24 * inputs * outputs / min(points, 512)
            total += 1.3 * inputs * dense * max(outputs, 16)
            total += packing if uniform else 45 * step.before[0]
            dense = 1
    return total


def _on_a_gpu(stack: Stack, points: int, shared: bool) -> float:
    steps, total = stack.steps, 0.0
    first = next((step for step in steps if step.kind == "mask"), None)
    for step in steps:
        inputs, outputs = (
            _kept(steps, mask, channels_only=True) if shared else 1
            for mask in (step.input_mask, step.output_mask)
        )
        work = products(step) * inputs * max(outputs, 32 / step.after[0])
        if step.input_mask >= 0 and steps[step.input_mask] is first and first.by_channel:
            # As contributions: a multiply-add for each pair of channels, whatever the filter.
            work = min(work, 2 * step.before[0] * math.prod(step.after))
        if isinstance(stack, ConvStack):
            total += 1.8 * work + _GPU_TRAFFIC * math.prod(step.after) * outputs
        elif step.kind == "convolve":
            total += 1.3 * work + _GPU_TRAFFIC * step.after[0] * outputs
    return total * math.ceil(points / 32) * 32 / points


def stack_cost(stack: Stack, points: int, shared: bool, device: torch.device) -> float:
    if isinstance(stack, ConvStack):
        largest = max(math.prod(s) for step in stack.steps for s in (step.before, step.after))
        has_masks = shared or (device.type == "cpu" and stack.can_draw_masks())
        if not has_masks or largest > _MAX_UNITS:
            return math.inf
    if device.type != "cpu":
        return _on_a_gpu(stack, points, shared)
    if isinstance(stack, ConvStack):
        return _convolutions(stack.steps, points, shared)
    return _linear_layers(stack.steps, points, shared)
