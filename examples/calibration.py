"""Learns dropout rates on scikit-learn's digits, and asks whether the uncertainty is any good.

Usage: python examples/calibration.py PICTURE.png
"""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import nn

import flashbald as fb
from flashbald import metrics, plot

LABELLED = 100

torch.manual_seed(0)
digits = load_digits()
order = torch.randperm(len(digits.data))
x, pool = (torch.tensor(digits.data).float()[order] / 16).tensor_split([LABELLED])
y, labels = torch.tensor(digits.target)[order].tensor_split([LABELLED])

model = nn.Sequential(
    *(nn.Linear(64, 128), nn.ReLU(), fb.ConcreteDropout(nn.Linear(128, 128))),
    *(nn.ReLU(), fb.ConcreteDropout(nn.Linear(128, 10))),
)
optimiser = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(500):
    optimiser.zero_grad()
    penalty = fb.variational.regulariser(model, length_scale=0.3, size=LABELLED)
    (F.cross_entropy(model(x), y) + penalty).backward()
    optimiser.step()
print(fb.explain(model, pool))

predictions = fb.sample(model, pool)
for measure in metrics.nll, metrics.brier, metrics.calibration_error:
    print(f"{measure.__name__}: {measure(predictions, labels):.3f}")

figure = Figure(figsize=(12, 3.6), layout="constrained")
first, second, third = figure.subplots(1, 3)
plot.reliability(predictions, labels, axes=first).set_title("Reliability")
for score in fb.entropy, fb.bald:
    second.plot(*metrics.rejection(predictions, labels, score(predictions)), label=score.__name__)
second.set(title="Accuracy against rejection", xlabel="share rejected", ylabel="accuracy")
second.legend()
plot.gains(fb.select(predictions, 20), axes=third).set_title("The gains of a batch")

path = Path(sys.argv[1])
path.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(path, dpi=90)
