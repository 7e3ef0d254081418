"""The library on a device: with our kernels, with torch's operators, and short of memory."""

import copy
import math
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import flashbald as fb
import standin
from bench import models
from flashbald import devices, ops, reference
from flashbald.cli import check
from flashbald.ops import kernels, trial
from networks import levels, mlp
from pools import ensemble
from standin.tensors import simulated, state

without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="it needs the stand-in")


@pytest.fixture(params=["our kernels", "torch's operators"])
def device(request, monkeypatch):
    ours = request.param == "our kernels"
    if torch.cuda.is_available():
        if not ours:
            monkeypatch.setattr(kernels, "_cuda_backend", lambda _: None)
        yield torch.device("cuda", 0)
        return
    with simulated(standin.backend() if ours else None) as found:
        yield found


def assert_same_batch(found, expected, tolerance=1e-10):
    assert found.indices.tolist() == expected.indices.tolist()
    assert found.saturated_at == expected.saturated_at
    assert_close(found.gains, expected.gains, atol=tolerance, rtol=0)
    assert found.information == pytest.approx(expected.information, abs=10 * tolerance)


@pytest.mark.parametrize("method", ["batchbald", "margin", "power"])
def test_select(device, method):
    pool = ensemble(1100, 12, 4)
    pool[500:520] = pool[:20].clone()
    options = {"method": method, "configurations": 300, "seed": 1, "exclude": [3, 9]}
    found = fb.select(pool.to(device), 9, **options)
    assert_same_batch(found, reference.select(pool, 9, **options))


def test_scores_and_joint_measures(device):
    pool = ensemble(4, 12, 3).softmax(-1)
    assert fb.bald(pool.to(device)).device == device
    assert_close(fb.bald(pool.to(device)).cpu(), fb.bald(pool))
    assert fb.joint_entropy(pool.to(device)) == pytest.approx(fb.joint_entropy(pool))


@pytest.mark.parametrize("probabilities", [True, False])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_bad_value_is_found(device, probabilities, value):
    pool = ensemble(20, 5, 3).softmax(-1) if probabilities else ensemble(20, 5, 3)
    pool[17, 2, 1] = value
    with pytest.raises(ValueError, match="in row 17"):
        fb.select(pool.to(device), 2)


def test_zero_probabilities(device):
    pool = torch.eye(4)[ensemble(40, 12, 4).argmax(-1)]
    for values in pool, pool.log():
        found = fb.select(values.to(device), 6, configurations=200, seed=0)
        assert_same_batch(found, reference.select(values, 6, configurations=200, seed=0))


@pytest.mark.parametrize("room", [True, False])
@pytest.mark.parametrize("convert", [torch.Tensor.half, lambda x: x.numpy().astype(">f4")])
def test_predictions_stream_from_the_host(device, monkeypatch, room, convert):
    monkeypatch.setattr(devices, "has_room", lambda *_: room)
    monkeypatch.setattr("flashbald.selection.predictions._PIECE_COPIED", 64 * 12 * 4)
    pool, options = convert(ensemble(200, 12, 4)), {"configurations": 200, "seed": 1}
    assert_same_batch(fb.select(pool, 4, device=device, **options), fb.select(pool, 4, **options))


@pytest.mark.parametrize("room", [True, False])
def test_acquire(device, monkeypatch, room):
    monkeypatch.setattr(devices, "has_room", lambda *_: room)
    model, x = mlp(), 3 * torch.randn(70, 6)
    options = {"samples": 8, "configurations": 200, "seed": 2, "exclude": [1]}
    expected = fb.acquire(model, x, 4, **options)
    model.to(device)
    for pool in x, x.to(device), iter(x.split(9)):
        assert_same_batch(fb.acquire(model, pool, 4, **options), expected, 1e-5)


@pytest.mark.parametrize("masks", ["shared", "independent"])
@pytest.mark.parametrize(
    ("model", "shape"), [(models.Encoder, (5, 64)), (models.Recurrent, (5, 32))]
)
def test_a_seed_gives_the_same_samples_as_on_the_cpu(device, model, shape, masks):
    model, x = model(), torch.randn(3, *shape)
    expected = fb.sample(model, x, 3, seed=0, masks=masks)
    found = fb.sample(copy.deepcopy(model).to(device), x, 3, seed=0, masks=masks)
    assert_close(found.cpu(), expected, atol=2e-3, rtol=0)


def test_masked_linear_has_gradients(device):
    def gradients(where):
        given = [t.to(where).requires_grad_() for t in (x.clone(), weight.clone())]
        out = fb.masked_linear(*given, p=0.5, samples=3, masks="independent", seed=0)
        return [g.cpu() for g in out.grad_fn.apply(out.detach())[:2]]

    x, weight = torch.randn(5, 6), torch.randn(4, 6)
    assert_close(gradients(device), gradients("cpu"), atol=1e-4, rtol=0)


def test_explain_tells_whether_the_device_has_kernels(device):
    model = nn.Sequential(nn.Dropout2d(), nn.Conv2d(16, 4, 5), nn.Dropout2d(), nn.MaxPool2d(2))
    found = levels(model.to(device), torch.randn(32, 16, 6, 6))
    assert set(found.values()) == {"fused" if ops.has_kernels(device) else "replay"}


@pytest.mark.parametrize("name", check.COMPARISONS)
def test_the_check_passes(device, name):
    assert check.fault(name, device) is None


def test_a_wrong_kernel_fails_the_check_and_the_first_use(cuda, monkeypatch, capsys):
    class Wrong:
        def __getattr__(self, name):
            return getattr(right, name)

        def uniforms(self, context, key, *rest):
            right.uniforms(context, key + 1, *rest)

    right = kernels._cuda_backend(cuda)
    trial.trial(cuda)
    monkeypatch.setattr(kernels, "_cuda_backend", lambda _: Wrong())
    monkeypatch.setattr(kernels, "_trusted", set())
    for _ in range(2):
        with pytest.raises(RuntimeError, match="uniforms kernel gives wrong results on cuda:0"):
            fb.bald(ensemble(3, 4, 2).to(cuda))
    assert not check.check(cuda)
    assert "MISMATCH" in capsys.readouterr().out


@without_a_gpu
def test_acquire_stays_on_the_device_with_few_round_trips(monkeypatch):
    monkeypatch.setattr("flashbald.selection.ranking._FEW_VALUES", 0)
    with simulated(standin.backend()) as device:
        model, x = mlp().to(device), 3 * torch.randn(1100, 6).to(device)
        fb.bald(ensemble(1, 2, 2).to(device))  # The first use is not counted.
        state.round_trips = state.bytes_to_host = 0
        batch = fb.acquire(model, x, 5, samples=12, configurations=300, seed=0)
    assert batch.saturated_at is None
    assert state.round_trips < 5 * 20
    assert state.bytes_to_host < 1100


@without_a_gpu
def test_a_pool_larger_than_the_device_never_lies_on_it_whole(monkeypatch):
    monkeypatch.setattr("flashbald.selection.predictions._PIECE_COPIED", 64 * 40 * 20)
    pool = ensemble(300, 40, 20)
    monkeypatch.setattr(state, "free_bytes", pool.nbytes)
    with simulated(standin.backend()) as device:
        fb.bald(ensemble(1, 2, 2).to(device))
        state.largest = 0
        found = fb.select(pool, 2, device=device, seed=0)
    assert state.largest < pool.nbytes / 2
    assert_same_batch(found, fb.select(pool, 2, seed=0))


def test_a_captured_graph_may_not_pass_for_fresh_masks(cuda, monkeypatch):
    x = torch.ones(2, 2).to(cuda)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with pytest.raises(RuntimeError, match="repeats the masks"):
        fb.masked_linear(x, x, p=0.5, samples=2)


def test_regression(device):
    outputs, noise = torch.randn(300, 12), torch.rand(300) + 0.1
    found, expected = (fb.regression.select(x, 20, noise) for x in (outputs.to(device), outputs))
    assert_same_batch(found, expected)
    moments = fb.regression.moments(outputs.to(device), noise)
    assert_close(moments.variance.cpu(), outputs.var(1, correction=0) + noise)


def test_items_and_conditional_measures(device):
    pool, mask = ensemble(9, 12, 4), torch.rand(9, 4) < 0.7
    for measure in partial(fb.score, head="sigmoid", mask=mask), partial(fb.gain, given=[1, 2]):
        assert_close(measure(pool.to(device)).cpu(), measure(pool))
