"""Small models, and the two oracles that sampling is held against."""

import copy

import torch
from torch import nn
from torch.testing import assert_close

import flashbald as fb


class Net(nn.Module):
    """Net(lambda self, x: self.fc(x), fc=nn.Linear(2, 3))"""

    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            setattr(self, name, module)

    def forward(self, x):
        return self.function(self, x)


def mlp(p=0.5):
    return nn.Sequential(nn.Linear(6, 64), nn.ReLU(), nn.Dropout(p), nn.Linear(64, 3))


def trained_norm(norm):
    """A BatchNorm whose statistics and weights matter."""
    for tensor in norm.running_mean, norm.weight.data, norm.bias.data:
        tensor.normal_()
    norm.running_var.uniform_(0.5, 2)
    return norm


def levels(model, inputs, **options):
    return {report.name: report.level for report in fb.explain(model, inputs, **options)}


def assert_equals_reference(model, inputs, samples=4, tolerance=2e-5, **options):
    found, expected = (
        module.sample(model, inputs, samples, seed=1, **options) for module in (fb, fb.reference)
    )
    assert_close(found, expected, atol=tolerance * float(expected.abs().max()), rtol=0)
    return found


def assert_spreads_as_in_training(model, inputs, pick=lambda output: output, draws=3000):
    """Compares means and deviations with torch's own dropout, on copies of the first point."""

    def repeat(x, count):
        return x[:1].repeat(count, *[1] * (x.ndim - 1))

    own = copy.deepcopy(model).train()
    for module in own.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.eval()
    with torch.no_grad():
        if isinstance(inputs, torch.Tensor):
            first, theirs = inputs[:1], own(repeat(inputs, draws))
        else:
            first = {name: x[:1] for name, x in inputs.items()}
            theirs = own(**{name: repeat(x, draws) for name, x in inputs.items()})
    theirs, ours = pick(theirs).flatten(1), fb.sample(model, first, draws, seed=0)[0].flatten(1)
    spread = theirs.std(0).norm()
    assert spread > 1e-4
    assert (ours.mean(0) - theirs.mean(0)).norm() < 4 * (2 / draws) ** 0.5 * spread
    assert abs(ours.std(0).norm() / spread - 1) < 2.7 / draws**0.5
