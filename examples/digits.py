"""BatchBALD's picks beside top-k BALD's, on a pool that holds each digit four times.

Usage: python examples/digits.py PICTURE.png
"""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import nn

import flashbald as fb

LABELLED, COPIES, BATCH = 60, 4, 8

torch.manual_seed(0)
digits = load_digits()
order = torch.randperm(len(digits.data))
images = torch.tensor(digits.data, dtype=torch.float32)[order] / 16
labels = torch.tensor(digits.target)[order]

model = nn.Sequential(
    *(nn.Linear(64, 128), nn.ReLU(), nn.Dropout(0.5)),
    *(nn.Linear(128, 128), nn.ReLU(), nn.Dropout(0.5)),
    nn.Linear(128, 10),
)
optimiser = torch.optim.Adam(model.parameters(), 3e-3)
for _ in range(300):
    optimiser.zero_grad()
    F.cross_entropy(model(images[:LABELLED]), labels[:LABELLED]).backward()
    optimiser.step()

originals = torch.arange(LABELLED, len(images)).repeat(COPIES)
pool = images[originals] + 0.02 * torch.randn(len(originals), 64)

figure = Figure(figsize=(BATCH * 1.1, 3.6), layout="constrained")
methods = {"batchbald": "BatchBALD", "bald": "Top-k BALD"}
for row, (method, title) in zip(figure.subfigures(2), methods.items(), strict=True):
    batch = fb.acquire(model, pool, BATCH, method=method, seed=0)
    picked = originals[batch.indices].tolist()
    summary = f"{title}: {len(set(picked))} distinct images, {batch.information:.2f} nats"
    print(summary)
    row.suptitle(summary)
    for i, axes in enumerate(row.subplots(1, BATCH)):
        repeat = picked[i] in picked[:i]
        axes.imshow(pool[batch.indices[i]].view(8, 8), cmap="Reds" if repeat else "Greys")
        axes.set(xticks=[], yticks=[], xlabel="repeat" if repeat else f"a {labels[picked[i]]}")

path = Path(sys.argv[1])
path.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(path, dpi=110)
print(f"saved {path}")
