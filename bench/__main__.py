"""Runs the benchmarks, and writes their table, page and plot."""

import argparse
import re
from importlib.util import find_spec
from pathlib import Path

import torch

from bench import operators, regression, report, sampling, scale, selection
from bench.data import Data
from bench.suite import Bench
from bench.timer import Timer


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    add(
        "data", type=Path, nargs="?", help="a folder with mnist/ and letter/; default: made-up data"
    )
    add("--device", type=torch.device, default="cpu")
    add("--only", metavar="REGEX", help="run the matching rows and just print them")
    add("--update", action="store_true", help="with --only, put those rows in the results")
    add("--quick", action="store_true", help="fewer runs, no torch.compile, nothing to download")
    add("--out", type=Path, default="docs/results", help="default: %(default)s")
    arguments = parser.parse_args()

    device, thorough = arguments.device, not arguments.quick
    data = Data(arguments.data, device)
    bench = Bench(data, Timer(device, 4 if thorough else 1), thorough)
    cases = selection.suite(data) | regression.suite() | operators.suite(data)
    cases |= sampling.suite(data, thorough)
    cases |= scale.suite() if thorough and device.type == "cpu" else {}
    rows = []
    for work, case in cases.items():
        if re.search(arguments.only or "", work):
            torch.manual_seed(0)
            rows += (new := list(case(bench, work)))
            print(*report.lines(new), sep="\n", flush=True)
    if arguments.only and not arguments.update:
        return
    arguments.out.mkdir(parents=True, exist_ok=True)
    stem = arguments.out / device.type
    if arguments.only:
        rows = report.updated(report.read(stem.with_suffix(".csv")), rows)
    report.write(stem.with_suffix(".csv"), rows)
    stem.with_suffix(".md").write_text(
        report.page(rows, report.machine(device), f"{stem.name}.png")
    )
    if find_spec("matplotlib"):  # A GPU machine may lack it.
        report.plot(rows, stem.with_suffix(".png"))


main()
