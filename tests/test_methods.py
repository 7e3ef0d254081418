import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import flashbald as fb
from flashbald import reference
from flashbald.selection.methods import SCORE_NAMES
from pools import edges, ensemble, seeds
from test_select import assert_same_batch

KINDS = fb.Power, fb.Softmax, fb.SoftRank


@given(st.sampled_from(KINDS), st.sampled_from(SCORE_NAMES), st.sampled_from([0, 1, 8]), seeds)
@pytest.mark.usefixtures("either_scoring")
def test_sampling_any_score_equals_the_reference(kind, score, exponent, seed):
    pool, method = ensemble(70, 9, 4, seed), kind(exponent, score)
    for method in method, fb.BatchBALD(2, method):  # noqa: B020
        assert_same_batch(pool, 20, method=method, seed=seed, exclude=[3], given=[5])


@pytest.mark.parametrize("kind", KINDS)
def test_the_first_draw_has_the_stated_odds(kind):
    pool = ensemble(5, 10, 3, spread=1)
    bald = fb.bald(pool)
    ranks = bald.argsort(descending=True).argsort() + 1
    weights = {fb.Power: bald, fb.Softmax: bald.exp(), fb.SoftRank: 1 / ranks}[kind] ** 2
    firsts = torch.cat([fb.select(pool, 1, method=kind(2), seed=s).indices for s in range(2000)])
    assert_close(firsts.bincount(minlength=5) / 2000, weights / weights.sum(), atol=0.035, rtol=0)


@given(shape=st.tuples(edges(1, 33), edges(2, 33), edges(2, 17)), targets=edges(1, 9), seed=seeds)
def test_epig_equals_its_definition(backend, shape, targets, seed):
    pool, targets = ensemble(shape[0] + targets, *shape[1:], seed).split([shape[0], targets])
    expected = reference.epig(pool, targets)
    assert_close(fb.epig(pool, targets), expected.float(), atol=2e-5, rtol=0)
    assert_close(fb.epig(pool.double(), targets), expected, atol=1e-12, rtol=0)


def test_epig_is_the_mean_information_between_labels():
    both = ensemble(30, 12, 4)
    pairs = torch.stack([fb.mutual_information(both, j)[3:] for j in range(3)])
    assert_close(fb.epig(both[3:].double(), both[:3]), pairs.mean(0))


def test_epig_ignores_disagreement_that_no_target_shares():
    first, second = torch.eye(2)[[0, 0, 1, 1]], torch.eye(2)[[0, 1, 0, 1]]
    pool = torch.stack([first, second, torch.full((4, 2), 0.5)])
    assert fb.epig(pool, second[None]).tolist() == pytest.approx([0, math.log(2), 0], abs=1e-6)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: fb.Power(2, x)])
def test_epig_selects(cuda, wrap):
    pool, targets = ensemble(80, 12, 4).split([70, 10])
    batch = assert_same_batch(pool, 9, method=wrap(fb.EPIG(targets)), seed=0, exclude=[1])
    found = fb.select(pool.to(cuda), 9, method=wrap(fb.EPIG(targets)), seed=0, exclude=[1])
    assert found.indices.equal(batch.indices)


def network():
    return nn.Sequential(nn.Linear(5, 32), nn.ReLU(), nn.Dropout(0.5), nn.Linear(32, 3))


def test_acquire_samples_the_targets_with_the_pools_masks():
    model, x, targets = network(), 3 * torch.randn(200, 5), 3 * torch.randn(20, 5)
    pool, theirs = (fb.sample(model, inputs, seed=4) for inputs in (x, targets))
    batch = fb.acquire(model, x, 5, method=fb.EPIG(targets), seed=4)
    assert batch.indices.equal(reference.epig(pool, theirs).topk(5).indices)


@given(st.sets(st.integers(0, 59), max_size=5), st.sampled_from([30, 1000]), seeds)
@pytest.mark.usefixtures("either_scoring")
def test_going_on_from_given_points_equals_the_reference(backend, known, configurations, seed):
    options = {"given": known, "exclude": range(0, 60, 7), "configurations": configurations}
    batch = assert_same_batch(ensemble(60, 20, 3, seed), 6, seed=seed, **options)
    assert not known & set(batch.indices.tolist())


def test_two_batches_are_one_batch_in_two_parts():
    pool = ensemble(50, 40, 3).repeat(3, 1, 1)
    whole, first = fb.select(pool, 6), fb.select(pool, 3)
    second = fb.select(pool, 3, given=first.indices)
    assert second.indices.equal(whole.indices[3:])
    assert first.information + second.information == pytest.approx(whole.information)
    assert not fb.select(pool, 3, exclude=first.indices).indices.equal(second.indices)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("noise", [None, 0.1])
def test_acquire_runs_given_points_even_if_they_are_excluded(stream, noise):
    model, x = network(), 3 * torch.randn(60, 5)
    outputs, options = fb.sample(model, x, seed=1), {"seed": 1, "exclude": range(30)}
    select = fb.select if noise is None else lambda *a, **k: fb.regression.select(*a, noise, **k)
    options["given"] = [2, *select(outputs, 2, **options).indices.tolist()]
    batch = fb.acquire(model, list(x.split(7)) if stream else x, 4, noise=noise, **options)
    assert batch.indices.equal(select(outputs, 4, **options).indices)


@pytest.mark.parametrize("shape", [(40, 12), (40, 12, 2)])
def test_regression_goes_on_from_given_points(shape):
    outputs, options = torch.randn(shape), {"given": [3, 8, 20], "exclude": [1, 3]}
    found, expected = (m.regression.select(outputs, 15, 0.1, **options) for m in (fb, reference))
    assert found.indices.equal(expected.indices)
    assert found.information == pytest.approx(expected.information)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"given": [10]}, "given has index 10"),
        (lambda: {"given": range(9)}, "has 1 points that are not excluded"),
        (lambda: {"method": fb.Softmax(score="variance")}, "score must be one of"),
        (lambda: {"method": fb.SoftRank(-1)}, "exponent must be"),
        (lambda: {"method": fb.EPIG(torch.randn(2, 5, 3))}, r"\[T, C\] = \[5, 3\], but"),
        (lambda: {"method": fb.EPIG(torch.full((2, 4, 3), math.nan))}, "targets: .*NaN in row 0"),
        (lambda: {"method": fb.EPIG(torch.empty(0, 4, 3))}, "targets: .*empty"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        fb.select(ensemble(10, 4, 3), 2, **options())


@pytest.mark.parametrize("module", [fb, reference])
def test_only_methods_that_need_a_seed_draw_one(module):
    pool, before = ensemble(30, 9, 4), torch.get_rng_state()
    found, expected = (module.select(pool, 9, method="bald", seed=seed) for seed in (None, 0))
    assert found.information == expected.information
    assert torch.get_rng_state().equal(before)
    drawn = module.select(pool, 9, method="power").indices
    torch.set_rng_state(before)
    seed = int(torch.randint(2**63 - 1, ()))
    assert module.select(pool, 9, method="power", seed=seed).indices.equal(drawn)
