"""The conversions, the regulariser, and the layers with other kinds of dropout."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.distributions import Bernoulli, Normal, kl_divergence

import flashbald as fb
from flashbald import variational
from networks import assert_equals_reference, assert_spreads_as_in_training, levels


def test_the_papers_formula():
    given = {"length_scale": 0.01, "p": 0.05, "size": 455, "weight_decay": 1e-6}
    expected = 0.01**2 * 0.95 / (2 * 455 * 1e-6)
    assert variational.solve(**given, inverted=False) == pytest.approx(expected)
    assert variational.solve(**given) == pytest.approx(expected / 0.95**2)


@given(
    st.floats(0.01, 10),
    st.floats(0, 0.9),
    st.integers(1, 10**6),
    st.floats(0.01, 1e4),
    st.booleans(),
)
def test_each_quantity_follows_from_the_others(length_scale, p, size, precision, inverted):
    known = {"length_scale": length_scale, "p": p, "size": size, "precision": precision}
    known["weight_decay"] = variational.solve(**known, inverted=inverted)
    for name, value in known.items():
        assert variational.solve(**known | {name: None}, inverted=inverted) == pytest.approx(value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"p": 1}, "below 1"),
        ({"size": -1}, "size must be"),
        ({"p": None, "weight_decay": 1e-9}, "no dropout rate fits"),
        ({"size": None}, "exactly one"),
    ],
)
def test_bad_quantities(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        variational.solve(**{"length_scale": 1, "p": 0.5, "size": 9, "precision": 1} | change)


def test_the_regulariser_is_the_divergence_from_the_prior():
    """Each weight is a narrow Gaussian at 0 or at its kept value, so constants differ by width."""
    layer, prior = nn.Linear(4, 3, bias=False), Normal(0, 1 / 2)

    def divergence(p):
        kept, dropped = (
            kl_divergence(Normal(m, 0.01), prior).sum()
            for m in (layer.weight / (1 - p), 0 * layer.weight)
        )
        return (1 - p) * kept + p * dropped - 4 * Bernoulli(p).entropy()

    def ours(p):
        return variational.regulariser(
            fb.ConcreteDropout(layer, p), length_scale=2, size=10, precision=3
        )

    assert (30 * (ours(0.4) - ours(0.1))).item() == pytest.approx(
        (divergence(0.4) - divergence(0.1)).item(), abs=1e-4
    )


def test_the_regulariser_matches_the_weight_decay():
    first, second, third = nn.Linear(4, 3), nn.Linear(3, 3), nn.Linear(3, 2)
    model = nn.Sequential(
        first, nn.LayerNorm(3), nn.Dropout(0.2), second, fb.DropConnect(third, 0.5)
    )
    prior = {"length_scale": 0.5, "size": 100, "precision": 4}
    rates = {first.weight: 0, second.weight: 0.2, third.weight: 0.5}
    rates |= {layer.bias: 0 for layer in (first, second, third)}
    expected = sum(variational.solve(p=p, **prior) * w.square().sum() for w, p in rates.items())
    torch.testing.assert_close(variational.regulariser(model, rates={"3": 0.2}, **prior), expected)
    with pytest.raises(ValueError, match="'2', which is no layer"):
        variational.regulariser(model, rates={"2": 0.2}, **prior)


def test_the_learned_rate_falls_with_more_data():
    def learned(size):
        x, model = torch.randn(256, 8), fb.ConcreteDropout(nn.Linear(8, 1), 0.2)
        optimiser = torch.optim.Adam(model.parameters(), 0.05)
        for _ in range(300):
            optimiser.zero_grad()
            loss = (model(x)[:, 0] - 0.3 * x.sum(1)).square().mean() / 2
            (loss + variational.regulariser(model, length_scale=0.1, size=size)).backward()
            optimiser.step()
        return model.p

    assert learned(10_000) < 0.02
    assert 0.25 < learned(10) < 0.5


def test_the_smooth_mask_drops_at_its_rate():
    layer = fb.ConcreteDropout(nn.Conv1d(50, 1, 1), 0.3)
    seen = []
    layer.layer.register_forward_pre_hook(lambda _, args: seen.append(args[0].detach()))
    layer(torch.ones(400, 50, 2))
    assert seen[0][..., 0].equal(seen[0][..., 1])
    assert float((seen[0] < 0.5 / 0.7).float().mean()) == pytest.approx(0.3, abs=0.01)
    assert float(seen[0].mean()) == pytest.approx(1, abs=0.02)
    layer.eval()(torch.ones(1, 50, 2))
    assert seen[1].eq(1).all()


@pytest.mark.parametrize("masks", ["shared", "independent"])
@pytest.mark.parametrize("wrap", [fb.ConcreteDropout, fb.DropConnect])
def test_sampling_understands_the_layers(wrap, masks):
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 3), nn.ReLU(), wrap(nn.Conv2d(8, 8, 3), 0.3), nn.ReLU()),
        *(nn.Flatten(), wrap(nn.Linear(32, 3), 0.2)),
    )
    x = torch.randn(9, 1, 6, 6)
    before = fb.MCDropout(model).sites
    found = assert_equals_reference(model, x, masks=masks)
    torch.testing.assert_close(fb.sample(model, x, 4, masks=masks, seed=1, chunk_size=2), found)
    assert [(r.name, r.kind, r.p) for r in fb.explain(model, x)] == [
        (s.name, s.kind, s.p) for s in before
    ]
    assert [site.p for site in before] == pytest.approx([0.3, 0.2])
    assert "loop" not in levels(model, x).values()
    assert len(fb.acquire(model, x, 3)) == 3
    model(x).sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.parameters())


def test_concrete_dropout_is_sampled_at_its_current_rate():
    layer, x = fb.ConcreteDropout(nn.Linear(6, 3), 0.1), torch.randn(2, 6)
    layer.logit.data.fill_(0.0)
    ours = fb.sample(layer, x, 4000, seed=0)[0].var(0)
    torch.testing.assert_close(ours, (layer.layer.weight * x[0]).square().sum(1), atol=0, rtol=0.1)
    assert_spreads_as_in_training(layer, x, draws=1000)


def test_dropconnect_matches_its_closed_form():
    layer, x = nn.Linear(6, 3), torch.randn(2, 6)
    outputs = fb.sample(fb.DropConnect(layer, 0.2), x, 8000, seed=0)
    exact = 0.25 * (layer.weight.detach() * x[:, None]).square().sum(2)  # with no covariance
    found = fb.regression.covariance(outputs, 0)
    torch.testing.assert_close(found, exact.diag_embed(), atol=0.06 * float(exact.max()), rtol=0)


def test_bad_layers():
    with pytest.raises(TypeError, match="linear or convolutional"):
        fb.DropConnect(nn.ReLU())
    for p in 0, math.nan:
        with pytest.raises(ValueError, match=r"0 (and|to) 1"):
            fb.ConcreteDropout(nn.Linear(2, 2), p)
