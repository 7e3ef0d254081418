"""Translates recorded operations into the steps of a fused stack, and puts those in order."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from flashbald.ops import layers
from flashbald.ops.layers import Activation, Shape, Slide
from flashbald.ops.random import keep_scale
from flashbald.sampling.graph import Node
from flashbald.sampling.site import Site
from flashbald.sampling.traits import named_arguments

_POOLS = ("max_pool", "average_pool")
_RISING = ("clamp", "leaky", "elu", "sigmoid", "tanh")


@dataclass
class Step(layers.Step):
    site: Site | None = None
    site_shape: tuple[int, ...] = ()  # of one point, as the model had it


def shape_of(dims: tuple[int, ...]) -> Shape:
    """One point's [units], [channels, length] or [channels, height, width], as the last."""
    return dims[0], dims[1] if len(dims) == 3 else 1, dims[-1] if len(dims) > 1 else 1


def _activation(name: str, a: dict[str, Any]) -> Activation | None:
    match name:
        case "relu":
            return Activation("clamp", a=0, b=math.inf)
        case "relu6":
            return Activation("clamp", a=0, b=6)
        case "hardtanh":
            return Activation("clamp", a=a["min_val"], b=a["max_val"])
        case "leaky_relu" if a["negative_slope"] >= 0:
            return Activation("leaky", a=a["negative_slope"])
        case "elu" if a["alpha"] >= 0 and a["scale"] == a["input_scale"] == 1:
            return Activation("elu", a=a["alpha"])
        case "gelu":
            return Activation("gelu" if a["approximate"] == "none" else "gelu_tanh")
        case "sigmoid" | "tanh" | "silu":
            return Activation(name)
    return None


def _slides(axes: int, size: Any, stride: Any, padding: Any, dilation: Any) -> tuple[Slide, Slide]:
    def each(value: Any) -> list[int]:
        return [value] * axes if isinstance(value, int) else list(value) * (axes // len(value))

    size, dilation = each(size), each(dilation)
    if isinstance(padding, str):
        padding = [
            d * (k - 1) // 2 * (padding == "same") for k, d in zip(size, dilation, strict=True)
        ]
    slides = list(map(Slide, size, each(stride or size), each(padding), dilation))
    return slides[0] if axes == 2 else Slide(), slides[-1]


def _weighted(kind: str, before: Shape, after: Shape, weight: Any, bias: Any, **more: Any) -> Step:
    bias = weight.new_zeros(after[0]) if bias is None else bias.expand(after[0])
    return Step(kind, before, after, weight=weight.contiguous(), bias=bias.contiguous(), **more)


def translate(node: Node, given: tuple[int, ...], before: Shape) -> list[Step] | None:
    """The steps for a node whose first argument has shape `given` and is held as `before`."""
    if node.shape is None or node.dtype != torch.float32 or len(node.sources()) > 1:
        return None
    if not 2 <= len(given) <= 4 or node.shape[:1] != given[:1] or 0 in node.shape + given:
        return None
    if isinstance(site := node.operator, Site):
        if "alpha" in site.kind or site.layout.axis != 0 or site.layout.merged:
            return None
        by_channel = before[1:] == (1, 1) or (site.by_channel and len(given) > 2)
        scale = keep_scale(site.p)
        return [
            Step(
                "mask",
                before,
                before,
                by_channel=by_channel,
                rate=site.p,
                scale=scale,
                site=site,
                site_shape=given[1:],
            )
        ]
    if not hasattr(node.operator, "overloadpacket") or len(node.shape) < 2:
        return None
    name = node.operator.overloadpacket.__name__
    a = named_arguments(node.operator, node.args, node.kwargs)
    axes, after = len(given) - 2, shape_of(node.shape[1:])
    # Operators for two spatial axes also take a single point with three axes.
    spatial = axes > 0 and name.endswith(f"{axes}d")
    if activation := _activation(name, a):
        return [Step("activate", before, before, activation=activation)]
    match name[:-2] if spatial else name:
        case "flatten" | "reshape" | "squeeze" | "contiguous" | "clone" | "detach" | "alias":
            return [] if len(node.shape) == 2 or node.shape == given else None
        case "linear" if axes == 0 and a["weight"].ndim == 2:
            slides = Slide(before[1]), Slide(before[2])
            return [_weighted("convolve", before, after, a["weight"], a["bias"], slides=slides)]
        case "conv" if a["groups"] == 1:
            slides = _slides(axes, a["weight"].shape[2:], a["stride"], a["padding"], a["dilation"])
            return [_weighted("convolve", before, after, a["weight"], a["bias"], slides=slides)]
        case "batch_norm" if not a["training"] and given[1] == before[0]:
            scale = (a["running_var"] + a["eps"]).rsqrt() * (
                1 if a["weight"] is None else a["weight"]
            )
            shift = (0 if a["bias"] is None else a["bias"]) - a["running_mean"] * scale
            return [_weighted("affine", before, before, scale, shift)]
        case "max_pool" if not a["ceil_mode"]:
            slides = _slides(axes, a["kernel_size"], a["stride"], a["padding"], a["dilation"])
            return [Step("max_pool", before, after, slides)]
        case "avg_pool" if not a["ceil_mode"] and not a.get("divisor_override"):
            slides = _slides(axes, a["kernel_size"], a["stride"], a["padding"], 1)
            if a["count_include_pad"] or not any(slide.padding for slide in slides):
                return [Step("average_pool", before, after, slides)]
        case "adaptive_avg_pool" if before[1] % after[1] == before[2] % after[2] == 0:
            size = before[1] // after[1], before[2] // after[2]
            return [Step("average_pool", before, after, _slides(2, size, size, 0, 1))]
    return None


def _keeps_zero(f: Activation) -> bool:
    return f.a <= 0 <= f.b if f.curve == "clamp" else f.curve != "sigmoid"


def _rewrite(first: Step, second: Step) -> list[Step] | None:
    """The same function with less work, or with a mask nearer to the layer that it feeds."""
    if first.kind == "convolve" and second.kind == "affine":
        assert first.weight is not None and first.bias is not None and second.weight is not None
        weight = first.weight * second.weight.view(-1, *[1] * (first.weight.ndim - 1))
        return [first.but(weight=weight, bias=first.bias * second.weight + second.bias)]  # type: ignore[operator]
    if first.kind == "mask" and second.kind == "activate" and _keeps_zero(f := second.activation):
        # f(mask * scale * x) = mask * f(scale * x)
        scaled = second.but(activation=f._replace(scale=f.scale * first.scale))
        return [scaled, first.but(scale=1.0)]
    rises = first.kind == "activate" and first.activation.curve in _RISING
    if (first.by_channel and second.kind in _POOLS) or (rises and second.kind == "max_pool"):
        return [second, first.but(before=second.after, after=second.after)]
    return None


def _output_mask(later: list[Step]) -> int | None:
    """The mask that decides which outputs of a layer matter, counted among the steps after it."""
    pooled = False
    for i, step in enumerate(later):
        if step.kind == "mask":
            return i if step.by_channel or not pooled else None
        if step.kind == "convolve":
            break
        pooled |= step.kind in _POOLS
    return None


def arrange(steps: list[Step]) -> list[Step]:
    """Reorders steps, and tells each one which masks let it skip inputs and outputs."""
    steps, i = list(steps), 0
    while i + 1 < len(steps):
        if (better := _rewrite(steps[i], steps[i + 1])) is None:
            i += 1
        else:
            steps[i : i + 2], i = better, max(i - 1, 0)
    for i, step in enumerate(steps):
        if step.kind != "mask":
            after = _output_mask(steps[i + 1 :])
            masked = i and steps[i - 1].kind == "mask" and step.kind in ("convolve", *_POOLS)
            steps[i] = step.but(
                input_mask=i - 1 if masked else -1,
                output_mask=-1 if after is None else i + 1 + after,
            )
    return steps
