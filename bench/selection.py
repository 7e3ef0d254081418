"""`select` beside the plain baseline and the peers."""

import ctypes
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import torch

import flashbald as fb
from bench import peers, plain
from bench.data import Data
from bench.suite import OURS, Bench, Case, Suite
from bench.timer import Entry, Row, fact
from flashbald.selection.configurations import Configurations

Tensor = torch.Tensor
BATCH = 10


def _steps(logits: Tensor, picks: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The configurations that `select` uses at each pick, so that both rank the same gains."""
    picked = logits[picks].double().softmax(-1).cpu()
    plan, steps = Configurations.checked(peers.CONFIGURATIONS, logits.shape[1], 0), []
    for count in range(len(picks)):
        w, r = fb.reference.posteriors(picked[:count], plan.draws(count, logits.shape[2]), plan.key)
        steps.append((w.to(logits), r.masked_fill(r < plain.TINY, 0).to(logits)))
    return steps


def peer_entries(logits: Tensor) -> dict[str, Entry]:
    return peers.entries(logits, BATCH, lambda some: int(fb.select(some, 1).indices))


def beside_baseline(logits: Tensor, batch_size: int, points: int) -> dict[str, Entry]:
    """The baseline's time is linear in N, so it runs on about `points`. They include our picks,
    and must give them too."""
    batch = fb.select(logits, batch_size, seed=0)
    ranked = batch.indices[: batch.saturated_at]
    rows = torch.cat([ranked, torch.arange(min(points, len(logits)))]).unique()
    some = logits[rows].to(torch.promote_types(logits.dtype, torch.float32))
    steps, scale = _steps(some, torch.searchsorted(rows, ranked)), len(logits) / len(rows)

    def baseline() -> None:
        assert rows[plain.greedy(some, steps)].equal(ranked)

    note = "" if batch.saturated_at is None else f"saturated, so {len(ranked)} picks"
    sliced = f"timed on {len(rows):,} points and scaled by N" if scale > 1 else ""
    return {
        OURS: Entry(lambda: fb.select(logits, batch_size, seed=0), note=note),
        "plain baseline": Entry(baseline, scale, sliced),
    }


def _select(predictions: Callable[[Data], Tensor], with_peers: bool = False) -> Case:
    def case(bench: Bench, work: str) -> Iterable[Row]:
        logits = predictions(bench.data)
        points = len(logits) if with_peers or not logits.is_cpu else 30_000 // logits.shape[2]
        entries = beside_baseline(logits, BATCH, points)
        return bench.timer.race(work, entries | (peer_entries(logits) if with_peers else {}))

    return case


def _noise(points: int) -> Callable[[Data], Tensor]:
    generator = torch.Generator()
    return lambda data: torch.randn(points, 100, 10, generator=generator.manual_seed(0)).to(
        data.device
    )


def _large_batch(bench: Bench, work: str) -> Iterable[Row]:
    logits = bench.data.logits()
    entries = {
        OURS: Entry(lambda: fb.select(logits, 1000, seed=0)),
        "flashbald at b=20": Entry(lambda: fb.select(logits, 20, seed=0)),
    }
    return bench.timer.race(work, entries)


def million(data: Data) -> Tensor:
    logits = data.logits().repeat(20, 1, 1)
    for part in logits.split(10_000):
        part += 0.1 * torch.randn_like(part)
    return logits


def extra_memory(device: torch.device, run: Callable[[], object]) -> float:
    """The peak in MB, above what was held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return (torch.cuda.max_memory_allocated() - before) / 1e6

    def status(field: str) -> int:
        return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])

    ctypes.CDLL(None).malloc_trim(0)  # Freed memory that is still resident would be used unseen.
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    run()
    return (status("VmHWM") - before) * 1024 / 1e6


def _scale(bench: Bench, work: str) -> Iterable[Row]:
    logits = million(bench.data)
    yield from bench.timer.race(work, {OURS: Entry(lambda: fb.select(logits, BATCH, seed=0))})
    for some in logits[:50_000], logits:
        used = extra_memory(some.device, lambda some=some: fb.select(some, BATCH, seed=0))
        yield fact(work, f"Memory of `select` beyond its input, N={len(some):,}", used, "MB")


def _saturation(bench: Bench, work: str) -> Iterable[Row]:
    images = bench.data.pool.repeat(3, 1, 1, 1)
    logits = fb.sample(bench.data.cnn(), images + 0.1 * torch.randn_like(images), seed=0)
    bald, distinct, lift = fb.bald(logits), [], []
    for seed in range(5):
        picks = fb.select(logits, 100, seed=seed).indices
        distinct.append(len((picks % len(bench.data.pool)).unique()))
        lift.append(float(bald[picks[50:]].mean() / bald.mean()))
    where = "Three noisy copies of each image, b=100, worst of 5 seeds"
    yield fact(work, f"{where}: distinct images", min(distinct), "")
    yield fact(work, f"{where}: BALD of picks 51 to 100 over the pool's mean", min(lift), "x")


def suite(data: Data) -> Suite:
    name = data.name
    cases = {
        f"select, {name}, N=50,000": _select(lambda data: data.logits(), with_peers=True),
        f"select, {name}, N=1,000": _select(lambda data: data.logits()[:1000], with_peers=True),
        f"select, {name}, 20 labels, N=50,000": _select(lambda data: data.logits(20)),
        f"select, {name}, p=0.1, N=50,000": _select(lambda data: data.logits(200, 0.1)),
        "select, Gaussian noise, N=1,000": _select(_noise(1000)),
        "select, Gaussian noise, N=10,000": _select(_noise(10_000)),
        "select, 100 classes, N=10,000": _select(Data.pair_logits),
    }
    if data.folder:
        cases["select, letter (26 classes), N=19,000"] = _select(Data.letter_logits)
    return cases | {
        f"select, {name}, b=1,000": _large_batch,
        "select, N=1,000,000": _scale,
        "saturation": _saturation,
    }
