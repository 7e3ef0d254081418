"""A model is run in evaluation mode, and handed back as it was."""

import copy
import threading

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
    trained_norm,
)

X = torch.randn(9, 6, generator=torch.Generator().manual_seed(0))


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
