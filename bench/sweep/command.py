"""Whole processes: the command line beside a script that prints the same with plain PyTorch."""

import subprocess
import sys
from tempfile import TemporaryDirectory

import numpy as np

from bench.sweep.shapes import Race, Shape, agreeing

_SCRIPT = """if True:
    import sys, numpy as np, torch
    from bench import plain
    x = np.load(sys.argv[2])
    x = x["arr_0"] if sys.argv[2].endswith("z") else x
    scores = plain.bald(torch.from_numpy(x.astype(np.float32, copy=False)))
    print(*(scores if sys.argv[1] == "score" else scores.topk(10).indices).tolist(), sep="\\n")
"""
_SAVERS = {
    "npy": np.save,
    "big-endian.npy": lambda path, x: np.save(path, x.astype(">f4")),
    "Fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "npz": np.savez,
}


def run(command: str, form: str, shape: Shape) -> Race:
    folder = TemporaryDirectory()
    _SAVERS[form](f"{folder.name}/pool.{form}", shape.logits().numpy())

    def python(*program: str, flags: tuple[str, ...] = ()) -> np.ndarray:
        line = [sys.executable, *program, command, f"{folder.name}/pool.{form}", *flags]
        return np.array(subprocess.check_output(line).split(), float)

    flags = ("-b", "10", "--method", "bald") if command == "select" else ()
    return agreeing(lambda: python("-m", "flashbald", flags=flags), lambda: python("-c", _SCRIPT))
