"""What the passes before sampling find, refuse and leave out."""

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
    levels,
    mlp,
)

X = torch.randn(9, 6, generator=torch.Generator().manual_seed(0))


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


def test_what_else_training_switches_on_stays_off():
    def forward(self, x):
        if self.training:
            return self.body(x + torch.randn_like(x)), self.auxiliary(x)
        return self.body(x)

    model = Net(forward, body=mlp(), auxiliary=mlp())
    plain = Net(lambda self, x: self.body(x), body=model.body)
    assert list(levels(model, X)) == ["body.2"]
    assert_close(fb.sample(model, X, 3, seed=0), fb.sample(plain, X, 3, seed=0))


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
