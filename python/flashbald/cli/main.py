"""Arguments, output and exit codes."""

import argparse
import json
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from flashbald import devices
from flashbald.cli.check import check
from flashbald.cli.files import load
from flashbald.selection.methods import METHOD_NAMES, SCORE_NAMES, Method, resolve
from flashbald.selection.predictions import KINDS
from flashbald.selection.scores import score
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
    batch = select(
        load(arguments.file, arguments.key),
        arguments.batch_size,
        method=_method(arguments),
        configurations=arguments.configurations,
        seed=arguments.seed,
        exclude=arguments.exclude,
        given=arguments.given,
        kind=arguments.kind,
        device=arguments.device,
        progress=True,
    )
    if arguments.json:
        fields = {"indices": batch.indices.tolist(), "gains": batch.gains.tolist()}
        more = {"information": batch.information, "saturated_at": batch.saturated_at}
        print(json.dumps(fields | more))
    else:
        print(*batch.indices.tolist(), sep="\n")
    return 0


def _score(arguments: argparse.Namespace) -> int:
    scores = score(arguments.method, load(arguments.file, arguments.key), arguments.kind, True)
    for some in scores.split(65536):
        print("\n".join(f"{value:.9g}" for value in some.tolist()))
    return 0


def _check(arguments: argparse.Namespace) -> int:
    return 0 if check(arguments.device) else 1


def _indices(text: str) -> list[int]:
    try:
        return [int(index) for index in text.replace(",", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected indices such as 3,17,40, not {text!r}"
        ) from None


def _device(name: str) -> torch.device:
    try:
        return devices.resolve(name)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise argparse.ArgumentTypeError(str(error).splitlines()[0]) from None


def _parser() -> argparse.ArgumentParser:
    source = argparse.ArgumentParser(add_help=False)
    add = source.add_argument
    add("file", type=Path, help="[points, samples, classes] in .npy, .npz or .safetensors")
    add("--key", help="which array, if the file holds several")
    add("--kind", choices=KINDS, help="what the values are, if they do not show it")

    parser = argparse.ArgumentParser("flashbald", description="Which points to label next.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("select", parents=[source], help="print a batch of indices")
    command.set_defaults(run=_select)
    add = command.add_argument
    add("-b", "--batch-size", type=int, required=True, metavar="B")
    add("--method", choices=METHOD_NAMES, default="batchbald", help="default: %(default)s")
    add("--configurations", type=int, default=10_000, metavar="M", help="default: %(default)s")
    add("--max-greedy", type=int, metavar="K", help="most picks to rank before sampling the rest")
    add("--exponent", type=float, help="how sharply a sampling method favours high scores")
    add("--score", choices=SCORE_NAMES, help="what a sampling method goes by; default: bald")
    add("--exclude", type=_indices, metavar="I,J,...", help="indices that must not be picked")
    add("--given", type=_indices, metavar="I,J,...", help="indices that are out for labelling")
    add("--device", type=_device, help="such as cuda; default: cpu")
    add("--seed", type=int, help="default: a fresh one")
    add("--json", action="store_true", help="print all of the batch's fields")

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
    arguments = _parser().parse_args(argv)
    try:
        status: int = arguments.run(arguments)
    except (OSError, TypeError, ValueError) as error:
        print(f"flashbald: {error}", file=sys.stderr)
        return 1
    return status
