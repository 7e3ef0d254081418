"""Runs the campaigns that are not finished. Start it once for each core: each takes other jobs."""

import argparse
import re
import time
from contextlib import suppress
from pathlib import Path

import torch

from bench.campaigns import jobs, report

parser = argparse.ArgumentParser("python -m bench.campaigns", description=__doc__)
add = parser.add_argument
add("data", type=Path, help="a folder with mnist/, letter/, banking77/ and published/")
add("--only", metavar="REGEX", default="", help="the jobs whose file names match")
add("--work", type=Path, default="out/campaigns", help="the jobs' files; default: %(default)s")
add("--out", type=Path, default="docs/results", help="default: %(default)s")
arguments = parser.parse_args()

torch.set_num_threads(1)
torch.set_flush_denormal(True)  # Adam's averages for dead units decay into slow denormals.
arguments.work.mkdir(parents=True, exist_ok=True)
for job in jobs.jobs():
    name, start = job.path(arguments.work).stem, time.perf_counter()
    if re.search(arguments.only, name) and not jobs.finished(job, arguments.work):
        with suppress(BlockingIOError):
            jobs.run(job, arguments.data, arguments.work)
            print(f"{name}: {time.perf_counter() - start:.0f} s", flush=True)
if all(jobs.finished(job, arguments.work) for job in jobs.jobs()):
    report.write(arguments.data, arguments.work, arguments.out)
