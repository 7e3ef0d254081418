"""Gives the images that are left to torch their channels last, which its kernels prefer."""

import torch

from flashbald.sampling.graph import Graph
from flashbald.sampling.stack import ConvStack

_CONVOLUTIONS = torch.ops.aten.conv2d.default, torch.ops.aten.conv2d.padding


def channels_last(graph: Graph) -> Graph:
    """Rewrites the graph in place. An output follows its weights' layout, and so do later steps."""
    for node in graph.nodes:
        if len(node.shape or ()) != 4:
            continue
        if isinstance(node.operator, ConvStack):
            node.operator.channels_last = node is not graph.output
        elif node.operator in _CONVOLUTIONS and isinstance(node.args[1], torch.Tensor):
            x, weight, *rest = node.args
            node.args = x, weight.to(memory_format=torch.channels_last), *rest
    return graph
