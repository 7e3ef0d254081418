"""Runs a recorded pass for many samples. Whatever precedes dropout runs once."""

import math
import operator as builtins
from collections import Counter
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from flashbald.ops.nests import leaves, map_leaves
from flashbald.sampling.graph import Graph, Node, Untraceable
from flashbald.sampling.narrow import Narrowed
from flashbald.sampling.site import Masks, Site
from flashbald.sampling.stack import Stack
from flashbald.sampling.traits import named_arguments, traits

Tensor = torch.Tensor

# Operators that vmap runs as one call, beside the pointwise ones. It would loop over others too,
# but with a warning.
_BATCHED = {
    getattr(torch.ops.aten, name)
    for names in (
        "linear matmul bmm mm addmm conv1d conv2d conv3d layer_norm batch_norm softmax log_softmax",
        "max_pool2d avg_pool2d mean sum amax cat stack masked_fill",
        "reshape flatten unflatten transpose permute select slice squeeze unsqueeze expand",
        "contiguous to detach alias",
    )
    for name in names.split()
}
# On a batch of images, these can take more samples as more images. Under vmap some would copy.
_BY_IMAGE = {
    getattr(torch.ops.aten, name)
    for name in [
        "conv2d",
        "batch_norm",
        "group_norm",
        "max_pool2d",
        "avg_pool2d",
        "adaptive_avg_pool2d",
    ]
}
# These treat all leading axes of their first argument alike. Under vmap they take extra passes.
_BY_ROW = {torch.ops.aten.linear, torch.ops.aten.layer_norm}
_COMMUTATIVE = {torch.ops.aten.add.Tensor, torch.ops.aten.mul.Tensor}


def size(node: Node) -> int:
    """Bytes in one sample's value."""
    return math.prod(node.shape or ()) * node.dtype.itemsize


class Replay:
    """Values that differ between samples have a leading axis of samples."""

    def __init__(self, graph: Graph, budget: int) -> None:
        self.graph = graph
        self._uses = graph.uses()
        self._shared = [node for node in graph.nodes if not node.sampled]
        self._sampled = [node for node in graph.nodes if node.sampled]
        # A residual sum cannot overwrite its skip connection, but it can overwrite the branch.
        for node in self._sampled:
            commutes = node.operator in _COMMUTATIVE and len(node.args) == 2 and not node.kwargs
            if commutes and _aligned(node) and not self._may_overwrite(node):
                node.args = node.args[::-1]
        # Samples run together as long as their values fit the budget.
        self._together = max(1, budget // max([1, *map(size, self._sampled)]))

    def run(self, inputs: list[Tensor], masks: Masks, out: Tensor) -> None:
        """Fills `out`, [samples, *shape of the output]."""
        values: dict[Node, Any] = dict(zip(self.graph.inputs, inputs, strict=True))
        with torch.autocast(out.device.type, enabled=False):  # The casts were recorded.
            self._evaluate(self._shared, values, masks)
            count = len(masks.samples)
            step = math.ceil(count / math.ceil(count / self._together))
            for first in range(0, count, step):
                own = dict(values)
                some = replace(masks, samples=masks.samples[first : first + step])
                self._evaluate(self._sampled, own, some)
                out[first : first + step] = own[self.graph.output]

    def _evaluate(self, nodes: list[Node], values: dict[Node, Any], masks: Masks) -> None:
        used: Counter[Node] = Counter()
        for node in nodes:
            value = self._value(node, values, masks)
            if node.shape is not None:
                if value.shape[node.sampled :] != node.shape:
                    raise Untraceable("the model's operations change with the number of points")
                value = value if value.dtype == node.dtype else value.to(node.dtype)
            values[node] = value
            for source in node.sources():
                used[source] += 1
                if used[source] == self._uses[source]:
                    del values[source]

    def _value(self, node: Node, values: dict[Node, Any], masks: Masks) -> Any:
        operator, count = node.operator, len(masks.samples)
        if isinstance(operator, (Site, Narrowed, Stack)):
            (source,) = node.args
            x = values[source] if isinstance(source, Node) else source
            x = x if isinstance(source, Node) and source.sampled else x[None]
            if isinstance(operator, Site):
                return masks.apply(operator, x, self._may_overwrite(node))
            assert node.shape is not None
            return operator.run(x, masks).reshape(count, *node.shape)
        if operator is builtins.getitem:
            return values[node.args[0]][node.args[1]]

        sampled = [source for source in dict.fromkeys(node.sources()) if source.sampled]
        aligned = _aligned(node)
        if (aligned or not node.sampled or count == 1) and self._may_overwrite(node):
            operator = node.in_place or (aligned and _in_place(operator)) or operator

        def call(*slices: Tensor) -> Any:
            own = dict(zip(sampled, slices, strict=True))

            def fetch(source: Node) -> Any:
                if source.sampled:
                    return own[source]
                x = values[source]
                # Some pointwise operators do not broadcast.
                return x.expand(count, *x.shape) if aligned and sampled else x

            args, kwargs = map_leaves(fetch, (node.args, node.kwargs), Node)
            return operator(*args, **kwargs)

        packet = operator.overloadpacket
        first_only = len(sampled) == 1 and sampled[0] is node.args[0]
        if (
            aligned
            or not sampled
            or (packet in _BY_ROW and first_only and len(node.sources()) == 1)
        ):
            return call(*(values[source] for source in sampled))
        if packet in _BY_IMAGE and first_only and _separate_images(node):
            images: Tensor = call(values[sampled[0]].flatten(0, 1))
            return images.unflatten(0, (count, -1))
        batched = packet in _BATCHED or traits(operator).pointwise
        if count > 1 and batched:
            return torch.vmap(call)(*(values[source] for source in sampled))
        results = [call(*(values[source][i] for source in sampled)) for i in range(count)]
        if node.shape is None:
            return [_stack(parts) for parts in zip(*results, strict=True)]
        return _stack(results)

    def _may_overwrite(self, node: Node) -> bool:
        target = node.args[0] if node.args else None
        if not isinstance(target, Node):
            return False
        return target.fresh and self._uses[target] == 1 and target.sampled == node.sampled


def _aligned(node: Node) -> bool:
    """Whether it works value by value on tensors of its result's shape and type. Those that all
    samples share are then expanded along the axis of samples."""
    return traits(node.operator).pointwise and all(
        isinstance(x, Node) and (x.shape, x.dtype) == (node.shape, node.dtype)
        for x in leaves((node.args, node.kwargs), (Node, Tensor))
    )


@cache
def _in_place(operator: Any) -> Any:
    """Fresh memory costs more than most of these operators."""
    packet = getattr(torch.ops.aten, f"{operator.overloadpacket.__name__}_", None)
    return getattr(packet, operator._overloadname, None) if operator.namespace == "aten" else None


def _separate_images(node: Node) -> bool:
    """Batch statistics would mix the samples."""
    training = named_arguments(node.operator, node.args, node.kwargs).get("training")
    return len(node.shape or ()) == 4 and not training


def _stack(parts: Any) -> Tensor:
    return torch.stack(parts) if len(parts) > 1 else parts[0][None]
