"""Runs the sweep, and writes its table and page."""

import argparse
import re
from pathlib import Path

import torch

from bench import report
from bench.sweep.cases import ONE_THREAD, SECTIONS
from bench.timer import Timer

parser = argparse.ArgumentParser("python -m bench.sweep", description=__doc__)
parser.add_argument("--only", metavar="REGEX", default="", help="the rows to measure again")
parser.add_argument("--out", type=Path, default="docs/results", help="default: %(default)s")
arguments = parser.parse_args()

device, threads = torch.device("cpu"), torch.get_num_threads()
timer, table = Timer(device, 0.7), arguments.out / "sweep.csv"
rows = report.read(table) if table.exists() else []
for cases in SECTIONS.values():
    for work, build in cases.items():
        if re.search(arguments.only, work):
            torch.manual_seed(0)
            torch.set_num_threads(1 if work.endswith(ONE_THREAD) else threads)
            rows = report.updated(rows, new := timer.race(work, build()))
            report.write(table, rows)
            print(*report.lines(new), sep="\n", flush=True)
torch.set_num_threads(threads)
sections = {
    title: [row for work in cases for row in rows if row.work == work]
    for title, cases in SECTIONS.items()
}
report.write(table, [row for some in sections.values() for row in some])
text = ["# The sweep", "", report.machine(device), "See [the method](../benchmarks.md#the-sweep)."]
table.with_suffix(".md").write_text("\n".join([*text, *report.tables(sections), ""]))
