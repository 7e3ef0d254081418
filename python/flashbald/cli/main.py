"""Arguments, output and exit codes."""

__lazy_modules__ = ["torch", "flashbald.cli.check"]

import argparse
import gc
import secrets
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch

from flashbald import devices
from flashbald.cli import output
from flashbald.cli.check import check
from flashbald.cli.files import load
from flashbald.cli.names import Names
from flashbald.selection.kinds import KINDS
from flashbald.selection.methods import METHOD_NAMES, SCORE_NAMES, Method, resolve
from flashbald.selection.predictions import Predictions
from flashbald.selection.select import select

_SAMPLING = ("power", "softmax", "softrank")
_SETTINGS = {"max_greedy": ("batchbald",), "exponent": _SAMPLING, "score": _SAMPLING}


def _method(arguments: argparse.Namespace) -> Method:
    method = resolve(arguments.method)
    for option, owners in _SETTINGS.items():
        if (value := getattr(arguments, option)) is not None:
            if arguments.method not in owners:
                raise ValueError(
                    f"--{option.replace('_', '-')} is for --method {', '.join(owners)}"
                )
            method = replace(method, **{option: value})
    return method


def _select(arguments: argparse.Namespace) -> int:
    predictions = load(arguments.file, arguments.key, arguments.layout)
    names = Names(len(predictions), arguments.ids, arguments.column)
    batch = select(
        predictions,
        arguments.batch_size,
        method=_method(arguments),
        configurations=arguments.configurations,
        seed=secrets.randbits(63) if arguments.seed is None else arguments.seed,
        exclude=names.points(arguments.exclude, arguments.exclude_file),
        given=names.points(arguments.given, arguments.given_file),
        kind=arguments.kind,
        device=arguments.device,
        progress=True,
    )
    output.batch(batch, names, arguments.form)
    return 0


def _score(arguments: argparse.Namespace) -> int:
    predictions = load(arguments.file, arguments.key, arguments.layout)
    names = Names(len(predictions), arguments.ids, arguments.column)
    pool = Predictions(predictions, arguments.kind, numpy=isinstance(predictions, np.ndarray))
    output.scores(pool.survey(arguments.method, pool.precise, True), names, arguments.form)
    return 0


def _check(arguments: argparse.Namespace) -> int:
    return 0 if check(arguments.device) else 1


def _device(name: str) -> torch.device:
    try:
        return devices.resolve(name)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise argparse.ArgumentTypeError(str(error).splitlines()[0]) from None


def _parser() -> argparse.ArgumentParser:
    source = argparse.ArgumentParser(add_help=False)
    add = source.add_argument
    add("file", type=Path, help="predictions in .npy, .npz or .safetensors")
    add("--key", help="which array, if the file holds several")
    add("--kind", choices=KINDS, help="what the values are, if they do not show it")
    axes = "the order of points (N), samples (T) and classes (C); default: %(default)s"
    layouts = ["".join(order) for order in permutations("NTC")]
    add("--layout", type=str.upper, choices=layouts, default="NTC", help=axes)
    add("--ids", type=Path, metavar="FILE", help="the points' ids, in order, as text or CSV")
    add("--column", help="the header of the column to read, or its number if there is none")
    source.set_defaults(form="lines")
    forms = source.add_mutually_exclusive_group()
    for form in "csv", "json":
        forms.add_argument(
            f"--{form}", dest="form", action="store_const", const=form, help=f"print {form.upper()}"
        )

    parser = argparse.ArgumentParser("flashbald", description="Which points to label next.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("select", parents=[source], help="print a batch")
    command.set_defaults(run=_select)
    add = command.add_argument
    add("-b", "--batch-size", type=int, required=True, metavar="B")
    add("--method", choices=METHOD_NAMES, default="batchbald", help="default: %(default)s")
    add("--configurations", type=int, default=10_000, metavar="M", help="default: %(default)s")
    add("--max-greedy", type=int, metavar="K", help="most picks to rank before sampling the rest")
    add("--exponent", type=float, help="how sharply a sampling method favours high scores")
    add("--score", choices=SCORE_NAMES, help="what a sampling method goes by; default: bald")
    for option, which in ("exclude", "must not be picked"), ("given", "are out for labelling"):
        add(f"--{option}", metavar="I,J,...", help=f"indices, or with --ids the ids, that {which}")
        add(f"--{option}-file", type=Path, metavar="FILE", help="the same, as text or CSV")
    add("--device", type=_device, help="such as cuda; default: cpu")
    add("--seed", type=int, help="default: a fresh one")

    command = commands.add_parser("score", parents=[source], help="print each point's score")
    command.set_defaults(run=_score)
    command.add_argument("--method", choices=SCORE_NAMES, default="bald", help="default: bald")

    command = commands.add_parser("check", help="compare the kernels with the reference")
    command.set_defaults(run=_check)
    command.add_argument("--device", type=_device, help="default: every one that is present")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    # Nothing needs cleaning up, so Ctrl-C and a closed pipe end the process at once.
    for number in signal.SIGINT, signal.SIGPIPE:
        signal.signal(number, signal.SIG_DFL)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    arguments = _parser().parse_args(argv)
    try:
        status: int = arguments.run(arguments)
    except (OSError, TypeError, ValueError) as error:
        print(f"flashbald: {error}", file=sys.stderr)
        return 1
    return status


def run() -> NoReturn:
    """As a whole process."""
    status = main()
    gc.freeze()  # At exit, the collector would take longer over torch's objects than most jobs do.
    sys.exit(status)
