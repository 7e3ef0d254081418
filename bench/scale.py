"""Pools in a file, and pools that two processes share. For the CPU alone."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import flashbald as fb
from bench.selection import million
from bench.suite import OURS, Bench, Suite
from bench.timer import Entry, Row, fact, summary


def _private_memory(*arguments: str) -> tuple[float, list[int]]:
    """The peak of the command's anonymous memory in MB, polled, and what it prints."""
    peak, command = 0, [sys.executable, "-m", "flashbald", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s+(\d+)", status))])
            time.sleep(0.001)
        return peak * 1024 / 1e6, list(map(int, process.stdout.read().split()))


def _mapped(dtype: torch.dtype, bench: Bench, work: str) -> Iterable[Row]:
    with TemporaryDirectory() as folder:
        np.save(path := f"{folder}/predictions.npy", million(bench.data).to(dtype).numpy())
        logits = np.load(path, mmap_mode="r")
        entries = {
            OURS: Entry(partial(fb.select, logits, 10, seed=0)),
            "its first 50,000": Entry(partial(fb.select, logits[:50_000], 10, seed=0)),
        }
        used, picks = _private_memory("select", path, "-b", "10", "--seed", "0")
        assert picks == entries[OURS].run().indices.tolist()
        yield from bench.timer.race(work, entries)
    yield fact(work, f"Private memory of the whole command, for {work}", used, "MB")


def _ranks(bench: Bench, work: str) -> Iterable[Row]:
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"
    rendezvous = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    folder = [str(bench.data.folder)] if bench.data.folder else []
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    output = subprocess.check_output(
        [*torchrun, *rendezvous, "-m", "bench.ranks", *folder], env=env
    )
    for call, times in json.loads(output.splitlines()[-1]).items():
        for name, seconds in zip((OURS, "one rank", "both halves apart"), times, strict=True):
            yield summary(f"{call}, {work}", name, seconds)


def suite() -> Suite:
    return {
        "select, mapped float32 file, N=1,000,000": partial(_mapped, torch.float32),
        "select, mapped float16 file, N=1,000,000": partial(_mapped, torch.float16),
        "two one-thread ranks": _ranks,
    }
