"""Pools of every kind, and `acquire` on them."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils import data
from tqdm import tqdm

import flashbald as fb
from networks import Net, mlp

X = torch.randn(23, 6, generator=torch.Generator().manual_seed(0))
LABELLED = data.TensorDataset(X, torch.arange(23) % 3)


class Items(data.Dataset):
    def __init__(self, item):
        self.item, self.read = item, []

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        self.read.append(index)
        return self.item(X[index])


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(X)


POOLS = {
    "tensor": lambda: X,
    "array": lambda: X.numpy(),
    "float64 array": lambda: X.numpy().astype(">f8"),
    "dict": lambda: {"x": X, "labels": torch.zeros(23)},
    "tuple": lambda: LABELLED.tensors,
    "dataset": lambda: Items(lambda x: x),
    "dataset of arrays": lambda: Items(lambda x: (x.numpy(), 1, "name")),
    "dataset of dicts": lambda: Items(lambda x: {"x": x, "label": 1}),
    "labelled dataset": lambda: LABELLED,
    "iterable dataset": Stream,
    "loader": lambda: data.DataLoader(LABELLED, 5),
    "shuffling loader": lambda: data.DataLoader(LABELLED, 5, shuffle=True, drop_last=True),
    "loader in a progress bar": lambda: tqdm(data.DataLoader(LABELLED, 5, True), disable=True),
    "loader over a stream": lambda: data.DataLoader(Stream(), 5, drop_last=True),
    "permuting loader": lambda: data.DataLoader(
        LABELLED, 5, sampler=data.SubsetRandomSampler(range(23))
    ),
    "batches": lambda: list(X.split(5)),
    "generator": lambda: ((x, torch.zeros(len(x))) for x in X.split([1, 0, 20, 2])),
}


@pytest.fixture
def model():
    return Net(lambda self, x: self.body(x) * 5, body=mlp())


@pytest.mark.parametrize("kind", POOLS)
@pytest.mark.parametrize("masks", ["shared", "independent"])
def test_every_pool_is_read_in_its_own_order(model, kind, masks):
    found = fb.sample(model, POOLS[kind](), 4, seed=0, masks=masks, chunk_size=8)
    assert_close(found, fb.sample(model, X, 4, seed=0, masks=masks))


@pytest.mark.parametrize("kind", POOLS)
def test_acquire_is_sample_then_select(model, kind):
    options = {"seed": 2, "exclude": [0, 7, 22], "configurations": 200}
    found = fb.acquire(model, POOLS[kind](), 15, samples=8, **options)
    expected = fb.reference.select(fb.reference.sample(model, X, 8, seed=2), 15, **options)
    assert found.indices.tolist() == expected.indices.tolist()
    assert_close(found.gains, expected.gains, atol=1e-5, rtol=0)


def test_excluded_points_are_not_even_loaded(model):
    pool = Items(lambda x: x)
    fb.acquire(model, pool, 2, samples=4, exclude=np.arange(23) % 2 == 0)
    assert pool.read == list(range(1, 23, 2))


def test_a_model_with_several_inputs():
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = mlp()

        def forward(self, left, right):
            return self.body(left - 2 * right)

    model = Pair()
    expected = fb.sample(Net(lambda s, x: s.body(x), body=model.body), X - 2 * X**2, 3, seed=0)
    for pool in (X, X**2), {"right": X**2, "left": X}, data.TensorDataset(X, X**2, X[:, 0]):
        assert_close(fb.sample(model, pool, 3, seed=0), expected)


def test_batches_may_differ_in_length():
    model = Net(lambda s, x: s.body(x).sum(1), body=mlp())
    batches = [torch.randn(3, length, 6) for length in (2, 2, 5, 1)]
    expected = torch.cat([fb.reference.sample(model, batch, 3, seed=0) for batch in batches])
    assert_close(fb.sample(model, batches, 3, seed=0), expected)


@pytest.mark.parametrize(
    ("pool", "message"),
    [
        (X[:0], "empty"),
        ([], "empty"),
        (X[:1], "larger than the pool"),
        (iter([X[:1]]), "larger than the pool"),
        (X.index_fill(0, torch.tensor(17), math.nan), "NaN in row 17"),
        ("pool.npy", "string"),
        (7, "cannot read"),
        (data.DataLoader(LABELLED, 5, sampler=range(10)), "covers 10 of its dataset's 23"),
        (iter(data.DataLoader(LABELLED, 5, shuffle=True)), "DataLoader itself"),
    ],
)
def test_bad_pools_name_their_cause(model, pool, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fb.acquire(model, pool, 2, samples=4)
