"""Lists of models, and single samples as functions."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import flashbald as fb
from bench import models
from networks import Net, assert_equals_reference, levels, mlp

x = torch.randn(30, 6, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("several", [list, tuple, nn.ModuleList])
def test_members_without_dropout_give_one_sample_each(several):
    members = several(mlp(0) for _ in range(5))
    expected = torch.stack([member(x) for member in members], 1).detach()
    assert_close(fb.sample(members, iter(x.split(7))), expected)
    assert_close(fb.MCDropout(members)(x), expected)
    assert fb.acquire(members, x, 4, seed=0).indices.equal(fb.select(expected, 4, seed=0).indices)
    assert_close(fb.regression.predict(members, x, 1).epistemic, expected.var(1, correction=0))
    assert fb.explain(members, x) == []


@pytest.mark.parametrize("masks", ["shared", "independent"])
def test_members_count_equally(masks):
    members = [first := mlp(), plain := mlp(0), first]
    found = assert_equals_reference(members, x, 10, masks=masks)
    assert found.shape == (30, 12, 3)
    assert_close(found[:, 4:8], plain(x).detach()[:, None].expand(-1, 4, -1))
    assert (found[:, :4] - found[:, 8:]).abs().amax((0, 2)).min() > 0.01  # masks of its own
    assert (
        list(levels(members, x))
        == [site.name for site in fb.MCDropout(members).sites]
        == ["0:2", "2:2"]
    )
    assert all(module.training for member in members for module in member.modules())


def test_members_may_share_modules():
    shared = nn.Linear(6, 1, bias=False)
    nn.init.ones_(shared.weight)
    members = [nn.Sequential(shared), nn.Sequential(shared)]
    found = fb.sample(members, torch.eye(6), 50, add_dropout={"0": 0.5})
    assert found.unique().tolist() == [0, 2]


def test_bad_ensembles():
    with pytest.raises(ValueError, match="no models"):
        fb.sample([], x)
    with pytest.raises(ValueError, match="no active dropout"):
        fb.sample([mlp(0)], x)
    with pytest.raises(ValueError, match=r"member 1 .* shape \[2\]"):
        fb.sample([mlp(), nn.Linear(6, 2)], x)
    with pytest.raises(TypeError, match="not str"):
        fb.sample([mlp(), "model.pt"], x)


def branching():
    def forward(self, x):
        h = self.drop(x)
        return h + 1 if h.isfinite().all() else h

    return Net(forward, drop=nn.Dropout())


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (mlp, [6]),
        (branching, [6]),
        (models.mnist_cnn, [1, 28, 28]),
        (lambda: [mlp(), mlp(0), mlp()], [6]),
    ],
)
def test_a_draw_is_one_function(make, shape):
    mc, points = fb.MCDropout(make(), 9), torch.randn(40, *shape)
    every, draws = mc(points), [mc.draw(t) for t in (0, 4, 8)]
    mc.resample()
    for t, draw in zip((0, 4, 8), draws, strict=True):
        assert_close(draw(points), every[:, t], atol=1e-5, rtol=0)
        assert_close(draw(points[17:18]), every[17:18, t], atol=1e-5, rtol=0)


def test_bad_draws():
    with pytest.raises(IndexError, match="no draw 9 among 9"):
        fb.MCDropout(mlp(), 9).draw(9)(x)
    with pytest.raises(ValueError, match="not one function"):
        fb.MCDropout(mlp(), masks="independent").draw(0)
