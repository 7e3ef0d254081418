"""Test error against T for a CNN with dropout after every layer, and with that dropout off."""

import csv
from pathlib import Path

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import nn

import flashbald as fb
from bench.data import read_mnist

EPOCHS, BATCH, REPEATS = 12, 128, 5
COUNTS = [1, 2, 5, 10, 20, 50, 100]


def _trained(x: torch.Tensor, y: torch.Tensor) -> nn.Module:
    """LeNet, with no activation after its convolutions."""
    model = nn.Sequential(
        *(nn.Conv2d(1, 20, 5), nn.Dropout(0.5), nn.MaxPool2d(2)),
        *(nn.Conv2d(20, 50, 5), nn.Dropout(0.5), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Linear(800, 500), nn.ReLU(), nn.Dropout(0.5), nn.Linear(500, 10)),
    ).to(memory_format=torch.channels_last)
    batches = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(x)).split(BATCH)]
    optimiser = torch.optim.Adam(model.parameters(), 2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))
    for rows in batches:
        optimiser.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def run(data: Path, out: Path) -> None:
    model, (x, y) = _trained(*read_mnist(data, "train")), read_mnist(data, "t10k")

    def error(p: torch.Tensor) -> float:
        return 100 * float((p.argmax(1) != y).double().mean())

    with torch.no_grad():
        off = error(torch.cat([model(chunk) for chunk in x.split(200)]))
    totals = [fb.sample(model, x, max(COUNTS)).softmax(-1).cumsum(1) for _ in range(REPEATS)]
    errors = torch.tensor([[error(total[:, count - 1]) for count in COUNTS] for total in totals])
    mean, spread = errors.mean(0), errors.std(0)

    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.errorbar(COUNTS, mean, spread, marker="o", capsize=3, label="MC dropout")
    axes.axhline(off, color="C1", linestyle="--", label="dropout off")
    axes.set(xscale="log", xlabel="T", ylabel="test error (%)", ylim=(0, None))
    axes.set_xticks(COUNTS, map(str, COUNTS))
    axes.legend()
    figure.savefig(out / "mnist.png", dpi=90)
    rows = [[n, f"{m:.2f}", f"{s:.2f}"] for n, m, s in zip(COUNTS, mean, spread, strict=True)]
    with (out / "mnist.csv").open("w", newline="") as file:
        table = [["samples", "error_percent", "deviation"], *rows, ["off", f"{off:.2f}", ""]]
        csv.writer(file, lineterminator="\n").writerows(table)
