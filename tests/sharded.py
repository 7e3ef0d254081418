"""One rank of the jobs that test_shards.py starts. Its argument names the job."""

import os
import signal
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.testing import assert_close

import flashbald as fb
from flashbald.selection import greedy
from flashbald.selection.methods import METHOD_NAMES
from pools import ensemble

dist.init_process_group("gloo")
RANK, WORLD = dist.get_rank(), dist.group.WORLD
CUTS = [(30, 60), (1, 3), (0, 50), (45, 45), (90, 90), (0, 0)]


def same(function, pool, cuts, batch_size, **options):
    whole = function(pool, batch_size, **options)
    found = function(pool.tensor_split(cuts)[RANK], batch_size, group=WORLD, **options)
    assert found.indices.tolist() == whole.indices.tolist(), (cuts, options)
    assert found.saturated_at == whole.saturated_at
    assert_close(found.gains, whole.gains, atol=1e-6, rtol=0)
    assert found.information == pytest.approx(whole.information, abs=1e-6)


def picks():
    pool, epig = ensemble(90, 12, 4), fb.EPIG(ensemble(5, 12, 4, seed=1))
    for cuts in CUTS:
        for method in *METHOD_NAMES, epig, fb.SoftRank(2, epig):
            same(fb.select, pool, cuts, 25, method=method, seed=3, exclude=range(0, 90, 4))
        same(fb.select, pool, cuts, 8, given=[80, 2], seed=1, configurations=500)
        same(fb.select, pool[:30].repeat(3, 1, 1), cuts, 5, seed=0)  # Ties span the shards.
    # Alone, these shards would pass for probabilities.
    mixed = torch.cat([pool[:30].softmax(-1), pool[30:60].sigmoid(), pool[60:]])
    same(fb.select, mixed, (30, 60), 90, method="bald", seed=0)
    same(fb.select, pool.softmax(-1), (0, 60), 5, seed=0)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 32), nn.ReLU(), nn.Dropout(0.5), nn.Linear(32, 3))
    x = 3 * torch.randn(90, 5)
    for cuts in CUTS:
        for method in "batchbald", fb.EPIG(x[:7]):
            options = {"method": method, "seed": 2, "exclude": range(3), "given": [70]}
            same(lambda *a, **k: fb.acquire(model, *a, **k), x, cuts, 24, **options)

    # The wrapper's own forward pass would wait for the rank that has nothing to run.
    model.insert(1, nn.BatchNorm1d(32))
    (wrapped := nn.parallel.DistributedDataParallel(model))(x).sum().backward()
    found = fb.acquire(wrapped, x.tensor_split((0, 50))[RANK], 4, seed=0, group=WORLD)
    assert found.indices.equal(fb.acquire(model, x, 4, seed=0).indices)

    torch.manual_seed(RANK)
    drawn, others = fb.select(pool, 9, method="random", group=WORLD).indices.tolist(), [None] * 3
    dist.all_gather_object(others, drawn)
    assert others == [drawn] * 3


def errors():
    """Each fault reaches every rank, and leaves the group fit for the next call."""
    pool = ensemble(30, 12, 4)
    spoiled = pool.index_fill(0, torch.tensor([4]), torch.nan) if RANK == 1 else pool
    for message, shard, options in [
        ("NaN in row 34", spoiled, {}),
        ("must have 3 axes", pool[0] if RANK == 2 else pool, {}),
        ("same shape", pool[:, RANK:], {}),
        ("same method", pool, {"method": fb.Power(RANK)}),
        ("same exclude", pool, {"exclude": [RANK]}),
        ("pool is empty", pool[:0], {}),
        ("larger than the pool", pool[:1], {}),
    ]:
        with pytest.raises((ValueError, RuntimeError), match=message):
            fb.select(shard, 4, group=WORLD, **options)
        same(fb.select, pool, (5, 9), 3, seed=0)


def death():
    if RANK == 1:
        greedy.total = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    fb.select(ensemble(30, 12, 4), 4, group=WORLD)


for name in sys.argv[1:]:
    {"picks": picks, "errors": errors, "death": death}[name]()
dist.destroy_process_group()
