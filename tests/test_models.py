"""Models with habits of their own, and the options that sampling takes."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import flashbald as fb
from networks import (
    Net,
    assert_equals_reference,
    assert_spreads_as_in_training,
    levels,
    mlp,
)

X = torch.randn(9, 6, generator=torch.Generator().manual_seed(0))


def routed(self, x):
    h = self.body(x)
    out, chosen = torch.zeros_like(h), x[:, 0] > 0
    out[chosen] = self.drop(h[chosen])
    return out + h


def through_a_view(self, x):
    h = self.body(x)
    h[:, :2] *= 2
    return h


def halting(self, x):
    h = self.body(x)
    return h * 2 if h.sum() > -1e9 else h


HABITS = {
    "branch on the input": (lambda s, x: s.body(x) if x.sum() < 1e9 else x, "replay"),
    "branch on a sample": (halting, "loop"),
    "numpy": (lambda s, x: torch.from_numpy(s.body(x).numpy() * 2), "loop"),
    "write through a view": (through_a_view, "loop"),
    "write to the input": (lambda s, x: s.body(x.mul_(2)), "replay"),
    "routing": (routed, "loop"),
    "squeeze": (lambda s, x: s.body(x)[:, :1].squeeze(), "replay"),
    "new tensors": (lambda s, x: s.body(x) + torch.arange(3) + torch.ones(len(x), 1), "replay"),
    "several results": (lambda s, x: torch.stack(s.body(x).sort(1)[0].chunk(3, 1), 1), "replay"),
}


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("masks", ["shared", "independent"])
def test_habits(habit, masks):
    function, level = HABITS[habit]
    model, x = Net(function, body=mlp(), drop=nn.Dropout(0.3)), X.clone()
    assert levels(model, x)["body.2"].replace("fused", "replay") == level
    whole = assert_equals_reference(model, x, masks=masks)
    assert_close(fb.sample(model, x, 4, seed=1, masks=masks, chunk_size=2), whole)
    assert torch.equal(x, X)
    if masks == "shared":  # Other first points are probed, which may take other paths.
        for first in range(1, 6):
            assert_close(fb.sample(model, x[first:], 4, seed=1), whole[first:])


@pytest.mark.parametrize(
    "forward",
    [
        lambda s, x: s.body(x).to_sparse().to_dense(),
        lambda s, x: s.body(x).to_sparse().mul_(1).to_dense(),
        lambda s, x: torch.sparse.mm(s.links, s.body(x).T).T,
        lambda s, x: (s.body(x), s.links.mul_(2)),
    ],
)
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_sparse_tensors(forward, layout):
    model = Net(forward, body=mlp())
    model.links = nn.Parameter(torch.eye(3).to_sparse(layout=layout))
    expected = fb.reference.sample(Net(lambda s, x: s.body(x), body=model.body), X, 4, seed=1)
    assert_close(fb.sample(model, X, 4, seed=1), expected)
    assert torch.equal(model.links.to_dense(), torch.eye(3))


@pytest.mark.parametrize("masks", ["shared", "independent"])
@pytest.mark.parametrize(
    "join",
    [
        torch.add,
        torch.mul,
        torch.sub,
        torch.maximum,
        lambda a, b: a.clone().add_(b),
        torch.ops.aten.gelu_backward,
    ],
)
def test_a_shared_value_joins_a_sampled_one_on_either_side(join, masks):
    def forward(self, x):
        shared = x.tanh()
        return join(join(shared, F.dropout(x)), shared) + join(x.exp(), F.dropout(shared))

    for points in 4, 9:  # With as many points as samples, a wrong broadcast would raise nothing.
        assert_equals_reference(Net(forward), X[:points], masks=masks)


@pytest.mark.parametrize(
    ("wrap", "output"),
    [
        (lambda h: (h, h.sum()), None),
        (lambda h: (h * 0, h), 1),
        (lambda h: {"logits": h, "features": h * 0}, None),
        (lambda h: {"a": h * 0, "b": h}, "b"),
        (lambda h: [[h]], lambda result: result[0][0]),
    ],
)
def test_outputs(wrap, output):
    model = Net(lambda self, x: wrap(self.body(x)), body=mlp())
    plain = Net(lambda self, x: self.body(x), body=model.body)
    assert_close(fb.sample(model, X, 3, seed=0, output=output), fb.sample(plain, X, 3, seed=0))


def test_hooks_take_effect():
    model = mlp()
    model[0].register_forward_pre_hook(lambda module, args: (args[0] * 3,))
    model[2].register_forward_hook(lambda module, args, output: output.square())
    assert_equals_reference(model, X)
    assert_spreads_as_in_training(model, X)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_precisions(dtype):
    model = mlp()
    expected = fb.sample(model, X, 4, seed=1)
    found = assert_equals_reference(model.to(dtype), X, tolerance=0.02)
    assert found.dtype == dtype
    assert_close(found.float(), expected, atol=0.03, rtol=0)


@pytest.mark.parametrize("inside", [True, False])
def test_autocast(inside):
    def forward(self, x):
        with torch.autocast("cpu", enabled=inside or torch.is_autocast_enabled("cpu")):
            return self.body(x)

    model = Net(forward, body=mlp())
    with torch.autocast("cpu", enabled=not inside):
        assert assert_equals_reference(model, X, tolerance=0.02).dtype == torch.bfloat16
        model(X).sum().backward()
    assert model.body[0].weight.grad is not None


def test_inference_mode():
    model = mlp()
    with torch.inference_mode():
        found = fb.sample(model, X.clone(), 4, seed=1)
        assert "loop" not in levels(model, X).values()
    assert_close(found, fb.sample(model, X, 4, seed=1))


def test_mc_dropout_keeps_its_masks_and_follows_the_weights():
    model = mlp()
    mc = fb.MCDropout(model, 5, seed=3)
    assert [(site.name, site.p) for site in mc.sites] == [("2", 0.5)]
    first = mc(X)
    assert_close(torch.cat([mc(X[:4]), mc(X[4:])]), first)
    model[3].weight.data *= 2
    assert_close(mc(X), fb.reference.sample(model, X, 5, seed=3))
    assert not torch.allclose(second := mc(X), first)
    mc.resample()
    assert not torch.allclose(mc(X), second)


def test_mc_dropout_with_independent_masks_takes_a_position():
    mc = fb.MCDropout(mlp(), 5, masks="independent")
    assert_close(mc(X[4:], start=4), mc(X)[4:])


def test_dropout_can_be_added_chosen_and_retuned_by_name():
    model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3))
    with pytest.raises(ValueError, match=r"no active dropout.*add_dropout=\{'2': 0.5\}"):
        fb.sample(model, X)
    written_out = nn.Sequential(*model[:2], nn.Dropout(0.3), model[2])
    added = fb.sample(model, X, 4000, add_dropout={"2": 0.3})
    assert_close(added.std(1), fb.sample(written_out, X, 4000).std(1), atol=0, rtol=0.1)

    model = nn.Sequential(nn.Dropout(0.2), *mlp())
    found = fb.sample(model, X, 4, seed=0, sites="3", rates={"3": 0.1})
    model[0].p, model[3].p = 0, 0.1
    assert_close(found, fb.sample(model, X, 4, seed=0))


def test_explain_says_why_a_site_is_not_fused():
    model = nn.Sequential(*mlp(), nn.AlphaDropout(0.1), nn.Linear(3, 3))
    explanation = fb.explain(model, torch.randn(200, 6))
    assert [(r.name, r.kind, r.p, r.level) for r in explanation] == [
        ("2", "element", 0.5, "fused"),
        ("4", "alpha", 0.1, "replay"),
    ]
    assert "alpha dropout does not set units to zero" in str(explanation)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (mlp(p=0), {}, "no active dropout"),
        (mlp(), {"sites": "7"}, "'7'.*The model has: 2"),
        (mlp(), {"rates": {"2": 2}}, "from 0 to 1"),
        (mlp(), {"add_dropout": {"head": 0.5}}, "'head', which is no module"),
        (mlp(), {"sample": 3}, "unexpected keyword argument 'sample'"),
        (mlp(), {"samples": 1}, "at least 2"),
        (mlp().forward, {}, "nn.Module"),
        (Net(lambda s, x: F.dropout(x).sum()), {}, "one entry for each point"),
        (Net(lambda s, x: F.dropout(x - x.mean(0))), {}, "depends on the other points"),
        (Net(lambda s, x: F.dropout(x).view(-1, 2, 3)), {}, r"\[points, classes\]"),
        (Net(lambda s, x: {"a": F.dropout(x), "b": x}), {}, "pass output="),
    ],
)
def test_bad_input_names_its_cause(model, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fb.acquire(model, X, 2, **options)


def test_a_pool_with_channels_last_keeps_them_last():
    class Viewer(nn.Dropout):
        def forward(self, x):
            return super().forward(x.permute(0, 2, 3, 1).view(len(x), -1))

    pool = torch.randn(5, 3, 4, 4).to(memory_format=torch.channels_last)
    expected = fb.sample(nn.Dropout(), pool.permute(0, 2, 3, 1).flatten(1), 3, seed=0)
    assert_close(fb.sample(Viewer(), pool, 3, seed=0), expected)
