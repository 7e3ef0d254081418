"""The one timer, and the rows that it produces."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch


class Row(NamedTuple):
    work: str
    contender: str
    median: float
    p10: float
    p90: float
    runs: int
    unit: str
    note: str


class Entry(NamedTuple):
    """A contender. It may run a slice of the work, and have its time multiplied by `scale`."""

    run: Callable[[], object]
    scale: float = 1.0
    note: str = ""


def fact(work: str, name: str, value: float, unit: str) -> Row:
    """A measurement that is not a time."""
    return Row(work, name, value, value, value, 1, unit, "")


class Timer:
    def __init__(self, device: torch.device, seconds: float) -> None:
        self.device = device
        self._seconds = seconds
        self._sweep = torch.zeros(2**25, device=device)  # larger than any cache

    def once(self, run: Callable[[], object]) -> float:
        """Seconds for one call, from a cold cache."""
        self._sweep.add_(1)
        self._wait()
        start = time.perf_counter()
        run()
        self._wait()
        return time.perf_counter() - start

    def race(self, work: str, entries: Mapping[str, Entry]) -> list[Row]:
        """Contenders take turns, so that drift in the machine's speed falls on all of them."""
        times: dict[str, list[float]] = {name: [] for name in entries}
        for _ in range(31):
            for name, entry in entries.items():
                if sum(times[name]) < self._seconds:
                    times[name].append(self.once(entry.run))
        rows = []
        for name, (_, scale, note) in entries.items():
            percentiles = np.percentile(times[name], [50, 10, 90]) * scale
            rows.append(Row(work, name, *map(float, percentiles), len(times[name]), "s", note))
        return rows

    def _wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
