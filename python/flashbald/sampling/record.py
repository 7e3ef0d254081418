"""Records what a real forward pass does to the values that dropout or the inputs can reach.

Writes in place are recorded as new values, so a replay never changes what samples share.
"""

import operator as builtins
import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from flashbald.ops.nests import leaves, map_leaves
from flashbald.sampling.graph import Graph, Node, Untraceable
from flashbald.sampling.intercept import Handler
from flashbald.sampling.site import Site
from flashbald.sampling.traits import has_ragged_output, is_dense, traits, written

Tensor = torch.Tensor
aten = torch.ops.aten

_SPARSE = "the model uses sparse or nested tensors"
_RESPELLED = {
    aten.view.default: aten.reshape.default,
    aten.view_as.default: aten.reshape_as.default,
}


@cache
def _functional(operator: Any) -> Any:
    """The variant of an in-place operator that returns a new tensor, if there is one."""
    name = operator.overloadpacket.__name__
    packet = getattr(aten, name[:-1], None) if name.endswith("_") else None
    if packet is None or operator.namespace != "aten":
        return None

    def signature(variant: Any) -> list[tuple[str, str]]:
        return [(a.name, str(a.type)) for a in variant._schema.arguments]

    variants = (getattr(packet, overload) for overload in packet.overloads())
    return next((v for v in variants if signature(v) == signature(operator)), None)


class Recorder(Handler):
    """Records on top of another handler. A fault ends the recording, but not the pass."""

    def __init__(self, inner: Handler, inputs: Sequence[Tensor] = ()) -> None:
        self._inner = inner
        self._nodes: list[Node] = []
        self._fault: str | None = None
        # By id: each followed tensor, its node, and the writes that its memory had then had.
        self._bound: dict[int, tuple[weakref.ref[Tensor], Node, int]] = {}
        self._writes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._constants: dict[int, list[Tensor]] = {}  # by the id of their memory
        self._inputs = [self._bind(x, Node(None)) for x in inputs]

    def graph(self, output: Tensor) -> Graph:
        node = None if self._fault else self._lookup(output)
        if self._fault:
            raise Untraceable(self._fault)
        if not isinstance(node, Node):
            node = self._bind(output, Node(aten.alias.default, (node,)))
            self._nodes.append(node)
        return Graph(self._inputs, self._nodes, node).pruned()

    def operate(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._fault:
            return self._inner.operate(operator, args, kwargs)
        known = traits(operator)
        if known.random:
            self._fault = f"the model draws random numbers of its own ({operator})"
        tensors = leaves((args, kwargs), Tensor)
        followed = False
        for x in tensors:
            if not is_dense(x):
                self._fault = _SPARSE
                return self._inner.operate(operator, args, kwargs)
            followed = followed or x.untyped_storage() in self._writes
        node = self._node(_RESPELLED.get(operator, operator), args, kwargs) if followed else None
        if node and known.mutates:
            node.operator, node.in_place = _functional(operator), operator
            if node.operator is None:
                self._fault = f"{operator} writes to its arguments"
        elif node and (has_ragged_output(operator, args) or operator is aten.as_strided.default):
            self._fault = f"the shape of {operator} depends on values that vary"
        for target in written(operator, args, kwargs) if known.mutates else ():
            self._detach_constants(target)
        result = self._inner.operate(operator, args, kwargs)
        if node and not self._fault:
            self._finish(node, result, tensors, args[0] if known.mutates else None)
        return result

    def drop(self, site: Site, x: Tensor, in_place: bool) -> Tensor:
        if self._fault:
            return self._inner.drop(site, x, in_place)
        node = self._node(site, (x,), {})
        node.sampled = True
        if in_place:
            self._detach_constants(x)
        result = self._inner.drop(site, x, in_place)
        self._finish(node, result, [x], x if in_place else None)
        return result

    def export(self, x: Tensor) -> None:
        self._inner.export(x)
        if is_dense(x) and x.untyped_storage() in self._writes:
            self._fault = self._fault or "the model takes values that vary out of torch"

    def _node(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
        node = Node(operator, *map_leaves(self._lookup, (args, kwargs), Tensor))
        node.sampled = any(source.sampled for source in node.sources())
        return node

    def _lookup(self, x: Tensor) -> Any:
        storage = x.untyped_storage()
        if storage not in self._writes:
            constant = aten.alias.default(x)  # Ours to point elsewhere if the model overwrites x.
            self._constants.setdefault(id(storage), []).append(constant)
            return constant
        tensor, node, writes = self._bound.get(id(x), (None, None, None))
        if tensor is None or tensor() is not x or writes != self._writes[storage]:
            self._fault = "the model writes to a tensor through a view of it"
        return node

    def _detach_constants(self, target: Tensor) -> None:
        for constant in self._constants.pop(id(target.untyped_storage()), ()):
            aten.set_(constant, constant.clone())

    def _finish(
        self, node: Node, result: Any, sources: list[Tensor], target: Tensor | None
    ) -> None:
        if result is None:  # an assertion
            return
        parts = result if isinstance(result, (tuple, list)) else [result]
        if not all(isinstance(part, Tensor) for part in parts):
            self._fault = f"the model's control flow depends on values that vary ({node.operator})"
            return
        if not all(map(is_dense, parts)):
            self._fault = _SPARSE
            return
        if target is not None:
            storage = target.untyped_storage()
            self._writes[storage] = self._writes.get(storage, 0) + 1
        self._nodes.append(node)
        if isinstance(result, Tensor):
            shares = result.untyped_storage() in [x.untyped_storage() for x in sources]
            may_alias = getattr(node.operator, "is_view", False)
            node.fresh = not may_alias and (target is not None or not shares)
            self._bind(result if target is None else target, node)
            return
        for i, part in enumerate(parts):
            self._nodes.append(
                self._bind(part, Node(builtins.getitem, (node, i), sampled=node.sampled))
            )

    def _bind(self, x: Tensor, node: Node) -> Node:
        node.shape, node.dtype, node.device = tuple(x.shape), x.dtype, x.device
        self._bound[id(x)] = weakref.ref(x), node, self._writes.setdefault(x.untyped_storage(), 0)
        return node
