"""One rank of the timing in scale.py. Rank 0 prints the seconds together, and alone."""

import json
import sys
import time
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist

import flashbald as fb
from bench.data import Data

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
data = Data(Path(sys.argv[1]) if sys.argv[1:] else None, torch.device("cpu"))
calls = {"acquire": (partial(fb.acquire, data.cnn()), data.pool)}
calls["select"] = fb.select, data.logits()
times = {name: ([], []) for name in calls}
for name, (call, pool) in calls.items():
    for _ in range(3 if name == "acquire" else 15):
        dist.barrier()
        start = time.perf_counter()
        together = call(pool.tensor_split(ranks)[rank], 10, seed=0, group=dist.group.WORLD)
        middle = time.perf_counter()
        if rank == 0:
            assert call(pool, 10, seed=0).indices.equal(together.indices)
            times[name][0].append(middle - start)
            times[name][1].append(time.perf_counter() - middle)
dist.barrier()
if rank == 0:
    print(json.dumps(times))
dist.destroy_process_group()
