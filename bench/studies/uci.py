"""Test error and log-likelihood on nine regression sets, beside the published figures."""

import csv
from pathlib import Path

import torch

import flashbald as fb
from bench.studies.batched import fit, load

SEARCH_STEPS, FINAL_STEPS = 6_000, 30_000


def _measure(data: Path, paper: dict[str, str]) -> torch.Tensor:
    """[splits, 3]: the test RMSE, log-likelihood and coverage."""
    x, y, train, test = load(data, paper["dataset"])
    rates, taus = ([float(v) for v in paper[key].split()] for key in ("dropout_grid", "tau_grid"))
    inner, held = train.tensor_split([int(0.8 * train.shape[1])], 1)
    rows = inner.repeat_interleave(len(rates), 0)
    candidates = fit(x, y, rows, rates * len(train), taus[1], SEARCH_STEPS)

    chosen = []
    for split, rows in enumerate(held):
        scores = {}
        for i, p in enumerate(rates):
            outputs = fb.sample(candidates[split * len(rates) + i], x[rows], 1000)
            for tau in taus:
                scores[p, tau] = fb.regression.log_likelihood(outputs, y[rows], 1 / tau).mean()
        chosen.append(max(scores, key=scores.get))

    figures = []
    networks = fit(x, y, train, [p for p, _ in chosen], taus[1], FINAL_STEPS)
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


def run(data: Path, out: Path) -> None:
    lines = [
        "# MC dropout on the UCI regression sets",
        "",
        "See [the method](../studies.md#uci-regression).",
        "",
    ]
    lines.append("| Set | RMSE | Published | Lead | Log-likelihood | Published | Lead | Coverage |")
    lines.append("|---" + "|--:" * 7 + "|")
    with (data / "uci/published.csv").open(newline="", encoding="utf-8-sig") as file:
        papers = list(csv.DictReader(file))
    for paper in papers:
        errors, likelihoods, coverages = _measure(data, paper).T
        cells = _beside(errors, paper, "rmse", -1), _beside(likelihoods, paper, "ll", 1)
        lines.append(f"| {paper['dataset']} | {' | '.join(cells)} | {coverages.mean():.1%} |")
        print(lines[-1], flush=True)
    (out / "uci.md").write_text("\n".join([*lines, ""]), encoding="utf-8")
