"""From predictions to a batch."""

from functools import partial
from itertools import islice
from typing import Any

import torch

from flashbald import checks, seeds
from flashbald.progress import bar
from flashbald.selection import methods
from flashbald.selection.batch import Batch
from flashbald.selection.configurations import Configurations
from flashbald.selection.greedy import Pick, greedy
from flashbald.selection.information import information
from flashbald.selection.methods import BatchBALD, Method, TopK
from flashbald.selection.predictions import Predictions, as_array
from flashbald.selection.ranking import sample_by_bald, top_k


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
    """Chooses the points to label next from `[N, T, C]` predictions.

    Args:
        predictions: a tensor or array of logits, log-probabilities or probabilities. For
            BatchBALD, sample t must be the same function for every point.
        method: "batchbald", "power", "random", a score's name, `BatchBALD(...)` or `Power(...)`.
        configurations: how many label configurations stand for the picks so far.
        seed: `None` draws one from torch's global generator.
        exclude: indices, or a boolean mask, of points that must not be picked.
        kind: "logits", "log_probs" or "probs", where the values do not show it.
        device: where to work, if not where the predictions are. They need not fit there.
        progress: whether long work shows a bar, if standard error is a terminal.
    """
    values = as_array(predictions)
    batch_size, seed = checks.count("batch_size", batch_size), seeds.resolve(seed)
    plan = Configurations.checked(configurations, values.shape[1], seed)
    rows, method = checks.candidates(len(values), exclude, batch_size), methods.resolve(method)
    return choose(
        Predictions(values, kind, rows, device=device), batch_size, method, plan, seed, progress
    )


def choose(
    pool: Predictions,
    batch_size: int,
    method: Method,
    configurations: Configurations,
    seed: int,
    progress: bool,
) -> Batch:
    """`select`, once its arguments are checked."""
    if isinstance(method, TopK):
        scores = pool.survey(method.score, progress=progress)
        points, gains = top_k(pool, method.score, scores, batch_size)
        measure = partial(information, pool.probabilities(points), configurations)
        return Batch(pool.positions[points.cpu()], gains.cpu(), measure, None)

    bald = pool.survey("bald", progress=progress)
    picks: list[Pick] = []
    if isinstance(method, BatchBALD):
        most = batch_size if method.max_greedy is None else min(batch_size, method.max_greedy)
        with bar(progress, "picking", most, "pick") as advance:
            for pick in islice(greedy(pool, bald, configurations), most):
                picks.append(pick)
                advance(1)
    points = pool.positions.new_tensor([pick.point for pick in picks])
    missing = batch_size - len(picks)
    if missing:
        exponent = 1.0 if isinstance(method, BatchBALD) else method.exponent
        filled = sample_by_bald(pool, bald, missing, exponent, seed, points.to(pool.home))
        points = torch.cat([points, filled.cpu()])
    return Batch(
        pool.positions[points],
        points.new_tensor([pick.gain for pick in picks] + [0] * missing, dtype=torch.float64),
        picks[-1].information if picks else 0.0,
        len(picks) if missing else None,
    )
