"""Batches for regression, beside brute-force determinants."""

import math
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import flashbald as fb
from flashbald import ops, reference, regression
from flashbald.regression import selection
from flashbald.regression.outputs import Outputs
from flashbald.regression.posterior import Posterior
from networks import mlp
from pools import seeds


@contextmanager
def few_leaders():
    """Several outputs then take the search that GPUs and very large pools do."""
    with (
        mock.patch.dict(selection._HELD, cpu=1),
        mock.patch("flashbald.regression.posterior._COVARIANCES", 0),
    ):
        yield


@settings(max_examples=100)
@given(
    shape=st.tuples(st.integers(8, 40), st.integers(2, 9), st.sampled_from([1, 2, 3, 5, 11])),
    noise=st.sampled_from([1e-3, 1.0, 100.0]),
    by_point=st.booleans(),
    offset=st.sampled_from([0, 1e4]),
    pruned=st.booleans(),
    seed=seeds,
)
def test_picks_equal_brute_force(shape, noise, by_point, offset, pruned, seed):
    torch.manual_seed(seed)
    outputs = torch.randn(shape) * torch.rand(shape[0], 1, 1) + offset
    outputs[5] = outputs[2]
    noise = noise * (0.1 + torch.rand(shape[0], shape[2])) if by_point else noise
    expected = reference.regression.select(outputs, 7, noise, exclude=[1])
    with few_leaders() if pruned else nullcontext():
        found = regression.select(outputs, 7, noise, exclude=[1])
    assert found.indices.tolist() == expected.indices.tolist()
    assert_close(found.gains, expected.gains, atol=1e-9, rtol=1e-8)
    assert found.information == pytest.approx(expected.information)
    assert found.saturated_at is None


@settings(max_examples=200)
@given(
    scale=st.sampled_from([1e-25, 1e-4, 1, 1e25]),
    noise=st.sampled_from([1e-14, 1e-6, 1, 1e12]),
    outputs=st.sampled_from([1, 3, 20]),
    dtype=st.sampled_from([torch.bfloat16, torch.float32, torch.float64]),
    seed=seeds,
)
def test_bounds_hold(scale, noise, outputs, dtype, seed):
    torch.manual_seed(seed)
    values = (scale * torch.randn(60, 3) @ torch.randn(3, 12 * outputs)).view(60, 12, -1).to(dtype)
    points = torch.arange(60)
    posterior = Posterior(Outputs(values, noise * scale**2, True), points)
    for pick in range(7):
        assert (posterior.bounds(points) >= posterior.gains(points) * (1 - 1e-9)).all()
        assert next(posterior.pick(points[pick : pick + 1], -math.inf))


@settings(max_examples=100)
@given(
    shape=st.tuples(st.integers(60, 900), st.integers(2, 37), st.sampled_from([1, 1, 2, 5])),
    scale=st.sampled_from([1e-25, 1, 1e25]),
    noise=st.sampled_from([1e-12, 1e-6, 1, 1e12]),
    offset=st.sampled_from([0, 0, 30, 1e9]),
    dtype=st.sampled_from([torch.bfloat16, torch.float32, torch.float64]),
    known=st.sampled_from([0, 1, 19]),
    transposed=st.booleans(),
    backend=st.sampled_from(ops.backends()),
    seed=seeds,
)
def test_the_kernel_picks_as_if_every_point_followed_every_label(
    shape, scale, noise, offset, dtype, known, transposed, backend, seed
):
    torch.manual_seed(seed)
    smooth = (torch.randn(shape[0], 3) @ torch.randn(3, shape[1] * shape[2])).double().tanh()
    values = (scale * (smooth + offset)).to(dtype).view(shape)
    values = values.permute(2, 1, 0).contiguous().permute(2, 1, 0) if transposed else values
    noise = noise * scale**2 * (0.1 + torch.rand(shape[0], shape[2]).double())
    with ops.using(backend):
        batch = regression.select(values, 40, noise, given=range(known))
    assert len({*batch.indices.tolist(), *range(known)}) == 40 + known
    posterior, left = Posterior(Outputs(values, noise, True), None), torch.arange(shape[0])
    for turn, point in enumerate([*range(known), *batch.indices.tolist()], -known):
        best = float(posterior.gains(left).max())
        _, gain = next(posterior.pick(torch.tensor([point]), -math.inf))
        if turn >= 0:
            assert [gain, float(batch.gains[turn])] == pytest.approx([best] * 2, rel=1e-7, abs=0)
        left = left[left != point]


def test_a_long_search_reports_progress_and_can_be_stopped():
    def stop(picks):
        raise KeyboardInterrupt(picks)

    posterior, reports = Posterior(Outputs(torch.randn(20_000, 100), 0.1, True), None), []
    posterior.pivots(600, reports.append)
    assert len(reports) > 1
    assert sum(reports) == 600
    with pytest.raises(KeyboardInterrupt, match=str(reports[0])):
        posterior.pivots(600, stop)


def test_a_linear_model_matches_its_closed_form():
    """Inputs on separate axes are independent, and a copy of a pick adds less."""
    layer = nn.Linear(3, 1)
    nn.init.ones_(layer.weight)
    x = torch.tensor([[3.0, 0, 0], [3, 0, 0], [0, 2, 0], [0, 0, 0.1]])
    batch = fb.acquire(nn.Sequential(nn.Dropout(0.5), layer), x, 3, noise=1.0, samples=2000, seed=0)
    assert batch.indices.tolist() == [0, 2, 1]
    assert_close(batch.gains, torch.tensor([10, 5, 1.9]).double().log() / 2, atol=0.01, rtol=0)


@pytest.mark.parametrize(("width", "pruned"), [(1, False), (2, False), (2, True)])
@pytest.mark.parametrize("row", [torch.zeros(6), torch.full([40], 0.1), *torch.randn(46).split(40)])
def test_equal_points_go_in_order(row, width, pruned):
    with few_leaders() if pruned else nullcontext():
        batch = regression.select(row[:, None].expand(300, -1, width), 300, 0.1)
    assert batch.indices.tolist() == list(range(300))
    ratio = 3000 * width * float(row.var(correction=0))
    assert batch.information == pytest.approx(math.log1p(ratio) / 2)


@given(
    shape=st.tuples(st.integers(1, 5), st.integers(2, 40)),
    copies=st.sampled_from([6, 130]),
    noise=st.sampled_from([1e-10, 1e-14, 1e-20, 1e-40]),
    seed=seeds,
)
def test_every_copy_is_picked_where_rounding_decides(backend, shape, copies, noise, seed):
    torch.manual_seed(seed)
    outputs = torch.randn(shape).double().repeat(copies, 1)
    batch = regression.select(outputs, len(outputs), noise)
    assert sorted(batch.indices.tolist()) == list(range(len(outputs)))


def test_pruning_changes_no_pick_in_a_batch_larger_than_t(monkeypatch):
    outputs = (torch.randn(3000, 4) @ torch.randn(4, 20)).tanh().view(3000, 10, 2)
    expected = regression.select(outputs, 60, 1e-6)
    monkeypatch.setitem(selection._HELD, "cpu", 500)
    monkeypatch.setattr("flashbald.regression.posterior._COVARIANCES", 0)
    assert regression.select(outputs, 60, 1e-6).indices.equal(expected.indices)


@pytest.mark.parametrize("setting", ["autocast", "mkldnn", "cuda"])
def test_torchs_precision_settings_change_nothing(setting, request):
    wide = (torch.randn(3000, 4) @ torch.randn(4, 40)).tanh().view(3000, 20, 2)
    expected, across = regression.select(wide, 30, 1e-3), regression.covariance(wide, 0.1)
    if setting != "autocast":
        matmul = getattr(torch.backends, setting).matmul
        request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
        matmul.fp32_precision = "tf32"
    with (
        few_leaders(),
        mock.patch("flashbald.regression.predictive._FEW_OUTPUTS", 0),
        torch.autocast("cpu", enabled=setting == "autocast"),
    ):
        assert regression.select(wide, 30, 1e-3).indices.equal(expected.indices)
        assert_close(regression.covariance(wide, 0.1), across)


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("samples", [4, 40])
def test_a_variance_past_float64_is_refused(pruned, width, samples):
    outputs = torch.randn(40, samples, width).double()
    outputs[7] *= 1e200
    with few_leaders() if pruned else nullcontext(), pytest.raises(ValueError, match="too large"):
        regression.select(outputs, 3, 1.0)
    with pytest.raises(ValueError, match="too large"):
        regression.select(outputs, 3, 1.0, given=[7])


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("scale", [1e-154, 1e154])
def test_units_at_the_ends_of_float64_change_nothing(scale, width):
    outputs = torch.randn(30, 8, width).double()
    found, expected = (regression.select(outputs * s, 5, s * s) for s in (scale, 1.0))
    assert found.indices.equal(expected.indices)
    assert_close(found.gains, expected.gains)


def test_other_methods():
    outputs = torch.randn(200, 30) * torch.rand(200, 1)
    top = regression.select(outputs, 5, 0.1, method="bald")
    assert top.indices.equal(outputs.var(1).topk(5).indices)
    assert top.information == pytest.approx(
        regression.select(outputs[top.indices], 5, 0.1).information
    )
    for method, ranked in ("power", 0), ("random", 0), (fb.BatchBALD(max_greedy=3), 3):
        batch = regression.select(outputs, 190, 0.1, method=method, seed=0, exclude=range(10))
        assert sorted(batch.indices.tolist()) == list(range(10, 200))
        assert batch.saturated_at == ranked
    with pytest.raises(ValueError, match="for regression, method must be"):
        regression.select(outputs, 5, 0.1, method="margin")
    with pytest.raises(ValueError, match="T=1 samples"):
        regression.select(outputs[:, :1], 5, 0.1)


@pytest.mark.parametrize(
    "noise", [0.1, "predicted", torch.rand(90) + 0.01, torch.rand(1, 3, 2) + 0.01]
)
def test_acquire(noise):
    model, x = nn.Sequential(*mlp()[:-1], regression.HeteroscedasticHead(64, 3)), torch.randn(90, 6)
    options = {"exclude": torch.arange(90) % 3 == 0, "seed": 4}
    expected = regression.select(fb.sample(model, x, 20, seed=4), 6, noise, **options)
    for pool in x, iter(x.split(11)):
        found = fb.acquire(model, pool, 6, noise=noise, samples=20, **options)
        assert found.indices.equal(expected.indices)


def test_acquire_names_the_cause():
    model, x = nn.Sequential(*mlp()[:-1], nn.Linear(64, 1)), torch.randn(20, 6)
    with pytest.raises(ValueError, match="pass noise="):
        fb.acquire(model, x, 2)
    x[7] = math.nan
    with pytest.raises(ValueError, match="in row 7"):
        fb.acquire(model, x, 2, noise=1, exclude=[0])
    assert len(fb.acquire(model, x, 2, noise=1, exclude=[7])) == 2
