"""What a user would write in place of `flashbald score` and of top-k `flashbald select`."""

import sys

import numpy as np
import torch

from bench import plain


def main(arguments: list[str]) -> None:
    command, path = arguments
    x = np.load(path)["arr_0"] if path.endswith(".npz") else np.load(path)
    scores = plain.bald(torch.from_numpy(x.astype(np.float32, copy=False)))
    print("\n".join(map(str, (scores if command == "score" else scores.topk(10).indices).tolist())))


if __name__ == "__main__":
    main(sys.argv[1:])
