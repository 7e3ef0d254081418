"""Each program runs on batchbald_redux and on the adapter, and must give the same."""

import gc
import math
import threading

import batchbald_redux.batchbald
import batchbald_redux.consistent_mc_dropout
import batchbald_redux.joint_entropy
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import flashbald as fb
from flashbald.compat import batchbald_redux as ours
from pools import ensemble, noise

POOL = ensemble(40, 12, 3).double().log_softmax(-1)
BOTH = ours, batchbald_redux


@pytest.fixture(autouse=True)
def _no_collections(monkeypatch):
    """The host collects garbage at every step, which takes seconds."""
    monkeypatch.setattr(gc, "collect", lambda: 0)


@pytest.mark.parametrize("size", [0, 1, 4, 99])
def test_batches_equal_the_hosts(size):
    for name, more in ("get_batchbald_batch", [1000]), ("get_bald_batch", []):
        pool = POOL[:6] if size == 99 else POOL
        found, expected = (
            getattr(m.batchbald, name)(pool, size, *more, dtype=torch.float64) for m in BOTH
        )
        assert found.indices == expected.indices
        assert found.scores == pytest.approx(expected.scores)
        assert type(found.indices) is type(found.scores) is list


@pytest.mark.parametrize("pool", [POOL, POOL.float(), POOL[:, :1], POOL[:0]])
def test_entropies_equal_the_hosts(pool):
    for name in "compute_entropy", "compute_conditional_entropy":
        found = getattr(ours, name)(pool)
        expected = getattr(batchbald_redux.batchbald, name)(pool) if len(pool) else found[:0]
        assert_close(found, expected.double(), atol=1e-5, rtol=0)


def test_no_cap_on_greedy_picks_and_few_configurations_do_not_stop_them():
    weak = noise(100, 20, 3, scale=0.1).log_softmax(-1)
    scores = torch.tensor(ours.get_batchbald_batch(weak, 30, 20).scores)
    assert (scores.diff() > 0).all()


def test_a_saturated_batch_has_distinct_picks_and_scores_up_to_ln_k():
    sharp = (50 * noise(200, 8, 4)).softmax(-1).log()
    batch = ours.get_batchbald_batch(sharp, 150, 1000)
    assert len(set(batch.indices)) == 150
    assert batch.scores == sorted(batch.scores)
    assert batch.scores[-1] <= math.log(8)


def test_exact_joint_entropy_equals_the_hosts():
    def program(module):
        joint = module.joint_entropy.ExactJointEntropy.empty(12, dtype=torch.float64)
        seen, out = [joint.compute(), joint.compute_batch(POOL)], torch.zeros(40).double()
        assert joint.add_variables(POOL[:3]).compute_batch(POOL, out) is out
        return [*seen, out, joint.compute(), joint.joint_probs_M_K]

    assert_close(*map(program, BOTH))


def test_dynamic_joint_entropy_follows_the_exact_one():
    joint = ours.DynamicJointEntropy(20_000, 10, 12, 3, torch.float64)
    exact = batchbald_redux.joint_entropy.ExactJointEntropy.empty(12, dtype=torch.float64)
    for points in POOL[:10].split(5):
        assert joint.add_variables(points) is joint
        exact.add_variables(points)
        close = {"atol": 0.05 if joint.N > 9 else 1e-9, "rtol": 0}
        assert_close(joint.compute(), exact.compute(), **close)
        assert_close(joint.compute_batch(POOL), exact.compute_batch(POOL), **close)
    assert isinstance(joint.inner, ours.SampledJointEntropy)
    with pytest.raises(ValueError, match="max_N is 10"):
        joint.add_variables(POOL[:1])


def test_a_sampled_joint_can_be_extended_and_does_not_underflow():
    joint = ours.SampledJointEntropy.sample(POOL[:2].exp(), 6000).add_variables(POOL[2:5], 20_000)
    assert joint.sampled_joint_probs_M_K.shape == (20_000, 12)
    assert float(joint.compute()) == pytest.approx(fb.joint_entropy(POOL[:5]), abs=0.05)
    many = ours.SampledJointEntropy.sample(torch.full((500, 4, 10), 0.1), 8)
    assert float(many.compute()) == pytest.approx(500 * math.log(10))


def network(module, p=0.5):
    layers = module.consistent_mc_dropout

    class Network(layers.BayesianModule):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(
                *(nn.Conv2d(1, 8, 3), layers.ConsistentMCDropout2d(p), nn.ReLU(), nn.Flatten()),
                *(nn.Linear(32, 16), layers.ConsistentMCDropout(p), nn.Linear(16, 3)),
            )

        def mc_forward_impl(self, x):
            return self.body(x).log_softmax(1)

    torch.manual_seed(0)
    return Network()


def test_the_layers_equal_the_hosts_given_its_masks():
    x, (model, host) = torch.randn(5, 1, 4, 4), (network(m, 0.3).eval() for m in BOTH)
    model.load_state_dict(host.state_dict())
    expected, first = host(x, 7), model(x, 7)
    assert_close(model(x[3:], 7), first[3:])
    for i in 1, 5:
        assert model.body[i].mask.shape == host.body[i].mask.shape
        model.body[i].mask = host.body[i].mask
    assert_close(model(x, 7), expected)
    assert not model.eval()(x, 7).allclose(expected)
    assert model(x, 2).shape == (5, 2, 3)


def test_masks_have_the_right_rate_and_are_shared_only_in_evaluation():
    model = ours.BayesianModule()
    model.layer = ours.ConsistentMCDropout(0.2)
    model.mc_forward_impl = model.layer.forward
    for training in True, False:
        out = model.train(training)(torch.ones(2, 1000), 10)
        assert float((out == 0).float().mean()) == pytest.approx(0.2, abs=0.02)
        assert float(out.max()) == 1.25
        assert out[0].equal(out[1]) != training


def test_k_belongs_to_the_running_call():
    seen = []

    class Model(ours.BayesianModule):
        def mc_forward_impl(self, x):
            other = threading.Thread(target=lambda: seen.append(self.k))
            other.start()
            other.join()
            seen.append(ours.BayesianModule.k)
            return x

    Model()(torch.ones(1), 3)
    assert seen == [None, 3]


def test_a_whole_loop_runs_and_acquire_takes_the_same_model():
    model, x = network(ours), torch.randn(60, 1, 4, 4)
    y, known = x.flatten(1)[:, :3].argmax(1), [0, 1, 2]
    optimiser = torch.optim.Adam(model.parameters())
    for _ in range(3):
        nn.functional.nll_loss(model.train()(x[known], 1).squeeze(1), y[known]).backward()
        optimiser.step()
        pool = [i for i in range(60) if i not in known]
        model.eval()
        log_probs = torch.cat([model(some, 10) for some in x[pool].split(16)])
        found, expected = (
            m.batchbald.get_batchbald_batch(log_probs.detach().double(), 3, 1000, torch.float64)
            for m in BOTH
        )
        assert found.indices == expected.indices
        known += [pool[i] for i in found.indices]
    assert_close(fb.sample(model, x, 5, seed=0), fb.reference.sample(model, x, 5, seed=0))
    assert float(fb.acquire(model, x, 3).gains.min()) > 0
