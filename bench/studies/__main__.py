"""Runs the studies, and writes their tables and pictures."""

import argparse
from pathlib import Path

import torch

from bench.studies import curves, mnist, uci

STUDIES = {"uci": uci.run, "curves": curves.run, "mnist": mnist.run}

parser = argparse.ArgumentParser("python -m bench.studies", description=__doc__)
parser.add_argument("data", type=Path, help="a folder with uci/ and mnist/")
parser.add_argument("--only", choices=STUDIES)
parser.add_argument("--out", type=Path, default="docs/results", help="default: %(default)s")
arguments = parser.parse_args()

torch.set_flush_denormal(True)  # Adam's averages for dead units decay into slow denormals.
arguments.out.mkdir(parents=True, exist_ok=True)
for name in [arguments.only] if arguments.only else STUDIES:
    torch.manual_seed(0)
    STUDIES[name](arguments.data, arguments.out)
