"""Replaces chains of recorded operations by fused stacks, where that is expected to be faster."""

import math
from operator import itemgetter
from typing import Any, NamedTuple

import torch

from flashbald import ops
from flashbald.ops.layers import Shape
from flashbald.sampling.costs import products, stack_cost, torch_cost
from flashbald.sampling.graph import Graph, Node
from flashbald.sampling.narrow import Narrowed
from flashbald.sampling.site import Site
from flashbald.sampling.stack import ConvStack, LinearStack, Stack
from flashbald.sampling.steps import Step, arrange, shape_of, translate


class _Link(NamedTuple):
    node: Node
    steps: list[Step]


def _link(node: Node, held: Shape | None) -> _Link | None:
    source: Any = node.args[0] if node.args else None
    if not isinstance(source, (Node, torch.Tensor)) or source.shape is None:
        return None
    if source.dtype != torch.float32 or not ops.has_kernels(node.device) or len(source.shape) < 2:
        return None
    if any(other is not source for other in node.sources()):
        return None
    steps = translate(node, tuple(source.shape), held or shape_of(tuple(source.shape[1:])))
    return None if steps is None or not (steps or held) else _Link(node, steps)


def _steps(chain: list[_Link]) -> list[Step]:
    return [step for link in chain for step in link.steps]


def _chain(start: Node, follower: dict[Node, Node], points: int) -> list[_Link]:
    """The operations from `start` that each feed only the next."""
    chain: list[_Link] = []
    node: Node | None = start
    held = None
    while node and node.shape and node.shape[0] == points and (link := _link(node, held)):
        chain.append(link)
        held = link.steps[-1].after if link.steps else held
        node = follower.get(node)
    return chain


def _best(chain: list[_Link], points: int, shared: bool) -> tuple[list[_Link], Stack] | None:
    """The part of a chain that gains most from fusing, as a stack."""
    layers = [i for i, link in enumerate(chain) if any(map(products, link.steps))]
    if not layers or not any(isinstance(link.node.operator, Site) for link in chain):
        return None
    end = layers[-1] + 1
    while end < len(chain) and not isinstance(chain[end].node.operator, Site):
        end += 1
    steps = arrange(_steps(chain))
    options: list[tuple[list[_Link], Stack]] = [(chain, ConvStack(steps))]
    if linear := LinearStack.of(steps if end == len(chain) else arrange(_steps(chain[:end]))):
        options.append((chain[:end], linear))

    def saving(option: tuple[list[_Link], Stack]) -> float:
        (links, stack), device = option, chain[0].node.device
        return torch_cost(_steps(links), shared, device) - stack_cost(stack, points, shared, device)

    most, best = max(zip(map(saving, options), options, strict=True), key=itemgetter(0))
    return best if most > 0 else None


def _takes_images(node: Node) -> bool:
    return any(len(source.shape or ()) > 2 for source in node.sources())


def _with_prefix(whole: list[_Link], stack: Stack) -> Stack | None:
    """A stack that also has the convolutions before the first dropout, if they are cheap: torch
    would spend longer moving their outputs than computing them."""
    prefix = _steps([link for link in whole if not link.node.sampled])
    spatial = any(step.before[1:] != (1, 1) for step in prefix)
    cheap = sum(map(products, prefix)) <= sum(map(products, stack.steps))
    if not (isinstance(stack, ConvStack) and spatial and cheap):
        return None
    longer = ConvStack(arrange(_steps(whole)))
    return longer if stack_cost(longer, 1, True, whole[0].node.device) < math.inf else None


def _obstacle(node: Node, follower: dict[Node, Node], chain: list[_Link], shared: bool) -> str:
    """Why the site at `node` is in no stack."""
    site: Site = node.operator
    if not ops.has_kernels(node.device):
        return f"this build has no kernels for {node.device}"
    if node.dtype != torch.float32:
        return f"fusion is for float32, and this is {node.dtype}"
    if "alpha" in site.kind:
        return "alpha dropout does not set units to zero"
    if not chain:
        return "its input does not have points on the first of two to four axes"
    if any(map(products, _steps(chain))):
        drawn = node.device.type == "cpu" and ConvStack(_steps(chain)).can_draw_masks()
        if not (shared or drawn) and len(node.shape or ()) > 2:
            return "convolutions with independent masks are fused only on a CPU, by channel"
        return "torch's operators are as fast at this size and rate"
    if (last := chain[-1].node) not in follower:
        return "no layer follows it alone: its result is the output, or is used more than once"
    name = getattr(follower[last].operator, "overloadpacket", None)
    return f"it feeds {name or 'more dropout'} in a form that the kernels do not take"


def fuse(graph: Graph, points: int, shared: bool) -> tuple[Graph, dict[str, str]]:
    """Rewrites the graph in place. Also returns why each remaining site was not fused."""
    uses = graph.uses()
    follower = {s: node for node in graph.nodes for s in node.sources() if uses[s] == 1}
    obstacles: dict[str, str] = {}
    visited: set[Node] = set()
    prefixes: dict[Node, list[_Link]] = {}
    for start in graph.nodes:
        # What precedes dropout is fused only if it works on images.
        if start in visited or not (start.sampled or _takes_images(start)):
            continue
        if isinstance(start.operator, Narrowed):
            obstacles[start.operator.site.name] = "only one position along an axis is needed"
        chain = _chain(start, follower, points)
        if not start.sampled:
            prefix = [link for link in chain if not link.node.sampled]
            visited.update(link.node for link in prefix)
            if prefix and len(prefix) < len(chain):
                prefixes[chain[len(prefix)].node] = chain
            continue
        visited.update(link.node for link in chain)
        fused: list[_Link] = []
        if best := _best(chain, points, shared):
            (fused, stack), first = best, start
            whole = prefixes.get(start, [])
            same_end = bool(whole) and whole[-1].node is chain[-1].node
            if same_end and (longer := _with_prefix(whole, stack)):
                stack, first = longer, whole[0].node
            last = fused[-1].node
            last.operator, last.args, last.kwargs = stack, first.args[:1], {}
            last.in_place, last.fresh = None, True
        rest = chain[len(fused) :]
        for node in [link.node for link in rest] if chain else [start]:
            if isinstance(node.operator, Site):
                obstacles[node.operator.name] = _obstacle(node, follower, rest, shared)
    return graph.pruned(), obstacles
