"""A small campaign. As a script it runs for each line of input, which names a file and a moment,
in a child process that is killed at that moment."""

import os
import signal
import sys

import torch
import torch.nn.functional as F
from torch import nn

import flashbald as fb

X = torch.randn(120, 4, generator=torch.Generator().manual_seed(0))
IDS = [f"point {i}" for i in range(len(X))]
TRUTH = dict(zip(IDS, X[:, :3].argmax(1).tolist(), strict=True))


def train(ids, labels):
    model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, 3))
    optimiser, x = torch.optim.Adam(model.parameters(), 0.05), X[[IDS.index(i) for i in ids]]
    for _ in range(20):
        optimiser.zero_grad()
        F.cross_entropy(model(x), torch.tensor(labels)).backward()
        optimiser.step()
    return model


def evaluate(model):
    return {
        "accuracy": (fb.sample(model, X, 5).mean(1).argmax(1) == X[:, :3].argmax(1)).sum() / 120
    }


def oracle(ids):
    return [TRUTH[i] for i in ids]


def run(path, accepted=lambda ids: None):
    with fb.Campaign(path, X, IDS, seed=5) as campaign:

        def one_by_one(ids):
            for i in ids[:-1]:
                campaign.tell({i: TRUTH[i]})
                accepted(i)
            return {ids[-1]: TRUTH[ids[-1]]}

        campaign.run(train, one_by_one, 3, 12, evaluate, samples=10)
        return campaign.state


def _die_at(moment):
    """Moments are the calls and returns in the code that keeps the state."""
    left = [moment]

    def watch(frame, *_):
        if frame.f_code.co_filename.endswith(("atomic.py", "campaign/state.py")):
            left[0] -= 1
            if left[0] < 0:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(watch)


if __name__ == "__main__":
    torch.set_num_threads(1)
    train(IDS[:2], [0, 1])  # Its imports are slow, so children inherit them.
    for line in sys.stdin:
        moment, path = line.strip().split(" ", 1)
        if not (child := os.fork()):
            _die_at(int(moment))
            run(path, lambda i: print(i, flush=True))
            os._exit(0)
        print("exit", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
