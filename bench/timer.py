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


def summary(work: str, name: str, times: list[float], scale: float = 1, note: str = "") -> Row:
    percentiles = np.percentile(times, [50, 10, 90]) * scale
    return Row(work, name, *map(float, percentiles), len(times), "s", note)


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
        return [summary(work, name, times[name], *entry[1:]) for name, entry in entries.items()]

    def _wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
