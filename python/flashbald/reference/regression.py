"""Regression from its definitions, in float64. Selection takes every determinant."""

import math
from typing import Any, NamedTuple

import torch

from flashbald import checks
from flashbald.regression.outputs import Outputs, matching
from flashbald.regression.posterior import TIE
from flashbald.selection.batch import Batch

Tensor = torch.Tensor


class Moments(NamedTuple):
    mean: Tensor
    aleatoric: Tensor
    epistemic: Tensor
    variance: Tensor


def _read(outputs: Any, noise: Any) -> tuple[Tensor, Tensor]:
    """Means and variances, both [N, T, ...]."""
    given = Outputs(outputs, noise, positive=False)
    means = given.means(slice(None)).cpu()
    return means, given.noise(slice(None)).cpu().expand_as(means)


def _deviations(means: Tensor) -> Tensor:
    """[N, D, T], scaled so that products over T are covariances."""
    N, T = means.shape[:2]
    means = means - means[:, :1]
    return (means - means.mean(1, keepdim=True)).reshape(N, T, -1).mT / math.sqrt(T)


def moments(outputs: Any, noise: Any) -> Moments:
    means, variances = _read(outputs, noise)
    aleatoric, epistemic = variances.mean(1), means.var(1, correction=0)
    return Moments(means.mean(1), aleatoric, epistemic, aleatoric + epistemic)


def covariance(outputs: Any, noise: Any) -> Tensor:
    means, variances = _read(outputs, noise)
    F = _deviations(means)
    return F @ F.mT + variances.mean(1).reshape(len(F), -1).diag_embed()


def log_likelihood(outputs: Any, targets: Any, noise: Any) -> Tensor:
    means, variances = _read(outputs, noise)
    y = matching(targets, means[:, 0].shape).cpu()[:, None]
    logs = -0.5 * ((y - means) ** 2 / variances + (2 * math.pi * variances).log())
    N, T = means.shape[:2]
    return logs.reshape(N, T, -1).sum(2).logsumexp(1) - math.log(T)


def select(
    outputs: Any, batch_size: int, noise: Any, *, exclude: Any = None, given: Any = None
) -> Batch:
    means, variances = _read(outputs, noise)
    F = _deviations(means) / variances.mean(1).reshape(len(means), -1, 1).sqrt()

    def information(points: list[int]) -> float:
        rows = F[known + points].flatten(0, 1)
        return float((torch.eye(len(rows)) + rows @ rows.T).logdet()) / 2

    known, picks = checks.members("given", len(F), given).tolist(), list[int]()
    left = sorted(set(checks.candidates(len(F), exclude, batch_size, given).tolist()) - set(known))
    added: list[float] = []
    for _ in range(batch_size):
        gains = [information([*picks, point]) - information(picks) for point in left]
        best = next(i for i, gain in enumerate(gains) if gain >= max(gains) - TIE * abs(max(gains)))
        picks.append(left.pop(best))
        added.append(gains[best])
    return Batch(
        torch.tensor(picks), F.new_tensor(added), information(picks) - information([]), None
    )
