"""Learning curves of regression batches, beside random picks and the highest variances."""

import csv
from itertools import product
from pathlib import Path

import torch
from matplotlib.figure import Figure

import flashbald as fb
from bench.studies.batched import fit, load

METHODS = {"batchbald": "regression.select", "bald": "top-k variance", "random": "random"}
# Picks from the disagreement of networks trained without dropout. The error is measured as above.
METHODS["ensemble"], MEMBERS = "regression.select, on an ensemble", 5
# The noise is 1 / τ, for the middle τ of each set's published grid.
NOISES = {"kin8nm": 1 / 200, "concrete": 1 / 0.05}
SPLITS, BATCH, ROUNDS, RATE, STEPS = 10, 20, 15, 0.05, 1000


def _errors(data: Path, name: str, noise: float) -> torch.Tensor:
    """Test RMSE as [methods, splits, rounds]."""
    x, y, train, test = load(data, name)
    runs = list(product(METHODS, range(SPLITS)))
    labelled, errors = [torch.arange(BATCH) for _ in runs], torch.empty(len(runs), ROUNDS)
    for step in range(ROUNDS):
        rows = torch.stack(
            [train[split, own] for (_, split), own in zip(runs, labelled, strict=True)]
        )
        networks = fit(x, y, rows, [RATE] * len(runs), 1 / noise, STEPS)
        rows = rows[-SPLITS:].repeat_interleave(MEMBERS, 0)
        members = fit(x, y, rows, [0.0] * len(rows), 1 / noise, STEPS)
        for i, ((method, split), network) in enumerate(zip(runs, networks, strict=True)):
            mean = fb.regression.predict(network, x[test[split]], noise).mean
            errors[i, step] = (mean - y[test[split]]).square().mean().sqrt()
            options = {"method": method, "noise": noise, "exclude": labelled[i]}
            if method == "ensemble":
                network = members[split * MEMBERS : (split + 1) * MEMBERS]
                options["method"] = "batchbald"
            batch = fb.acquire(network, x[train[split]], BATCH, **options)
            labelled[i] = torch.cat([labelled[i], batch.indices])
    return errors.view(len(METHODS), SPLITS, ROUNDS)


def run(data: Path, out: Path) -> None:
    figure, labels = Figure((10, 3.8), layout="constrained"), BATCH * torch.arange(1, ROUNDS + 1)
    table = [["set", "method", "labels", "rmse", "standard_error"]]
    for axes, (name, noise) in zip(figure.subplots(1, 2), NOISES.items(), strict=True):
        for title, errors in zip(METHODS.values(), _errors(data, name, noise), strict=True):
            mean, error = errors.mean(0), errors.std(0) / SPLITS**0.5
            axes.plot(labels, mean, marker=".", label=title)
            axes.fill_between(labels, mean - error, mean + error, alpha=0.2)
            rows = zip(labels.tolist(), mean, error, strict=True)
            table += [[name, title, n, f"{m:.4g}", f"{e:.2g}"] for n, m, e in rows]
        axes.set(title=name, xlabel="labels", ylabel="test RMSE")
        axes.legend()
    figure.savefig(out / "curves.png", dpi=90)
    with (out / "curves.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(table)
