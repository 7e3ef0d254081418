"""Selection by exhaustive search, in float64."""

import math
from typing import Any

import torch

from flashbald import checks, seeds
from flashbald.formulas import H, gains
from flashbald.ops import rounding
from flashbald.reference import scores
from flashbald.reference.operators import posteriors
from flashbald.reference.ranking import draw
from flashbald.reference.scores import probabilities
from flashbald.selection import methods
from flashbald.selection.batch import Batch
from flashbald.selection.configurations import Configurations
from flashbald.selection.kinds import as_array
from flashbald.selection.methods import EPIG, NEGLIGIBLE_GAIN, BatchBALD, Choice, TopK

Tensor = torch.Tensor


def _information(p: Tensor, plan: Configurations) -> float:
    picks, T, C = p.shape
    if picks == 0:
        return 0.0
    w, r = posteriors(p[:-1], plan.draws(picks - 1, C), plan.key)
    return min(max(math.log(T) - float(w @ H(r) - gains(p[-1:], w, r)), 0), math.log(T))


def joint_information(
    predictions: Any,
    *,
    configurations: int = 10_000,
    seed: int | None = None,
    kind: str | None = None,
) -> float:
    p = probabilities(predictions, kind).cpu()
    return _information(p, Configurations.checked(configurations, p.shape[1], seeds.resolve(seed)))


def joint_entropy(
    predictions: Any,
    *,
    configurations: int = 10_000,
    seed: int | None = None,
    kind: str | None = None,
) -> float:
    shared = joint_information(predictions, configurations=configurations, seed=seed, kind=kind)
    return shared + float(scores.expected_entropy(predictions, kind=kind).sum())


def _greedy(
    p: Tensor, given: list[int], most: int, plan: Configurations
) -> tuple[list[int], list[float]]:
    _, T, C = p.shape
    picks = list(given)
    added: list[float] = []
    while len(added) < most:
        draws = plan.draws(len(picks), C)
        w, r = posteriors(p[picks], draws, plan.key)
        if draws and w @ H(r) < plan.resolution:
            break
        gain = gains(p, w, r)
        gain[picks] = -math.inf
        if gain.max() < NEGLIGIBLE_GAIN:
            break
        picks.append(int((gain >= gain.max() - rounding(T, C, precise=True)).nonzero()[0]))
        added.append(float(gain[picks[-1]]))
    return picks[len(given) :], added


def select(
    predictions: Any,
    batch_size: int,
    *,
    method: Choice = "batchbald",
    configurations: int = 10_000,
    seed: int | None = None,
    exclude: Any = None,
    given: Any = None,
    kind: str | None = None,
    device: torch.device | str | None = None,
    progress: bool = False,
) -> Batch:
    array, method = as_array(predictions), methods.resolve(method)
    seed = methods.seed_for(method, seed)
    batch_size = checks.count("batch_size", batch_size)
    positions = checks.candidates(len(array), exclude, batch_size, given)
    known = torch.searchsorted(positions, checks.members("given", len(array), given)).tolist()
    p = probabilities(array[positions.numpy()], kind).cpu()
    plan, (_, T, C) = Configurations.checked(configurations, p.shape[1], seed), p.shape

    ranking = methods.ranking(method)
    if isinstance(ranking.score, EPIG):
        score = scores.epig(p, probabilities(ranking.score.targets, kind).cpu(), kind="probs")
    else:
        score = getattr(scores, ranking.score)(p, kind="probs")
    score[known] = -math.inf
    if isinstance(ranking, TopK):
        top = score.argsort(descending=True, stable=True)[:batch_size]
        return Batch(positions[top], score[top], _information(p[top], plan), None)

    most = method.greedy_picks(batch_size, len(known)) if isinstance(method, BatchBALD) else 0
    picks, added = _greedy(p, known, most, plan)
    information = _information(p[known + picks], plan) if picks else 0.0
    if picks and known:
        w, r = posteriors(p[known], plan.draws(len(known), C), plan.key)
        information = max(information - max(math.log(T) - float(w @ H(r)), 0), 0)
    score[picks] = -math.inf
    filled = draw(ranking, score, positions, batch_size - len(picks), seed)
    return Batch(
        positions[picks + filled],
        p.new_tensor(added + [0] * len(filled)),
        information,
        len(picks) if filled else None,
    )
