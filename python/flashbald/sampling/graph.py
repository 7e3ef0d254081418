"""A recorded forward pass."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from flashbald.ops.nests import leaves, map_leaves
from flashbald.ops.tensors import CPU
from flashbald.sampling.site import Site

aten = torch.ops.aten
_RESHAPES = {aten.reshape, aten.expand, aten.unflatten}


class Untraceable(Exception):
    """The pass does something that a recording cannot repeat. The message says what."""


@dataclass(eq=False)
class Node:
    """`operator(*args, **kwargs)`; the arguments hold nodes and constants.

    The operator is one of torch's, `getitem`, a `Site`, a fused stack, or None for an input.
    """

    operator: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    shape: tuple[Any, ...] | None = None  # None for a tuple of tensors
    dtype: torch.dtype = torch.float32
    device: torch.device = CPU
    sampled: bool = False  # whether it differs between samples
    fresh: bool = False  # whether it has memory of its own
    in_place: Any = None  # the variant that the model used, if that wrote to args[0]

    def sources(self) -> list["Node"]:
        return leaves((self.args, self.kwargs), Node)


@dataclass(frozen=True)
class PerPoint:
    """A size that is `factor` times the number of points."""

    factor: int


@dataclass
class Graph:
    inputs: list[Node]
    nodes: list[Node]  # in running order, without the inputs
    output: Node

    def pruned(self) -> "Graph":
        """Without what the output does not need."""
        needed = {self.output}
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(node.sources())
        return Graph(self.inputs, [node for node in self.nodes if node in needed], self.output)

    def uses(self) -> Counter[Node]:
        return Counter([self.output, *(s for node in self.nodes for s in node.sources())])

    def sites(self) -> list[Site]:
        return [node.operator for node in self.nodes if isinstance(node.operator, Site)]

    def sized(self, points: int, site: Callable[[Site], Site]) -> "Graph":
        """A copy for this many points, with each site replaced by `site(it)`."""
        copies: dict[Node, Node] = {}

        def fix(value: Any) -> Any:
            return copies[value] if type(value) is Node else value.factor * points

        for node in self.inputs + self.nodes:
            copy = copies[node] = Node(**vars(node))
            copy.args, copy.kwargs, copy.shape = map_leaves(
                fix, (node.args, node.kwargs, node.shape), (Node, PerPoint)
            )
            if isinstance(node.operator, Site):
                copy.operator = site(node.operator)
        inputs, nodes = map_leaves(fix, (self.inputs, self.nodes), Node)
        return Graph(inputs, nodes, copies[self.output])


def generalise(two: Graph, three: Graph) -> Graph | None:
    """Turns a recording for two points into one for any number, if that for three agrees."""
    if (len(two.inputs), len(two.nodes)) != (len(three.inputs), len(three.nodes)):
        return None
    twin = dict(zip(two.inputs + two.nodes, three.inputs + three.nodes, strict=True))

    def merge(a: Any, b: Any, sizes: bool) -> Any:
        others = leaves(b, object)
        if len(others) != len(leaves(a, object)):
            raise Untraceable
        other = iter(others)

        def one(x: Any) -> Any:
            y = next(other)
            if isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor):
                same = x.dtype == y.dtype and (x.is_set_to(y) or torch.equal(x, y))
            else:
                same = twin[x] is y if isinstance(x, Node) else type(x) is type(y) and x == y
            if same:
                return x
            if sizes and isinstance(x, int) and 3 * x == 2 * y:
                return PerPoint(x // 2)
            raise Untraceable

        return map_leaves(one, a, object)

    try:
        for node, other in twin.items():
            if node.operator is not other.operator:
                merge(node.operator, other.operator, False)
            sizes = getattr(node.operator, "overloadpacket", None) in _RESHAPES
            node.args, node.kwargs = merge(
                (node.args, node.kwargs), (other.args, other.kwargs), sizes
            )
            node.shape = merge(node.shape, other.shape, True)
    except Untraceable:
        return None
    return two if twin[two.output] is three.output else None
