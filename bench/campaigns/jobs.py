"""The list of campaigns, and how to run one."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch

import flashbald as fb
from bench.campaigns import tasks
from flashbald.formulas import H

ROUND_ROBIN = "margin by class"
METHODS: dict[str, Any] = {
    "BatchBALD": "batchbald",
    "top-k BALD": "bald",
    "power": fb.Power(),
    "margin": "margin",
    ROUND_ROBIN: None,
    "random": "random",
}
FILLS = {
    "power": fb.Power(),
    "power 4": fb.Power(4),
    "soft-rank": fb.SoftRank(),
    "margin, power 4": fb.Power(4, "margin"),
    "margin, power 16": fb.Power(16, "margin"),
    "margin, soft-rank": fb.SoftRank(1, "margin"),
}
SAMPLES = {"BatchBALD, T=10": 10, "BatchBALD, T=30": 30}
FINALISTS = "power", "margin, power 4", "margin, power 16"
RATES, SEEDS, HELD_SEEDS = (0.1, 0.5), range(3), range(3, 6)
IMAGES, VECTORS = ("mnist", "repeated-mnist"), ("letter", "banking77")


class Job(NamedTuple):
    task: str
    method: str
    batch: int
    p: float
    seed: int

    @property
    def budget(self) -> int:
        return 600 if self.batch == 100 else 290 if self.task in IMAGES else 200

    def path(self, work: Path) -> Path:
        return work / ("_".join(map(str, self)).replace(",", "").replace(" ", "-") + ".json")


def jobs() -> Iterator[Job]:
    for seed, task, method, p in product(SEEDS, VECTORS, METHODS | FILLS, RATES):
        yield Job(task, method, 100, p, seed)
    for seed, task, method, p in product(HELD_SEEDS, VECTORS, FINALISTS, RATES):
        yield Job(task, method, 100, p, seed)
    for seed, task, method in product(SEEDS, IMAGES, ("BatchBALD", "top-k BALD", "random")):
        yield Job(task, method, 10, 0.5, seed)
    for seed, task, method, p in product(SEEDS, VECTORS, METHODS | SAMPLES, RATES):
        yield Job(task, method, 10, p, seed)


class _RoundRobin(fb.Campaign):
    """Each predicted class gives its point of least margin in turn."""

    task: tasks.Task

    def ask(self, model: Any, batch_size: int, **_: Any) -> list[Any]:
        now = self.state
        logits = fb.sample(model, self.task.x, seed=now.seed + len(now.labels))
        order = fb.margin(logits).argsort(descending=True, stable=True)
        order = order[~torch.isin(order, torch.tensor(list(now.labels)))]
        guesses = torch.cat([some.softmax(2).mean(1).argmax(1) for some in logits.split(64)])[order]
        turns = torch.nn.functional.one_hot(guesses).cumsum(0).gather(1, guesses[:, None])[:, 0]
        picks = order[turns.argsort(stable=True)[:batch_size]]
        self.tell(picks, self.task.y[picks])
        return picks.tolist()


def run(job: Job, data: Path, work: Path) -> None:
    task = tasks.load(job.task, data, work)
    kind = _RoundRobin if job.method == ROUND_ROBIN else fb.Campaign
    with kind(job.path(work), task.x, seed=job.seed) as campaign:
        campaign.task = task
        if not campaign.state.labels:
            first = task.first
            if isinstance(first, int):
                first = campaign.state.pending or fb.Campaign.ask(campaign, None, first)
            campaign.tell(first, task.y[first])

        def evaluate(model: torch.nn.Module) -> dict[str, float]:
            x, y = task.test
            guesses = fb.sample(model, x, 20).softmax(2).mean(1).argmax(1)
            counts = torch.tensor(list(campaign.state.labels.values())).bincount()
            return {"accuracy": (guesses == y).double().mean(), "entropy": H(counts / counts.sum())}

        method = (METHODS | FILLS).get(job.method, "batchbald")
        samples = 2 if method == "random" else SAMPLES.get(job.method, task.samples)
        train, oracle = partial(tasks.trained, task, job.p), task.y.__getitem__
        campaign.run(train, oracle, job.batch, job.budget, evaluate, method=method, samples=samples)


def finished(job: Job, work: Path) -> bool:
    curve = fb.Campaign.read(job.path(work)).curve if job.path(work).exists() else []
    return bool(curve) and curve[-1]["labels"] >= job.budget
