"""Strategies for a chain of layers in any order, with the shape of one point."""

import torch
from hypothesis import strategies as st
from torch import nn

from networks import trained_norm
from pools import edges, seeds

ACTIVATIONS = [
    *(nn.ReLU(), nn.ReLU(inplace=True), nn.ReLU6(), nn.LeakyReLU(0.2), nn.ELU(0.7), nn.GELU()),
    *(nn.GELU("tanh"), nn.SiLU(), nn.Tanh(), nn.Sigmoid(), nn.Hardtanh(0.1, 0.6), nn.Softplus()),
]
rates = st.sampled_from([0.1, 0.5, 0.5, 0.9])


@st.composite
def perceptrons(draw):
    torch.manual_seed(draw(seeds))
    width = inputs = draw(edges())
    layers = [nn.Dropout(draw(rates))] * draw(st.booleans())
    for _ in range(draw(st.integers(1, 3))):
        layers.append(nn.Linear(width, width := draw(edges(2)), bias=draw(st.booleans())))
        extras = [draw(st.sampled_from(ACTIVATIONS)), nn.Dropout(draw(rates))]
        norms = [trained_norm(nn.BatchNorm1d(width)), nn.LayerNorm(width), nn.Softmax(1)]
        layers += draw(st.permutations(extras + draw(st.lists(st.sampled_from(norms), max_size=1))))
    return nn.Sequential(*layers, nn.Linear(width, draw(edges()))), (inputs,)


@st.composite
def convolutional(draw):
    torch.manual_seed(draw(seeds))
    axes, small = draw(st.sampled_from([1, 2, 2])), st.integers(1, 3)
    shape = (draw(small), *(draw(st.integers(5, 15)) for _ in range(axes)))
    x, layers = torch.zeros(1, *shape), []

    def layer(name, *arguments, **options):
        return getattr(nn, f"{name}{axes}d")(*arguments, **options)

    def each(sizes):
        return tuple(draw(sizes) for _ in range(axes))

    for _ in range(draw(st.integers(1, 3))):
        width, padding = draw(edges(most=17)), draw(st.sampled_from([0, 1, 2, "same"]))
        stride = 1 if padding == "same" else each(st.sampled_from([1, 1, 2]))
        size, dilation = each(st.integers(1, 4)), each(st.sampled_from([1, 1, 2]))
        optional = [
            *(layer("MaxPool", 2), layer("MaxPool", 3, 2, 1), layer("AvgPool", 2)),
            *(layer("AvgPool", 3, 1, 1), layer("AdaptiveAvgPool", 1), layer("MaxPool", 2, 1, 0, 2)),
            *(trained_norm(layer("BatchNorm", width)), layer("MaxPool", 2, ceil_mode=True)),
        ]
        dropout = draw(st.sampled_from([layer("Dropout", draw(rates)), nn.Dropout(draw(rates))]))
        extras = [dropout, draw(st.sampled_from(ACTIVATIONS))]
        extras += draw(st.lists(st.sampled_from(optional), max_size=2))
        block = nn.Sequential(
            layer("Conv", x.shape[1], width, size, stride, padding, dilation),
            *draw(st.permutations(extras)),
        )
        try:
            x = block.eval()(x)
        except RuntimeError:  # The image has become too small for it.
            continue
        layers += block
    head = [nn.Flatten(), nn.Dropout(0.3), nn.Linear(x.numel(), 5)]
    return nn.Sequential(*layers, *head[: 3 if draw(st.booleans()) or not layers else 0]), shape
