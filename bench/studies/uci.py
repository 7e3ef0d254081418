"""Test error and log-likelihood on nine regression sets, beside the published figures."""

import csv
from pathlib import Path

import torch

import flashbald as fb
from bench.studies.batched import fit, load

SEARCH_STEPS, FINAL_STEPS = 6_000, 30_000
# The sets that miss, again with less of the cut in protocol.
NEARER = {"naval": ("steps", 150_000), "protein": ("units", 100)}


def _measure(
    data: Path, paper: dict[str, str], steps: int = FINAL_STEPS, units: int = 50
) -> torch.Tensor:
    """[splits, 3]: the test RMSE, log-likelihood and coverage."""
    x, y, train, test = load(data, paper["dataset"])
    rates, taus = ([float(v) for v in paper[key].split()] for key in ("dropout_grid", "tau_grid"))
    inner, held = train.tensor_split([int(0.8 * train.shape[1])], 1)
    rows = inner.repeat_interleave(len(rates), 0)
    candidates = fit(x, y, rows, rates * len(train), taus[1], SEARCH_STEPS, units)

    chosen = []
    for split, rows in enumerate(held):
        scores = {}
        for i, p in enumerate(rates):
            outputs = fb.sample(candidates[split * len(rates) + i], x[rows], 1000)
            for tau in taus:
                scores[p, tau] = fb.regression.log_likelihood(outputs, y[rows], 1 / tau).mean()
        chosen.append(max(scores, key=scores.get))

    figures = []
    networks = fit(x, y, train, [p for p, _ in chosen], taus[1], steps, units)
    for network, (_, tau), rows in zip(networks, chosen, test, strict=True):
        outputs = fb.sample(network, x[rows], 10_000)
        moments = fb.regression.moments(outputs, 1 / tau)
        error = (moments.mean - y[rows]).square().mean().sqrt()
        likelihood = fb.regression.log_likelihood(outputs, y[rows], 1 / tau).mean()
        figures.append([error, likelihood, fb.metrics.coverage(moments, y[rows])])
    return torch.tensor(figures)


def _beside(ours: torch.Tensor, paper: dict[str, str], name: str, sign: int) -> str:
    mean, error = float(ours.mean()), float(ours.std()) / len(ours) ** 0.5
    theirs, their_error = float(paper[f"logs_{name}"]), float(paper[f"logs_{name}_se"])
    lead = sign * (mean - theirs) / their_error
    return f"{mean:.4g} ± {error:.2g} | {theirs:.4g} ± {their_error:.2g} | {lead:+.1f}"


def row(data: Path, paper: dict[str, str], **changes: int) -> str:
    errors, likelihoods, coverages = _measure(data, paper, **changes).T
    name = ", ".join([paper["dataset"], *(f"{value:,} {key}" for key, value in changes.items())])
    cells = _beside(errors, paper, "rmse", -1), _beside(likelihoods, paper, "ll", 1)
    print(line := f"| {name} | {' | '.join(cells)} | {coverages.mean():.1%} |", flush=True)
    return line


def published(data: Path) -> dict[str, dict[str, str]]:
    with (data / "uci/published.csv").open(newline="", encoding="utf-8-sig") as file:
        return {paper["dataset"]: paper for paper in csv.DictReader(file)}


def run(data: Path, out: Path) -> None:
    lines = [
        "# MC dropout on the UCI regression sets",
        "",
        "See [the method](../studies.md#uci-regression).",
        "",
    ]
    lines.append("| Set | RMSE | Published | Lead | Log-likelihood | Published | Lead | Coverage |")
    lines.append("|---" + "|--:" * 7 + "|")
    papers = published(data)
    lines += [row(data, paper) for paper in papers.values()]
    for name, (key, value) in NEARER.items():
        torch.manual_seed(0)
        lines.append(row(data, papers[name], **{key: value}))
    (out / "uci.md").write_text("\n".join([*lines, ""]), encoding="utf-8")
