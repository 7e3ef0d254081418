"""The command line beside a script that prints the same with plain PyTorch."""

import subprocess
import sys
import sysconfig
from collections.abc import Callable
from contextlib import redirect_stdout
from io import BytesIO, TextIOWrapper
from tempfile import TemporaryDirectory

import numpy as np

from bench import script
from bench.sweep.shapes import Race, Shape, agreeing
from flashbald.cli.main import main

_SAVERS = {
    "npy": np.save,
    "big-endian.npy": lambda path, x: np.save(path, x.astype(">f4")),
    "Fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "npz": np.savez,
}


def run(command: str, form: str, shape: Shape, whole: bool) -> Race:
    """As `whole` processes, or else from the arguments to the last line, with torch loaded."""
    folder = TemporaryDirectory()
    _SAVERS[form](f"{folder.name}/pool.{form}", shape.logits().numpy())

    def printed(start: list[str], function: Callable[[list[str]], object], *flags: str) -> bytes:
        arguments = [command, f"{folder.name}/pool.{form}", *flags]
        if whole:
            return subprocess.check_output([*start, *arguments])
        with redirect_stdout(TextIOWrapper(text := BytesIO(), write_through=True)):
            function(arguments)
            return text.getvalue()

    def numbers(*program: object) -> np.ndarray:
        return np.fromstring(printed(*program), sep="\n")

    flags = ("-b", "10", "--method", "bald") if command == "select" else ()
    ours = [f"{sysconfig.get_path('scripts')}/flashbald"], main, *flags
    theirs = [sys.executable, "-m", "bench.script"], script.main
    return agreeing(lambda: numbers(*ours), lambda: numbers(*theirs))
