"""Selection by exhaustive search, in float64."""

import math
from typing import Any

import torch

from flashbald import checks, seeds
from flashbald.formulas import H, gains
from flashbald.ops import rounding
from flashbald.reference import scores
from flashbald.reference.operators import posteriors
from flashbald.reference.philox import uniforms
from flashbald.reference.scores import probabilities
from flashbald.selection import methods
from flashbald.selection.batch import Batch
from flashbald.selection.configurations import Configurations
from flashbald.selection.methods import NEGLIGIBLE_GAIN, NEGLIGIBLE_SCORE, BatchBALD, Method, TopK
from flashbald.selection.predictions import as_array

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


def _greedy(p: Tensor, most: int, plan: Configurations) -> tuple[list[int], list[float]]:
    _, T, C = p.shape
    picks: list[int] = []
    added: list[float] = []
    while len(picks) < most:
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
    return picks, added


def select(
    predictions: Any,
    batch_size: int,
    *,
    method: str | Method = "batchbald",
    configurations: int = 10_000,
    seed: int | None = None,
    exclude: Any = None,
    kind: str | None = None,
    device: torch.device | str | None = None,
    progress: bool = False,
) -> Batch:
    array, method, seed = as_array(predictions), methods.resolve(method), seeds.resolve(seed)
    positions = checks.candidates(len(array), exclude, checks.count("batch_size", batch_size))
    p = probabilities(array[positions.numpy()], kind).cpu()
    plan = Configurations.checked(configurations, p.shape[1], seed)

    picks: list[int] = []
    added: list[float] = []
    if isinstance(method, TopK):
        score = getattr(scores, method.score)(p, kind="probs")
        picks = score.argsort(descending=True, stable=True)[:batch_size].tolist()
        added = score[picks].tolist()
    elif isinstance(method, BatchBALD):
        most = batch_size if method.max_greedy is None else min(batch_size, method.max_greedy)
        picks, added = _greedy(p, most, plan)

    gumbel = -(-uniforms(seeds.key(seed, "fill"), len(array))[positions].log()).log()
    bald = scores.bald(p, kind="probs").clamp_min(NEGLIGIBLE_SCORE)
    keys = getattr(method, "exponent", 1) * bald.log() + gumbel
    keys[picks] = -math.inf
    filled = keys.argsort(descending=True, stable=True)[: batch_size - len(picks)].tolist()
    return Batch(
        positions[picks + filled],
        p.new_tensor(added + [0] * len(filled)),
        _information(p[picks], plan),
        len(picks) if filled else None,
    )
