"""Moves a selection, such as a transformer's first token, ahead of the row-wise work before it."""

from dataclasses import dataclass
from typing import Any

import torch

from flashbald.sampling.graph import Graph, Node
from flashbald.sampling.site import Masks, Site
from flashbald.sampling.traits import named_arguments

aten = torch.ops.aten


@dataclass(frozen=True)
class Narrowed:
    """Dropout on `x.select(axis, index)`, where x has `shape`."""

    site: Site
    shape: tuple[int, ...]
    axis: int
    index: int

    def run(self, x: torch.Tensor, masks: Masks) -> torch.Tensor:
        keep = masks.keep(self.site, self.shape, x.device)
        return self.site.apply(
            x, keep.select(self.axis, self.index if keep.shape[self.axis] > 1 else 0)
        )


def _is_pointwise(node: Node) -> bool:
    return torch.Tag.pointwise in getattr(node.operator, "tags", ())


def _is_row_wise(node: Node) -> bool:
    """Whether each vector along the last axis of the result needs only the same of its sources."""
    operator = node.operator
    if isinstance(operator, Site):
        return True
    if operator is aten.layer_norm.default:
        return len(node.args[1]) == 1 and node.sources() == [node.args[0]]
    if operator is aten.linear.default:
        return node.sources() == [node.args[0]] and node.args[1].ndim == 2
    return _is_pointwise(node)


def narrow(graph: Graph) -> Graph:
    for node in list(graph.nodes):
        if node.operator is aten.select.int and node.sampled and node.shape:
            source, axis, index = named_arguments(node.operator, node.args, node.kwargs).values()
            # Counted from the end, so that it survives broadcasting.
            axis = axis % len(source.shape) - len(source.shape)
            if axis < -1:
                graph = _push(graph, node, axis, index)
    return graph


def _push(graph: Graph, selection: Node, axis: int, index: int) -> Graph:
    source: Node = selection.args[0]
    assert source.shape is not None
    length = source.shape[axis]
    uses, region = graph.uses(), []
    uses[source] -= 1
    reached = {source}
    # The region is the row-wise nodes whose results go nowhere else.
    for node in reversed(graph.nodes):
        wide = node.shape is not None and len(node.shape) >= -axis and node.shape[axis] == length
        if node in reached and not uses[node] and node.sampled and wide and _is_row_wise(node):
            region.append(node)
            reached.update(node.sources())
            uses.subtract(node.sources())
    if not region:
        return graph

    def without_axis(shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[:axis] + shape[axis + 1 :]

    inside = set(region)
    nodes: list[Node] = []

    def cut(x: Any) -> Any:
        if not isinstance(x, (Node, torch.Tensor)) or x in inside or len(x.shape or ()) < -axis:
            return x
        assert x.shape is not None
        at = index if x.shape[axis] > 1 else 0
        if isinstance(x, torch.Tensor):
            return x.select(axis, at)
        shape = without_axis(x.shape)
        nodes.append(Node(aten.select.int, (x, axis, at), {}, shape, x.dtype, x.device, x.sampled))
        return nodes[-1]

    for node in graph.nodes:
        if node in inside:
            assert node.shape is not None
            count = len(node.args) if _is_pointwise(node) else 1
            node.args = (*map(cut, node.args[:count]), *node.args[count:])
            if isinstance(node.operator, Site):
                node.operator = Narrowed(node.operator, node.shape, axis, index)
            node.shape, node.in_place = without_axis(node.shape), None
        elif node is selection:
            node.operator, node.args, node.kwargs = aten.alias.default, (source,), {}
        nodes.append(node)
    return Graph(graph.inputs, nodes, graph.output)
