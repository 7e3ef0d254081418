"""The best PyTorch dropout loop that a search over its usual settings finds."""

import copy
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from bench.timer import Entry, Timer

Tensor = torch.Tensor
type Pool = Tensor | Mapping[str, Tensor]


def length(pool: Pool) -> int:
    return len(pool if isinstance(pool, Tensor) else next(iter(pool.values())))


def head(pool: Pool, points: int) -> Pool:
    return pool[:points] if isinstance(pool, Tensor) else {k: v[:points] for k, v in pool.items()}


def prepared(model: nn.Module, dropout: bool) -> nn.Module:
    model = copy.deepcopy(model).train(dropout)
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.eval()
    return model


def _forward(model: nn.Module, chunk: Pool, channels_last: bool) -> Callable[[], Any]:
    if not isinstance(chunk, Tensor):
        return torch.no_grad()(lambda: model(**chunk))
    x = chunk.to(memory_format=torch.channels_last, copy=True) if channels_last else chunk
    return torch.no_grad()(lambda: model(x))


def best(timer: Timer, model: nn.Module, pool: Pool, passes: int, compiled: bool) -> Entry:
    """`passes` over the pool. Some passes over one chunk are timed, so the cache favours it."""
    points, trials = length(pool), []
    images = any(isinstance(module, nn.Conv2d) for module in model.modules())

    def attempt(network: nn.Module, size: int, last: bool, how: str) -> None:
        forward = _forward(network, head(pool, size), last)
        forward()
        repeats = max(1, min(100, int(0.1 / timer.once(forward))))

        def run() -> None:
            for _ in range(repeats):
                forward()

        note = f"{how}, chunks of {size}" + ", channels-last" * last + "; scaled from one chunk"
        entry = Entry(run, passes * points / (size * repeats), note)
        trials.append((min(timer.once(run) for _ in range(3)) * entry.scale, size, last, entry))

    def network(last: bool) -> nn.Module:
        layout = torch.channels_last if last else torch.contiguous_format
        return prepared(model, dropout=True).to(memory_format=layout)

    sizes = {min(points, size) for size in (8, 32, 128, 512, 2048, 8192)}
    for size, last in itertools.product(sorted(sizes), {False, images}):
        attempt(network(last), size, last, "eager")
    if compiled:
        for _, size, last, _ in sorted(trials, key=lambda trial: trial[0])[:2]:
            torch.compiler.reset()
            attempt(
                torch.compile(network(last), options={"freezing": True}), size, last, "compiled"
            )
    entry = min(trials, key=lambda trial: trial[0])[-1]
    entry.run()  # It is compiled again, if a later trial reset it.
    return entry
