"""One rank of the timing in scale.py. Rank 0 prints the seconds together, alone, and with
each rank on its own half as a pool apart, which shows what the two cores allow."""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist

import flashbald as fb
from bench.data import Data
from bench.selection import million

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
data = Data(Path(sys.argv[1]) if sys.argv[1:] else None, torch.device("cpu"))
calls = {"acquire, N=50,000": (partial(fb.acquire, data.cnn()), data.pool)}
calls["select, N=1,000,000"] = fb.select, million(data)
times = {name: ([], [], []) for name in calls}


def timed(into: list[float], run: Callable[[], fb.Batch | None]) -> fb.Batch | None:
    dist.barrier()
    start, batch = time.perf_counter(), run()
    dist.barrier()
    into.append(time.perf_counter() - start)
    return batch


for name, (call, pool) in calls.items():
    half = partial(call, pool.tensor_split(ranks)[rank], 10, seed=0)
    for _ in range(7):
        together = timed(times[name][0], partial(half, group=dist.group.WORLD))
        alone = timed(times[name][1], type(None) if rank else partial(call, pool, 10, seed=0))
        assert rank or alone.indices.equal(together.indices)
        timed(times[name][2], half)
dist.barrier()
if rank == 0:
    print(json.dumps(times))
dist.destroy_process_group()
