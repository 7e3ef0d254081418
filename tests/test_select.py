import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import flashbald as fb
from flashbald import reference
from flashbald.selection.methods import METHOD_NAMES
from pools import edges, ensemble, noise, seeds


def assert_same_batch(predictions, batch_size, **options):
    found, expected = (m.select(predictions, batch_size, **options) for m in (fb, reference))
    assert found.indices.tolist() == expected.indices.tolist()
    assert found.saturated_at == expected.saturated_at
    assert_close(found.gains.cpu(), expected.gains, atol=1e-10, rtol=0)
    assert found.information == pytest.approx(expected.information, abs=1e-9)
    return found


@given(
    make=st.sampled_from([noise, ensemble]),
    shape=st.tuples(edges(8), edges(2, 33), edges(2, 17)),
    configurations=st.sampled_from([1, 300, 1000]),
    seed=seeds,
)
@pytest.mark.usefixtures("either_scoring")
def test_picks_equal_exhaustive_search(backend, make, shape, configurations, seed):
    assert_same_batch(make(*shape, seed), 6, configurations=configurations, seed=seed)


@pytest.mark.parametrize("spread", [0.003, 0.1, 0.6])
def test_pruning_changes_no_pick_in_a_large_pool(backend, spread):
    assert_same_batch(ensemble(1500, 24, 4, spread=spread), 8, configurations=1500, seed=1)


@pytest.mark.parametrize("method", [*METHOD_NAMES, fb.Power(3), fb.BatchBALD(max_greedy=2)])
@pytest.mark.usefixtures("either_scoring")
def test_every_method_equals_the_reference(backend, method):
    batch = assert_same_batch(
        ensemble(90, 12, 4), 30, method=method, configurations=500, seed=3, exclude=range(0, 90, 4)
    )
    assert batch.indices.dtype == torch.int64
    assert (batch.indices % 4 != 0).all()


def test_the_reference_equals_batchbald_redux_while_enumeration_is_exact():
    peer = pytest.importorskip("batchbald_redux.batchbald")
    log_p = ensemble(40, 12, 4).double().log_softmax(-1)
    theirs = peer.get_batchbald_batch(log_p, 4, 10_000, dtype=torch.float64)
    ours = reference.select(log_p, 4)
    assert ours.indices.tolist() == theirs.indices
    assert ours.gains.cumsum(0).tolist() == pytest.approx(theirs.scores, abs=1e-10)


@pytest.mark.parametrize("method", ["batchbald", "bald", "margin"])
@pytest.mark.usefixtures("either_scoring")
def test_ties_go_to_the_lowest_index(backend, method):
    pool = ensemble(20, 16, 3).repeat(30, 1, 1)
    picks = assert_same_batch(pool, 4, method=method, seed=0).indices.tolist()
    assert picks[0] < 20
    assert all(pick < 20 or pick - 20 in picks[:i] for i, pick in enumerate(picks))


def _with_zeros():
    p = ensemble(60, 20, 5).softmax(-1)
    p[p < 0.1] = 0
    return p / p.sum(-1, keepdim=True)


HARD = {
    "zero probabilities": _with_zeros,
    "-inf log-probabilities": lambda: _with_zeros().log(),
    "one-hot": lambda: torch.eye(5)[ensemble(60, 20, 5).argmax(-1)],
    "huge logits": lambda: ensemble(60, 20, 5) * 1e30,
    "float16": lambda: ensemble(60, 20, 5).softmax(-1).half(),
    "bfloat16": lambda: ensemble(60, 20, 5).softmax(-1).bfloat16(),
    "2 classes": lambda: ensemble(60, 20, 2),
    "100 classes": lambda: ensemble(60, 20, 100),
    "1000 classes": lambda: ensemble(30, 8, 1000),
    "equal points": lambda: ensemble(1, 20, 5).expand(60, -1, -1),
    "equal rows": lambda: torch.full((60, 20, 5), 0.2),
}


@pytest.mark.parametrize("case", HARD)
@pytest.mark.parametrize("configurations", [7, 500])
@pytest.mark.usefixtures("either_scoring")
def test_hard_pools_give_finite_gains_and_distinct_picks(backend, case, configurations):
    pool = HARD[case]()
    batch = assert_same_batch(pool, 12, configurations=configurations, seed=0)
    assert len(batch.indices.unique()) == 12
    assert (batch.gains.isfinite() & (batch.gains >= 0)).all()
    assert 0 <= batch.information <= math.log(pool.shape[1])


@pytest.mark.parametrize("method", ["batchbald", fb.BatchBALD(max_greedy=None)])
def test_a_batch_of_hundreds_saturates_and_is_filled(method):
    batch = fb.select(ensemble(600, 30, 5), 500, method=method, seed=0)
    assert len(batch.indices.unique()) == 500
    assert (batch.gains[: batch.saturated_at] > 0).all()
    assert (batch.gains[batch.saturated_at :] == 0).all()


def test_weak_disagreement_stops_at_max_greedy():
    pool = ensemble(100, 30, 3, spread=0.01)
    assert fb.select(pool, 25, configurations=500).saturated_at == 20
    assert fb.select(pool, 25, configurations=500, method=fb.BatchBALD(None)).saturated_at is None


@pytest.mark.usefixtures("either_scoring")
def test_points_with_equal_samples_gain_exactly_zero_and_come_last(backend):
    pool = ensemble(10, 9, 3)
    pool[2:] = pool[2:, :1].clone()
    batch = fb.select(pool, 10, seed=0)
    assert set(batch.indices[:2].tolist()) == {0, 1}
    assert batch.gains[2:].count_nonzero() == 0


@pytest.mark.parametrize("exponent", [0, 1, 2])
def test_power_samples_in_proportion(exponent):
    pool = ensemble(4, 9, 3)
    weights = fb.bald(pool) ** exponent
    picks = [fb.select(pool, 1, method=fb.Power(exponent), seed=s).indices for s in range(1500)]
    shares = torch.cat(picks).bincount(minlength=4) / 1500
    assert_close(shares, weights / weights.sum(), atol=0.04, rtol=0)


def test_torch_governs_the_default_seed():
    pool, picks = ensemble(200, 9, 3), []
    for seed in 1, 1, 2:
        torch.manual_seed(seed)
        picks.append(fb.select(pool, 5, method="random").indices.tolist())
    assert picks[0] == picks[1] != picks[2]


def test_every_spelling_of_exclude_agrees():
    pool = ensemble(30, 9, 3)
    taken = fb.select(pool, 3, seed=0).indices
    pool[taken] = math.nan  # Excluded rows are never read.
    mask = torch.zeros(30, dtype=torch.bool).index_fill(0, taken, True)
    spellings = taken, taken.tolist(), set(taken.tolist()), taken.numpy(), mask, mask.tolist()
    (picks,) = {tuple(fb.select(pool, 27, seed=0, exclude=e).indices.tolist()) for e in spellings}
    assert sorted([*picks, *taken.tolist()]) == list(range(30))


def _spoiled(value, where=(17, 2, 1), probabilities=False):
    pool = noise(40, 5, 3)
    pool = pool.softmax(-1) if probabilities else pool
    pool[where] = value
    return pool


@pytest.mark.parametrize(
    ("pool", "options", "message"),
    [
        (_spoiled(math.nan), {}, "NaN in row 17"),
        (_spoiled(math.nan), {"exclude": [0, 1]}, "NaN in row 17"),
        (_spoiled(math.nan, probabilities=True), {}, "NaN in row 17"),
        (_spoiled(math.nan, (0, 0, 0)).half(), {"method": "margin"}, "NaN in row 0"),
        (_spoiled(math.inf), {}, r"\+inf in row 17"),
        (_spoiled(-math.inf, (17, 2)), {}, "-inf for every class in row 17"),
        (_spoiled(-1, probabilities=True), {"kind": "probs"}, "negative probability in row 17"),
        (torch.ones(5, 3), {}, "3 axes"),
        (noise(5, 1, 3), {}, "T=1"),
        (noise(5, 3, 1), {}, "C=1"),
        (noise(0, 5, 3), {}, "empty"),
        (noise(1, 5, 3), {}, "larger than the pool"),
        (noise(3, 5, 3), {"exclude": [0, 1]}, "1 points that are not excluded"),
        (noise(3, 5, 3), {"exclude": [-1]}, "index -1"),
        (noise(3, 5, 3), {"exclude": [True]}, "mask of 1"),
        (noise(3, 5, 3), {"exclude": [0.5]}, "integer"),
        (noise(3, 5, 3), {"method": "best"}, "method must be"),
        (noise(3, 5, 3), {"kind": "odds"}, "kind must be"),
        (noise(3, 5, 3), {"seed": 0.5}, "seed must be"),
        (noise(3, 5, 3), {"configurations": 0}, "at least 1"),
        (noise(3, 5, 3), {"configurations": 10**9}, "past the limit"),
        (np.ones((3, 5, 3), int), {}, "floating"),
    ],
)
@pytest.mark.usefixtures("either_scoring")
def test_bad_input_names_its_cause(backend, pool, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fb.select(pool, 2, **options)


@pytest.mark.usefixtures("either_scoring")
def test_top_k_by_spread_survives_a_first_sample_that_is_an_outlier(backend):
    yes = 1e-3 * torch.rand(300, 1).expand(300, 4000).clone()
    yes[:, 0] = 1
    pool = torch.stack([1 - yes, yes], -1)
    found, expected = (
        m.select(pool, 5, method="mean_std", configurations=1) for m in (fb, fb.reference)
    )
    assert found.indices.equal(expected.indices)
