"""Models with habits of their own, and the state that they are handed back in."""

import copy
import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import flashbald as fb
from flashbald.sampling import discovery, sampler
from networks import (
    Net,
    assert_equals_reference,
    assert_spreads_as_in_training,
    levels,
    mlp,
    trained_norm,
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


def test_a_replay_that_misses_work_gives_way_to_the_loop(monkeypatch):
    def behind_torchs_back(self, x):
        h = self.body(x)
        copied = torch.empty(h.shape)
        copied.untyped_storage().copy_(h.untyped_storage())
        return h + copied

    monkeypatch.setattr(sampler, "close", discovery.close)
    assert_equals_reference(Net(behind_torchs_back, body=mlp()), X)


@pytest.mark.parametrize("masks", ["shared", "independent"])
@pytest.mark.parametrize("chunk_size", [None, 1])
def test_hidden_work_that_only_dropout_brings_out(monkeypatch, masks, chunk_size):
    def forward(self, x):
        h = F.dropout(x.sigmoid())
        with torch._C._DisableTorchDispatch():  # as in an extension
            h.clamp_(max=1)
        return h + 1

    monkeypatch.setattr(sampler, "close", discovery.close)
    found = assert_equals_reference(Net(forward), X, masks=masks, chunk_size=chunk_size)
    assert found.max() == 2


@pytest.mark.parametrize("masks", ["shared", "independent"])
def test_a_faithful_recording_takes_three_passes(masks):
    def forward(self, x):
        sizes.append(len(x))
        return self.body(x.expand(3, -1, -1)).sum(0)

    sizes, model = [], Net(forward, body=mlp())
    fb.sample(model, X, 5, masks=masks, chunk_size=4)
    fb.MCDropout(model, 5).draw(3)(X)
    assert sizes == [2, 2, 3] * 2


def scaled_weights(self, x):
    if self.training:
        self.body[0].weight.mul_(2)
    return self.body(x)


def hidden_noise(self, x):
    if self.training:
        with torch._C._DisableTorchDispatch():  # as in an extension
            x.add_(1)
    return self.body(x)


def moved_centre(self, x):
    if self.training:
        self.centre += 1
    return self.body(x - self.centre)


@pytest.mark.parametrize(
    "forward",
    [
        lambda s, x: s.body(x) * (2 if s.training else 1),
        lambda s, x: s.body(x) + torch.full([3], float(s.training)),
        lambda s, x: s.body(x).softmax(1) if s.training else s.body(x),
        lambda s, x: s.body(x.flip(1) if s.training else x),
        lambda s, x: s.body(x + torch.randn_like(x) if s.training else x),
        lambda s, x: (s.body(x), s.extra(x)) if s.training else s.body(x),
        scaled_weights,
        hidden_noise,
        moved_centre,
    ],
)
def test_nothing_of_the_training_pass_reaches_a_sample(forward):
    model = Net(forward, body=mlp(), extra=mlp())
    model.register_buffer("centre", torch.zeros(6))
    expected = fb.reference.sample(Net(lambda s, x: s.body(x), body=model.body), X, 4, seed=1)
    assert_close(fb.sample(model, X, 4, seed=1), expected)


def test_what_a_model_keeps_from_its_first_call_holds_for_every_chunk():
    def forward(self, x):
        if not hasattr(self, "scale"):
            self.scale = x[0].abs().max()
        return F.dropout(x / self.scale)

    assert_equals_reference(Net(forward), X, chunk_size=3)


@pytest.mark.parametrize(
    "write",
    [
        lambda w, b: torch._foreach_mul_([w, b], 0.5),
        lambda w, b: F.dropout(w, inplace=True),
        lambda w, b: F.batch_norm(torch.ones(2, 64), b, torch.ones(64), training=True),
        lambda w, b: torch.add(torch.ones(64), 1, out=b),
        lambda w, b: torch.aminmax(torch.ones(64, 2), dim=1, out=(w[:, 0], b)),
    ],
)
@pytest.mark.parametrize("always", [False, True])
def test_weights_are_put_back_however_they_were_written(write, always):
    def forward(self, x):
        if always or self.training:
            write(self.spare[0].weight, self.spare[0].bias)
        return self.body(x)

    model = Net(forward, body=mlp(), spare=mlp())
    before = copy.deepcopy(model.state_dict())
    fb.sample(model, X, 4)
    assert_close(model.state_dict(), before, atol=0, rtol=0)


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


@pytest.mark.parametrize("options", [{}, {"chunk_size": 1}, {"masks": "independent"}])
@pytest.mark.parametrize("traceable", [False, True])
@pytest.mark.parametrize("points", [2, 3, 9])
def test_dependence_on_the_batch_is_refused(points, traceable, options):
    def forward(self, x):
        return F.dropout((x - x.mean(0)).repeat(1, 9)) * (
            1 if traceable else x.sum().item() * 0 + 1
        )

    with pytest.raises(ValueError, match="depends on the other points"):
        fb.sample(Net(forward), X[:points], 4, seed=0, **options)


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


def test_compiled_and_parallel_models():
    model = mlp()
    expected = fb.sample(model, X, 4, seed=1)
    compiled = torch.compile(model, backend="eager")
    compiled(X)
    assert_close(fb.sample(compiled, X, 4, seed=1), expected)
    model.compile(backend="eager")
    assert_close(fb.sample(model, X, 4, seed=1), expected)
    assert_equals_reference(nn.DataParallel(mlp()), X)


def snapshot(model):
    return (
        copy.deepcopy(model.state_dict()),
        [p.grad if p.grad is None else p.grad.clone() for p in model.parameters()],
        [id(t) for t in (*model.parameters(), *model.buffers())],
        [(m.training, len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()],
        torch.get_rng_state(),
    )


@pytest.mark.parametrize("fault", [None, RuntimeError, KeyboardInterrupt])
def test_the_model_is_handed_back_as_it_was(fault):
    def forward(self, tokens):
        h = self.body(self.spectral(self.norm(self.embed(tokens))))
        if fault and len(tokens) > 3:
            raise fault
        return h if tokens.sum() >= 0 else -h

    model = Net(
        forward,
        embed=nn.Embedding(9, 6, max_norm=0.1),
        norm=trained_norm(nn.BatchNorm1d(6)),
        spectral=nn.utils.parametrizations.spectral_norm(nn.Linear(6, 6)),
        body=mlp(),
    )
    model(torch.tensor([0, 1])).sum().backward()
    model.body[0].eval()
    model.body.register_forward_hook(lambda *_: None)
    before = snapshot(model)
    if fault:
        with pytest.raises(fault):
            fb.sample(model, torch.arange(9), 3, seed=0, add_dropout={"norm": 0.1})
    else:
        fb.sample(model, torch.arange(9), 3, seed=0, add_dropout={"norm": 0.1})
    assert_close(snapshot(model), before, atol=0, rtol=0)


def test_batch_norm_uses_its_running_statistics():
    assert_spreads_as_in_training(nn.Sequential(trained_norm(nn.BatchNorm1d(6)), *mlp()), X)


def test_what_else_training_switches_on_stays_off():
    def forward(self, x):
        if self.training:
            return self.body(x + torch.randn_like(x)), self.auxiliary(x)
        return self.body(x)

    model = Net(forward, body=mlp(), auxiliary=mlp())
    plain = Net(lambda self, x: self.body(x), body=model.body)
    assert list(levels(model, X)) == ["body.2"]
    assert_close(fb.sample(model, X, 3, seed=0), fb.sample(plain, X, 3, seed=0))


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


def test_threads_can_share_a_model():
    model, results = mlp(), []
    threads = [
        threading.Thread(target=lambda: results.append(fb.sample(model, X, 3, seed=0)))
        for _ in range(4)
    ]
    for action in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            action(thread)
    assert_close(results, [fb.sample(model, X, 3, seed=0)] * 4)
    assert model.training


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


@pytest.mark.parametrize("how", ["hook", "forward", "output", "subclass"])
def test_torchs_layers_with_a_users_code_are_probed_in_full(how):
    """Each adds a step that a recording cannot see."""

    def outside(x):
        return torch.from_numpy(x.numpy() ** 2)

    class Outside(nn.Identity):
        def forward(self, x):
            return outside(x)

    model = nn.Sequential(nn.Dropout(0.5), Outside() if how == "subclass" else nn.Identity())
    expected = fb.sample(model[:1], X, 4, seed=0) ** 2
    if how == "hook":
        model[1].register_forward_hook(lambda module, args, x: outside(x))
    if how == "forward":
        model[1].forward = outside
    assert_close(
        fb.sample(model, X, 4, seed=0, output=outside if how == "output" else None), expected
    )


def test_a_pool_with_channels_last_keeps_them_last():
    class Viewer(nn.Dropout):
        def forward(self, x):
            return super().forward(x.permute(0, 2, 3, 1).view(len(x), -1))

    pool = torch.randn(5, 3, 4, 4).to(memory_format=torch.channels_last)
    expected = fb.sample(nn.Dropout(), pool.permute(0, 2, 3, 1).flatten(1), 3, seed=0)
    assert_close(fb.sample(Viewer(), pool, 3, seed=0), expected)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    "forward",
    [
        lambda self, x: x + self.norm(x) * F.dropout(torch.ones_like(x[:, :1])),
        lambda self, x: F.dropout(x / x.abs().max()),
    ],
)
def test_no_mask_or_pool_hides_a_dependence_on_the_batch(forward, seed):
    model = Net(forward, norm=nn.BatchNorm1d(6, track_running_stats=False))
    pool = X.index_fill(0, torch.tensor(1), 9)
    with pytest.raises(ValueError, match="depends on the other points"):
        fb.sample(model, pool, 4, seed=seed)


def test_a_model_may_reorder_its_points():
    model = Net(lambda self, x: self.body(x.flip(0)).flip(0), body=mlp())
    assert_equals_reference(model, X)


def test_a_part_under_data_parallel_runs_on_one_device():
    part = nn.DataParallel(mlp())
    part.device_ids = [0, 1]
    assert levels(nn.Sequential(part), X).keys() == {"0.module.2"}
    assert part.device_ids == [0, 1]


def test_a_replica_of_a_layer_uses_its_own_weights():
    def forward(self, x):
        replica = self.layer._replicate_for_data_parallel()
        replica.weight, replica.bias = torch.zeros(3, 6), torch.ones(3)
        return F.dropout(replica(x))

    assert fb.sample(Net(forward, layer=nn.Linear(6, 3)), X, 9, seed=0).unique().tolist() == [0, 2]
