"""Moves the channel dropout that is left to torch past pools and ReLUs, which commute with it.

It then masks fewer values, and where its input is shared, so are they.
"""

import math

from flashbald.sampling.graph import Graph, Node
from flashbald.sampling.site import Site
from flashbald.sampling.steps import shape_of, translate


def _commutes(node: Node, given: tuple[int, ...]) -> bool:
    if isinstance(node.operator, Site):
        return False
    for step in translate(node, given, shape_of(given[1:])) or []:
        f = step.activation
        scales = f.curve == "leaky" or (f.curve, f.a, f.b) == ("clamp", 0, math.inf)
        return step.kind.endswith("pool") or (step.kind == "activate" and scales)
    return False


def delay(graph: Graph) -> Graph:
    """Rewrites the graph in place."""
    uses = graph.uses()
    for node in graph.nodes:
        mask = node.args[0] if node.args else None
        if not (isinstance(mask, Node) and isinstance(site := mask.operator, Site)):
            continue
        source, shape = mask.args[0], mask.shape or ()
        plain = site.kind == "channel" and site.layout.axis == 0 and len(shape) > 2
        if plain and isinstance(source, Node) and uses[mask] == 1 and _commutes(node, shape):
            mask.operator, node.operator = node.operator, site
            mask.args, node.args = (source, *node.args[1:]), (mask,)
            mask.kwargs, node.kwargs = node.kwargs, {}
            mask.in_place, node.in_place = node.in_place, None
            mask.shape, mask.sampled = node.shape, source.sampled
            mask.fresh = node.fresh = True
    return graph
