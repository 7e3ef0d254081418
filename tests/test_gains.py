"""Posteriors, groups and gains against the reference, and the reference against brute force."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import flashbald as fb
from flashbald import ops, reference
from pools import edges, ensemble, noise, seeds


def brute_force(p):
    """The joint entropy and information of [n, T, C] probabilities, one labelling at a time."""
    entropy = 0.0
    for labels in itertools.product(range(p.shape[2]), repeat=len(p)):
        chance = float(p[range(len(p)), :, labels].prod(0).mean())
        entropy -= chance * math.log(chance) if chance else 0
    return entropy, entropy - float(torch.special.entr(p).sum() / p.shape[1])


def everyone(values, probabilities=False):
    return ops.Points(values, torch.arange(len(values)), probabilities)


@given(shape=st.tuples(st.integers(1, 4), st.integers(2, 6), st.integers(2, 4)), seed=seeds)
def test_joint_measures_equal_brute_force(backend, shape, seed):
    p = noise(*shape, seed).double().softmax(-1)
    for module in fb, reference:
        found = module.joint_entropy(p), module.joint_information(p)
        assert found == pytest.approx(brute_force(p), abs=1e-11)


@given(seed=seeds)
def test_the_reference_is_greedy_on_brute_force(seed):
    p = noise(7, 5, 3, seed).double().softmax(-1)
    picks = []
    for _ in range(3):
        rest = [x for x in range(7) if x not in picks]
        picks.append(max(rest, key=lambda x: brute_force(p[[*picks, x]])[1]))
    batch = reference.select(p, 3)
    assert batch.indices.tolist() == picks
    assert batch.information == pytest.approx(brute_force(p[picks])[1])
    assert float(batch.gains.sum()) == pytest.approx(batch.information)


@given(
    shape=st.tuples(edges(most=65), edges(2), edges(2, 33)),
    picks=st.integers(0, 6),
    draws=st.sampled_from([0, 1, 5]),
    precise=st.booleans(),
    scale=st.sampled_from([0.5, 3, 40]),
    seed=seeds,
)
def test_gains_equal_the_reference(backend, shape, picks, draws, precise, scale, seed):
    picks = picks if draws else min(picks, 2)
    logits = noise(*shape, seed, scale)
    picked = noise(picks, *shape[1:], seed + 1, scale).double().softmax(-1)
    w, r = reference.posteriors(picked, draws, seed)
    joint = ops.posteriors(picked, draws, seed)
    assert joint.entropy == pytest.approx(float(w @ torch.special.entr(r).sum(-1)), abs=1e-11)
    assert_close(joint.mass.sum(0), w @ r)
    expected = reference.gains(logits.double().softmax(-1), w, r)
    found = ops.gains(everyone(logits), joint.mass, 0.0, precise)
    assert_close(found, expected, atol=ops.rounding(*shape[1:], precise), rtol=0)


@given(
    samples=edges(2, 65),
    picks=st.integers(1, 8),
    wanted=edges(),
    tolerance=st.sampled_from([0, 1e-6, 1e-3, 0.1, 10]),
    seed=seeds,
)
def test_groups_and_tolerances_only_overstate_a_gain(
    backend, samples, picks, wanted, tolerance, seed
):
    logits = ensemble(20, samples, 4, seed)
    mass = ops.posteriors(logits[:picks].double().softmax(-1), 9, seed).mass
    exact = ops.gains(everyone(logits), mass, 0.0, True)
    excess = ops.gains(everyone(logits), mass, tolerance, True) - exact
    assert -1e-12 <= excess.min() <= excess.max() <= tolerance + 1e-12

    coarse, labels = ops.groups(mass, wanted)
    fine, _ = ops.groups(mass, 3 * wanted, labels)
    assert_close(coarse, torch.zeros_like(coarse).index_add(0, labels, mass))
    above, between = (ops.gains(everyone(logits), m, 0.0, True) for m in (coarse, fine))
    assert (above >= between - 1e-12).all()
    assert (between >= exact - 1e-12).all()


def test_sampled_estimates_converge_to_the_enumerated_value():
    logits = ensemble(9, 10, 5, spread=0.3)
    exact = fb.joint_information(logits, configurations=5**8)

    def error(budget):
        estimates = [fb.joint_information(logits, configurations=budget, seed=s) for s in range(12)]
        return float((torch.tensor(estimates) - exact).square().mean().sqrt())

    assert error(100_000) < error(1000) / 4 < error(10) / 16
    assert error(100_000) < 0.003


@given(seed=seeds)
def test_greedy_reaches_its_guarantee(seed):
    p = ensemble(7, 6, 2, seed).double().softmax(-1)
    best = max(brute_force(p[list(some)])[1] for some in itertools.combinations(range(7), 3))
    assert (1 - 1 / math.e) * best <= fb.select(p, 3).information <= best + 1e-9
