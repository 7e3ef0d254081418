"""Fused stacks equal the plain loop, for chains of any layers in any order."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import flashbald as fb
from bench import models
from flashbald.sampling import fuse
from layer_chains import convolutional, perceptrons
from networks import Net, assert_equals_reference, levels
from pools import edges


@pytest.mark.usefixtures("always_fuse", "backend")
@given(perceptrons(), edges(most=65), st.sampled_from(["shared", "independent"]))
def test_perceptrons(network, points, masks):
    model, shape = network
    assert_equals_reference(model, torch.randn(points, *shape), 3, 1e-4, masks=masks)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.usefixtures("always_fuse", "backend")
@settings(max_examples=100)
@given(convolutional(), edges(most=65), st.sampled_from([2, 30]), st.booleans())
def test_convolutions(network, points, samples, shared):
    model, shape = network
    masks = "shared" if shared else "independent"
    assert_equals_reference(model, torch.randn(points, *shape), samples, 1e-4, masks=masks)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@settings(max_examples=100)
@given(convolutional(), st.sampled_from(["shared", "independent"]))
def test_convolutions_that_are_left_to_torch(monkeypatch, network, masks):
    monkeypatch.setattr(fuse, "torch_cost", lambda *_: 0)
    model, shape = network
    assert_equals_reference(model, torch.randn(5, *shape), 3, 1e-4, masks=masks)


@pytest.mark.parametrize("make", [models.mnist_cnn, models.emnist_cnn])
@pytest.mark.parametrize("samples", [2, 30])
def test_independent_channel_masks_are_fused(backend, make, samples):
    model, x = make(), torch.randn(70, 1, 28, 28)
    assert set(levels(model, x, masks="independent").values()) == {"fused"}
    assert_equals_reference(model, x, samples, masks="independent", chunk_size=40)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (models.mnist_cnn, (1, 28, 28)),
        (lambda: models.mnist_cnn(dropout=nn.Dropout), (1, 28, 28)),
        (models.emnist_cnn, (1, 28, 28)),
        (models.vgg, (3, 32, 32)),
        (lambda: models.mlp([784, 256, 256, 10], 0.5), (784,)),
    ],
)
def test_common_networks_are_fused_throughout(backend, make, shape):
    model, x = make(), torch.randn(64, *shape)
    assert set(levels(model, x).values()) == {"fused"}
    assert_equals_reference(model, x, 12)


@pytest.mark.usefixtures("always_fuse", "backend")
@pytest.mark.parametrize("masks", ["shared", "independent"])
@pytest.mark.parametrize("dropout", [nn.Dropout, nn.Dropout2d])
@pytest.mark.parametrize("width", [1, 5, 35])
def test_stacks_between_torchs_operators(width, dropout, masks):
    model = models.residual_cnn(width, dropout)
    assert_equals_reference(model, torch.randn(35, 3, 4, 5), masks=masks)


def test_functional_spelling_is_fused_too(backend):
    def forward(self, x):
        x = F.relu(F.max_pool2d(F.dropout2d(self.a(x), 0.5, self.training), 2))
        x = torch.relu(F.max_pool2d(F.dropout2d(self.b(x), 0.5, self.training), 2))
        return self.c(x.view(x.size(0), -1)).log_softmax(1)

    model = Net(forward, a=nn.Conv2d(1, 16, 5), b=nn.Conv2d(16, 16, 5), c=nn.Linear(256, 10))
    x = torch.randn(40, 1, 28, 28)
    assert levels(model, x) == {"#0": "fused", "#1": "fused"}
    assert_equals_reference(model, x, 20)


def test_a_value_with_a_second_consumer_keeps_its_dropped_units(backend, always_fuse):
    def forward(self, x):
        h = self.b(F.dropout(self.a(x)).relu())
        return self.c(F.dropout(h)) + h

    model = Net(forward, a=nn.Linear(6, 40), b=nn.Linear(40, 40), c=nn.Linear(40, 40))
    assert_equals_reference(model, torch.randn(70, 6))


@pytest.mark.parametrize("make", [models.mnist_cnn, lambda: models.mlp([784, 256, 256, 10], 0.5)])
def test_nan_in_a_point_reaches_its_output_and_no_other(backend, make):
    x = torch.randn(64, 1, 28, 28)
    x[5, 0, 14, 14] = math.nan
    spoiled = fb.sample(make(), x, 20).isnan().flatten(1)
    assert spoiled[5].all()
    assert spoiled.any(1).sum() == 1


@pytest.mark.parametrize(
    "join",
    [
        lambda skip, branch: skip + branch,
        lambda skip, branch: skip * branch,
        lambda skip, branch: torch.add(skip, branch, alpha=3),
        lambda skip, branch: (skip + branch) * branch,
        lambda skip, branch: skip + skip.view_as(branch),
        lambda skip, branch: skip.add_(branch),
    ],
)
def test_a_residual_join_spoils_no_value_that_is_still_needed(join):
    class Block(nn.Linear):
        def forward(self, x):
            skip = F.dropout(x.tanh(), 0.5, self.training)
            return join(skip, super().forward(skip)).sin() - skip

    assert_equals_reference(Block(6, 6), torch.randn(9, 6))
