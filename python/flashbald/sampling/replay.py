"""Runs a recorded pass for many samples. Whatever precedes dropout runs once."""

import math
import operator as builtins
from collections import Counter
from dataclasses import replace
from typing import Any

import torch

from flashbald.sampling.graph import Graph, Node, Untraceable, map_leaves
from flashbald.sampling.narrow import Narrowed
from flashbald.sampling.site import Masks, Site
from flashbald.sampling.stack import Stack

Tensor = torch.Tensor

# Operators that vmap runs as one call, beside the pointwise ones. It would loop over others too,
# but with a warning.
_BATCHED = {
    getattr(torch.ops.aten, name)
    for names in (
        "linear matmul bmm mm addmm conv1d conv2d conv3d layer_norm batch_norm softmax log_softmax",
        "max_pool2d avg_pool2d adaptive_avg_pool2d mean sum amax cat stack masked_fill",
        "reshape flatten unflatten transpose permute select slice squeeze unsqueeze expand",
        "contiguous to detach alias",
    )
    for name in names.split()
}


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
                return masks.apply(operator, x)
            assert node.shape is not None
            return operator.run(x, masks).reshape(count, *node.shape)
        if operator is builtins.getitem:
            return values[node.args[0]][node.args[1]]

        sampled = [source for source in dict.fromkeys(node.sources()) if source.sampled]
        if node.in_place and (not node.sampled or count == 1) and self._may_overwrite(node):
            operator = node.in_place

        def call(*slices: Tensor) -> Any:
            own = dict(zip(sampled, slices, strict=True))

            def fetch(x: Any) -> Any:
                return (own if x.sampled else values)[x] if isinstance(x, Node) else x

            return operator(*map_leaves(fetch, node.args), **map_leaves(fetch, node.kwargs))

        if not sampled:
            return call()
        packet = operator.overloadpacket
        batched = packet in _BATCHED or torch.Tag.pointwise in operator.tags
        if count > 1 and batched:
            return torch.vmap(call)(*(values[source] for source in sampled))
        results = [call(*(values[source][i] for source in sampled)) for i in range(count)]
        if node.shape is None:
            return [_stack(parts) for parts in zip(*results, strict=True)]
        return _stack(results)

    def _may_overwrite(self, node: Node) -> bool:
        target = node.args[0]
        if not isinstance(target, Node):
            return False
        return target.fresh and self._uses[target] == 1 and target.sampled == node.sampled


def _stack(parts: Any) -> Tensor:
    return torch.stack(parts) if len(parts) > 1 else parts[0][None]
