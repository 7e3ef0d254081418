"""Starts the `flashbald` command. Most jobs take less time than importing torch, and need none."""

import importlib
import sys


def run() -> None:
    # For a program the package registers torch operators at once. Here that waits as well.
    sys.set_lazy_imports("all")
    importlib.import_module("flashbald")
    sys.set_lazy_imports("normal")
    importlib.import_module("flashbald.cli.main").run()
