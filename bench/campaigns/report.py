"""The campaigns' curves as a table, pictures and a page."""

import csv
import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import flashbald as fb
from bench.campaigns import jobs, tasks
from bench.campaigns.jobs import Job

# For each seed, [rounds, 3]: labels, test accuracy in percent, and the labels' entropy.
type Curves = dict[Job, np.ndarray]
_THEIRS = {"BatchBALD": "batchbald", "top-k BALD": "bald", "random": "random"}


def _runs(curves: Curves, *setting: object, seeds: range = jobs.SEEDS) -> np.ndarray:
    return np.stack([curves[Job(*setting, seed)] for seed in seeds])


def _authors(data: Path, task: str, method: str) -> list[np.ndarray]:
    found = tasks.published(data)["experiments"][task.replace("-", "_")].get(_THEIRS[method], {})
    return [np.array(trial["curve"]) * [1, 100] for trial in found.get("trials", [])]


def _needed(runs: list[np.ndarray], accuracy: int) -> str:
    counts = [min(run[run[:, 1] >= accuracy, 0], default=math.inf) for run in runs]
    if not counts:
        return ""
    low, median, high = (
        f"{x:g}" if x < math.inf else "never" for x in (min(counts), np.median(counts), max(counts))
    )
    return median if low == high else f"{median} ({low} to {high})"


def _mean(values: np.ndarray) -> str:
    return f"{values.mean():.1f} ± {values.std(ddof=1) / len(values) ** 0.5:.1f}"


def _table(head: list[str], rows: list[list[str]]) -> list[str]:
    rule = ["---", *["--:"] * (len(head) - 1)]
    return ["", *(f"| {' | '.join(row)} |" for row in (head, rule, *rows))]


def _images(curves: Curves, data: Path) -> list[str]:
    rows = []
    for task in jobs.IMAGES:
        for method in _THEIRS:
            both = list(_runs(curves, task, method, 10, 0.5)), _authors(data, task, method)
            needed = [_needed(runs, accuracy) for accuracy in (90, 95) for runs in both]
            finals = [_mean(np.array([r[-1, 1] for r in runs])) if runs else "" for runs in both]
            rows.append([f"{task}, {method}", *needed, *finals])
    titles = "Labels for 90%", "Labels for 95%", "Last accuracy"
    return _table(["Run", *(x for title in titles for x in (title, "Authors"))], rows)


def _vectors(curves: Curves, methods: list[str], batch: int, seeds: range) -> list[str]:
    settings, rows = [(task, p) for task in jobs.VECTORS for p in jobs.RATES], []
    for method in methods:
        runs = np.stack([_runs(curves, t, method, batch, p, seeds=seeds) for t, p in settings])
        areas = runs[:, :, 1:, 1].mean(2)
        rows.append([method, *map(_mean, areas), _mean(areas.mean(0))])
    return _table(["Method", *(f"{task}, p={p}" for task, p in settings), "All"], rows)


def _draw(curves: Curves, settings: list[tuple[str, int, float]], data: Path, path: Path) -> None:
    figure = Figure((4 * max(len(settings), 2.8), 6.4), layout="constrained")
    for (task, batch, p), panels in zip(settings, figure.subplots(2, len(settings)).T, strict=True):
        for i, method in enumerate(jobs.METHODS):
            if Job(task, method, batch, p, 0) not in curves:
                continue
            runs = _runs(curves, task, method, batch, p)
            for axes, values in zip(panels, runs.T[1:], strict=True):
                axes.plot(runs[0, :, 0], values.mean(1), f"C{i}", label=method)
                band = values.min(1), values.max(1)
                axes.fill_between(runs[0, :, 0], *band, color=f"C{i}", alpha=0.12, linewidth=0)
            if task in jobs.IMAGES and (theirs := _authors(data, task, method)):
                mean = np.mean([run[: min(map(len, theirs))] for run in theirs], 0)
                panels[0].plot(*mean.T, f"C{i}:", label=f"{method}, authors")
        panels[0].set(title=f"{task}, b={batch}, p={p}", ylabel="test accuracy (%)")
        panels[1].set(xlabel="labels", ylabel="entropy of the labels (nats)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=6)
    figure.savefig(path, dpi=80)


def write(data: Path, work: Path, out: Path) -> None:
    curves: Curves = {}
    with (out / "campaigns.csv").open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow([*Job._fields, "labels", "accuracy_percent", "label_entropy"])
        for job in jobs.jobs():
            curve = fb.Campaign.read(job.path(work)).curve
            rows = [
                [x["labels"], round(100 * x["accuracy"], 2), round(x["entropy"], 3)] for x in curve
            ]
            table.writerows([*job, *row] for row in rows)
            curves[job] = np.array(rows)

    _draw(curves, [(task, 10, 0.5) for task in jobs.IMAGES], data, out / "campaigns-mnist.png")
    lines = ["# Campaign results", "", "See [the method](../choosing.md#the-campaigns)."]
    lines += ["", "## MNIST", "", "![Learning curves](campaigns-mnist.png)", *_images(curves, data)]
    for batch in 10, 100:
        settings = [(task, batch, p) for task in jobs.VECTORS for p in jobs.RATES]
        _draw(curves, settings, data, out / (picture := f"campaigns-{batch}.png"))
        lines += ["", f"## Batches of {batch}", "", f"![Learning curves]({picture})"]
        lines += _vectors(curves, list(jobs.METHODS), batch, jobs.SEEDS)
    lines += ["", "## Fewer samples", "", "With batches of 10."]
    lines += _vectors(curves, list(jobs.SAMPLES), 10, jobs.SEEDS)
    lines += ["", "## Fill rules", "", "Each rule samples whole batches of 100."]
    lines += _vectors(curves, list(jobs.FILLS), 100, jobs.SEEDS)
    lines += ["", "On seeds that had no part in the choice:"]
    lines += _vectors(curves, list(jobs.FINALISTS), 100, jobs.HELD_SEEDS)
    (out / "campaigns.md").write_text("\n".join([*lines, ""]), encoding="utf-8")
