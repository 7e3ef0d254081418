import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset

import flashbald as fb
from labelling import IDS, TRUTH, X, evaluate, oracle, train


@pytest.fixture
def path(tmp_path):
    return tmp_path / "campaign.json"


@pytest.fixture
def model():
    return train(IDS[:9], oracle(IDS[:9]))


def test_a_run_labels_up_to_its_budget_and_records_its_curve(path):
    before = torch.get_rng_state()
    with fb.Campaign(path, X, IDS, seed=0) as campaign:
        assert campaign.run(train, oracle, 8, 30, evaluate, samples=20) is not None
    state = fb.Campaign.read(path)
    assert [entry["labels"] for entry in state.curve] == [8, 16, 24, 30]
    assert state.curve[-1]["accuracy"] > 0.8
    assert list(state.labels.items()) == [(i, TRUTH[i]) for batch in state.batches for i in batch]
    assert torch.get_rng_state().equal(before)


def test_a_run_ends_when_the_pool_does(path):
    with fb.Campaign(path, X[:10], IDS[:10]) as campaign:
        campaign.skip(IDS[:1])
        campaign.run(train, oracle, 4, 100, samples=5)
        assert sorted(campaign.state.labels) == IDS[1:10]


def test_people_who_answer_later_get_the_same_batches_as_an_oracle(path, tmp_path):
    with fb.Campaign(tmp_path / "at once", X, IDS, seed=1) as campaign:
        campaign.run(train, oracle, 4, 12, evaluate, samples=10)
        expected = campaign.state
    for _ in range(3):
        with fb.Campaign(path, X, IDS, seed=1) as campaign:
            assert campaign.run(train, None, 4, 12, evaluate, samples=10) is None
        for part in slice(1), slice(None):
            with fb.Campaign(path) as campaign:
                campaign.tell(ids := campaign.state.pending[part], oracle(ids))
    with fb.Campaign(path, X, IDS) as campaign:
        campaign.run(train, None, 4, 12, evaluate, samples=10)
        assert campaign.state == expected


def test_a_second_batch_does_not_repeat_the_first(path, model):
    with fb.Campaign(path, X.repeat(4, 1), seed=0) as campaign:
        first, second = ({i % 120 for i in campaign.ask(model, 2)} for _ in range(2))
        assert len(first | second) == 4


def test_what_is_labelled_pending_or_skipped_is_not_offered(path, model):
    with fb.Campaign(path, X[:12], IDS[:12]) as campaign:
        a, b, c, d = campaign.ask(model, 4)
        campaign.tell({a: 0})
        campaign.skip([b])
        campaign.release([c])
        assert (campaign.state.pending, campaign.state.skipped) == ([d], [b])
        assert campaign.remaining() == 9
        assert set(campaign.ask(model, 5) + campaign.ask(None, 4)) == set(IDS[:12]) - {a, b, d}
        with pytest.raises(ValueError, match="larger than the pool"):
            campaign.ask(model, 1)


def test_ids_stay_put_as_the_pool_changes(path, model):
    with fb.Campaign(path, X[:40], IDS[:40]) as campaign:
        asked = campaign.ask(model, 6)
        campaign.tell(asked[:3], oracle(asked[:3]))
    rows = [i for i in torch.randperm(120).tolist() if IDS[i] not in asked[2:4]]
    with fb.Campaign(path, X[rows], np.array(IDS)[rows]) as campaign:
        assert X[rows][campaign.positions(["point 100"])].equal(X[100:101])
        assert set(campaign.ask(model, 114)) == set(IDS) - set(asked)
        campaign.tell(asked[3:], oracle(asked[3:]))
        assert list(campaign.state.labels) == asked


FORMS = [
    lambda x: x.double().numpy(),
    lambda x: x.half(),
    lambda x: (x, torch.rand(len(x))),
    lambda x: {"input": x, "labels": torch.rand(len(x))},
    lambda x: {"input": x.tolist()},
    lambda x: torch.cat([x, torch.zeros(len(x), 3)], 1),
    lambda x: DataLoader(TensorDataset(x, torch.rand(len(x))), 7, shuffle=True),
]


@pytest.mark.parametrize("form", FORMS)
def test_a_pool_is_known_by_its_inputs_in_any_form(path, form):
    fb.Campaign(path, X[:100]).close()
    before = path.read_bytes()
    for other, ids in (X + 0.1, None), (X.flip(0), None), (X[1:], None), (X, IDS):
        with pytest.raises(ValueError, match="not the pool"):
            fb.Campaign(path, form(other), ids)
        assert path.read_bytes() == before
    fb.Campaign(path, form(X)).close()
    fb.Campaign(path, -X, trust_pool=True).close()
    fb.Campaign(path, -X).close()


def test_an_augmented_pool_is_known_by_its_ids(path):
    class Flipped(Dataset):
        def __len__(self):
            return len(X)

        def __getitem__(self, i):
            return X[i].flip(0) if torch.rand(()) < 0.5 else X[i]

    for seed in range(3):
        torch.manual_seed(seed)
        with fb.Campaign(path, Flipped()) as campaign:
            assert campaign.remaining() == 120


def test_a_noisy_pool_gives_the_same_picks_whatever_torchs_seed(tmp_path, model):
    class Noisy(TensorDataset):
        def __getitem__(self, i):
            return X[i] + torch.randn(4)

    for name in "ab":
        with fb.Campaign(tmp_path / name, Noisy(X), seed=0) as campaign:
            campaign.ask(model, 5)
        torch.manual_seed(1)
    assert fb.Campaign.read(tmp_path / "a").pending == campaign.state.pending


@pytest.mark.parametrize(
    "pools",
    [
        [np.array([Path(f"{folder}/{i}.png") for i in range(50)]) for folder in ("cats", "dogs")],
        [torch.cat([x, torch.full((120, 1), 1.7e9)], 1) for x in (X, X.flip(0))],
        [X, torch.cat([X[:117], X[118:]])],
    ],
)
def test_pools_that_are_nearly_alike_are_told_apart(path, pools):
    fb.Campaign(path, pools[0]).close()
    with pytest.raises(ValueError, match="not the pool"):
        fb.Campaign(path, pools[1])


def test_an_oracle_may_tell_as_it_goes(path):
    with fb.Campaign(path, X, IDS) as campaign:

        def with_an_extra(ids):
            campaign.tell({extra: TRUTH[extra]})
            yield from oracle(ids)

        extra = min(set(IDS) - set(campaign.ask(None, 4)))
        campaign.run(train, with_an_extra, 4, 5)
        assert extra in campaign.state.labels
        campaign.run(train, lambda ids: campaign.tell(ids, oracle(ids)), 4, 13, samples=5)
        assert len(campaign.state.labels) == 13


def test_answers_keyed_by_row_number_are_refused(path):
    with fb.Campaign(path, X, seed=0) as campaign:
        with pytest.raises(ValueError, match="not asked for"):
            campaign.run(train, lambda ids: dict(enumerate([0] * len(ids))), 3, 9)
        assert not campaign.state.labels


def test_answers_from_many_threads_all_arrive(path):
    with fb.Campaign(path, X, IDS) as campaign, ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda i: campaign.tell({i: TRUTH[i]}), IDS[:40]))
    assert fb.Campaign.read(path).labels == {i: TRUTH[i] for i in IDS[:40]}


def test_labels_come_back_as_plain_values_and_change_only_on_request(path):
    with fb.Campaign(path, X) as campaign:
        campaign.tell(torch.tensor([3, 4]), torch.tensor([[0.5, 1], [2, 3]]))
        campaign.tell({np.int64(5): np.int8(1), 3: (0.5, 1)})
        campaign.tell({4: "cat"}, overwrite=True)
        campaign.state.labels[3].clear()
        assert campaign.state.labels == {3: [0.5, 1], 4: "cat", 5: 1}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.tell({1: 0, 0: 2}), "0 already has the label 1"),
        (lambda c: c.tell({1: 0, 500: 2}), "knows no id 500"),
        (lambda c: c.tell({"1": 0}), "there is 1, but numbers and text differ"),
        (lambda c: c.tell([1, 1], [0, 1]), "more than once"),
        (lambda c: c.tell([1, 2], [0]), "1 labels for 2 ids"),
        (lambda c: c.tell([1.0], [0]), "integer or text"),
        (lambda c: c.tell([1]), "tell takes"),
        (lambda c: c.tell({1: math.nan}), "label of 1 cannot be stored"),
        (lambda c: c.tell({1: object()}), "label of 1 cannot be stored"),
        (lambda c: c.tell({1: None}), "is None"),
        (lambda c: c.skip([0]), "already has a label"),
        (lambda c: c.skip("12"), "list of ids"),
        (lambda c: c.record(labels=3), "counts the labels itself"),
        (lambda c: c.ask(None, 3, seed=1), "does not take seed"),
        (lambda c: c.ask(torch.nn.Linear(4, 3), 3), "no .*dropout"),
        (lambda c: c.set_pool(X, range(5)), "5 ids for a pool of 120"),
        (lambda c: c.set_pool({"x": X, "names": ["a", "b"]}), "different lengths"),
        (lambda c: c.set_pool(DataLoader(X, sampler=range(9))), "covers 9"),
        (lambda c: c.set_pool(DataLoader(X, None)), "batch_size=None"),
        (lambda c: c.set_pool(iter(X)), "cannot look up points"),
        (lambda c: c.run(lambda *_: None, None, 3, 9), "must return the model"),
    ],
)
def test_bad_input_changes_nothing(path, call, message):
    with fb.Campaign(path, X) as campaign:
        campaign.tell({0: 1})
        before = campaign.state
        with pytest.raises((TypeError, ValueError), match=message):
            call(campaign)
        assert campaign.state == fb.Campaign.read(path) == before
