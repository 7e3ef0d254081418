"""`regression.select` beside the matrix-vector products that rank-one updates would take."""

from collections.abc import Callable, Iterable
from functools import partial

import torch

import flashbald as fb
from bench import models
from bench.suite import OURS, Bench, Suite
from bench.timer import Entry, Row

POINTS, BATCH = 1_000_000, 100


def _network(inputs: int, device: torch.device) -> torch.Tensor:
    model = models.mlp([inputs, 50, 1], 0.1).to(device)
    return fb.sample(model, torch.randn(POINTS, inputs, device=device), seed=0)[..., 0]


def _noise(device: torch.device) -> torch.Tensor:
    return torch.randn(POINTS, 100, device=device)


def _select(make: Callable[[torch.device], torch.Tensor], bench: Bench, work: str) -> Iterable[Row]:
    outputs = make(bench.data.device)
    run = partial(fb.regression.select, outputs, BATCH, 0.01)
    picks = run().indices
    rows = torch.cat([picks, torch.arange(100)]).unique()  # A slice with our picks must give them.
    assert rows[fb.reference.regression.select(outputs[rows], 20, 0.01).indices].equal(picks[:20])

    def products() -> None:
        for vector in outputs[:BATCH]:
            torch.mv(outputs, vector)

    entries = {OURS: Entry(run), "100 matrix-vector products": Entry(products)}
    return bench.timer.race(work, entries)


def suite() -> Suite:
    pools = {
        "MLP on 8 inputs": partial(_network, 8),
        "MLP on 1 input": partial(_network, 1),
        "Gaussian noise": _noise,
    }
    return {
        f"regression.select, {name}, N=1,000,000, b=100": partial(_select, make)
        for name, make in pools.items()
    }
