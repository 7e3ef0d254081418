"""Dropout's bands beside a Gaussian process's, on data with a gap.

Usage: python examples/regression.py PICTURE.png
"""

import sys
from pathlib import Path

import torch
from matplotlib.figure import Figure
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from torch import nn

import flashbald as fb
from flashbald import plot

NOISE, RATE, WIDTH = 0.15**2, 0.1, 256

torch.manual_seed(0)
x = torch.cat([torch.rand(30, 1) * 1.5 - 2.5, torch.rand(30, 1) * 1.5 + 1])
y = (2 * x[:, 0]).sin() + NOISE**0.5 * torch.randn(len(x))
grid = torch.linspace(-4, 4, 401)[:, None]


def with_dropout(activation: type[nn.Module]) -> torch.Tensor:
    model = nn.Sequential(
        *(nn.Linear(1, WIDTH), activation(), nn.Dropout(RATE)),
        *(nn.Linear(WIDTH, WIDTH), activation(), nn.Dropout(RATE), nn.Linear(WIDTH, 1)),
    )
    prior = {"length_scale": 0.5, "size": len(x), "precision": 1 / NOISE}
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 1500)
    for _ in range(1500):
        optimiser.zero_grad()
        penalty = fb.variational.regulariser(model, rates={"3": RATE, "6": RATE}, **prior)
        ((model(x)[:, 0] - y).square().mean() / 2 + penalty).backward()
        optimiser.step()
        schedule.step()
    return fb.sample(model, grid, 1000)[..., 0]


process = GaussianProcessRegressor(1.0 * RBF(), alpha=NOISE).fit(x.double(), y.double())
samples = {
    "Gaussian process": torch.tensor(process.sample_y(grid.double().numpy(), 1000)),
    "Dropout, ReLU": with_dropout(nn.ReLU),
    "Dropout, tanh": with_dropout(nn.Tanh),
}

figure = Figure(figsize=(12, 3.6), layout="constrained")
for axes, (title, outputs) in zip(figure.subplots(1, 3), samples.items(), strict=True):
    moments = fb.regression.moments(outputs, NOISE)
    plot.bands(grid, moments, axes=axes)
    plot.draws(grid, outputs, 4, axes=axes)
    axes.plot(x, y, "k.", markersize=4)
    axes.set(title=title, ylim=(-3, 3), xlim=(-4, 4))
    data, gap, far = moments.epistemic[[287, 200, 400]].sqrt()
    print(f"{title}: deviation {data:.2f} in the data, {gap:.2f} in the gap, {far:.2f} at x=4")

path = Path(sys.argv[1])
path.parent.mkdir(parents=True, exist_ok=True)
figure.savefig(path, dpi=90)
