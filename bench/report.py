"""Keeps the rows in one table, and draws a page and a plot from it."""

import csv
import platform
import re
from itertools import groupby
from pathlib import Path

import torch

from bench.suite import OURS
from bench.timer import Row
from flashbald import ops

SECTIONS = {"Selection": ("select", "regression.select"), "Operators": ("bald", "masked_linear")}
SECTIONS |= {"Sampling and the main job": ("sample", "acquire")}


def read(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        lines = list(csv.reader(file))[1:]
    return [Row(*line[:2], *map(float, line[2:5]), int(line[5]), *line[6:]) for line in lines]


def write(path: Path, rows: list[Row]) -> None:
    with path.open("w", newline="") as file:
        lines = [[f"{x:.4g}" if isinstance(x, float) else x for x in row] for row in rows]
        csv.writer(file, lineterminator="\n").writerows([Row._fields, *lines])


def updated(old: list[Row], new: list[Row]) -> list[Row]:
    """Each piece of work keeps its place."""
    fresh = {row.work for row in new}
    works = list(dict.fromkeys(row.work for row in old + new))
    rows = [row for row in old if row.work not in fresh] + new
    return sorted(rows, key=lambda row: works.index(row.work))


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _time(seconds: float) -> str:
    return f"{_figure(seconds)} s" if seconds >= 1 else f"{_figure(seconds * 1000)} ms"


def _races(rows: list[Row]) -> list[list[Row]]:
    """The timed rows of each piece of work, ours first."""
    timed = (row for row in rows if row.unit == "s")
    return [list(race) for _, race in groupby(timed, lambda row: row.work)]


def lines(rows: list[Row]) -> list[str]:
    """Table rows: one for each contender that ours is compared with, and for each other fact."""
    table = []
    for ours, *others in _races(rows):
        start = f"| {ours.work}{f' ({ours.note})' if ours.note else ''} | {_time(ours.median)} "
        for other in others:
            note = f" ({other.note})" if other.note not in ("", ours.note) else ""
            ratio = _figure(other.median / ours.median)
            table.append(f"{start}| {other.contender}{note} | {_time(other.median)} | {ratio}x |")
            start = "| | "
        if not others:
            table.append(f"{start}| | | |")
    facts = (row for row in rows if row.unit != "s")
    return table + [
        f"| {r.contender} | {_figure(r.median)} {r.unit}".rstrip() + " |" for r in facts
    ]


def machine(device: torch.device) -> str:
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        fields = dict(re.findall(r"(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
        hardware = f"{fields['model name']} (family {fields['cpu family']}), "
        hardware += f"{torch.get_num_threads()} threads, the {ops.backends()[0]} build"
    return f"Measured on {hardware}, Python {platform.python_version()}, torch {torch.__version__}."


def tables(sections: dict[str, list[Row]]) -> list[str]:
    head = f"| Work | {OURS} | Beside | Its time | Ratio |", "|---|--:|---|--:|--:|"
    return [
        x for title, rows in sections.items() for x in ("", f"## {title}", "", *head, *lines(rows))
    ]


def page(rows: list[Row], machine: str, picture: str) -> str:
    text = ["# Benchmark results", "", machine, "See [the method](../benchmarks.md).", ""]
    text.append(f"![Speed-up over each contender]({picture})")
    timed = [row for row in rows if row.unit == "s"]
    text += tables(
        {k: [r for r in timed if r.work.startswith(names)] for k, names in SECTIONS.items()}
    )
    text += ["", "## Memory and saturation", "", "| Measure | Value |", "|---|--:|"]
    return "\n".join([*text, *lines([row for row in rows if row.unit != "s"]), ""])


def plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    yardsticks = ("reading the input", "one ordinary pass", "flashbald at b=20")
    yardsticks += ("its first 50,000", "one rank", "both halves apart")
    races = [race for race in _races(rows) if len(race) > 1 and race[1].contender not in yardsticks]
    points: dict[str, list[tuple[float, int]]] = {}
    for place, (ours, *others) in enumerate(races):
        for other in (other for other in others if other.contender not in yardsticks):
            points.setdefault(other.contender, []).append((other.median / ours.median, place))
    figure = Figure(figsize=(10, 1.2 + 0.27 * len(races)), layout="constrained")
    axes = figure.subplots()
    for (name, found), marker in zip(points.items(), "osD^vPX", strict=False):
        axes.scatter(*zip(*found, strict=True), label=name, marker=marker, zorder=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel=f"how many times faster {OURS} is", ylim=(len(races), -1))
    axes.xaxis.set_major_formatter("{x:,g}x")
    axes.set_yticks(range(len(races)), [race[0].work for race in races])
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=90)
