"""From predictions to a batch."""

__lazy_modules__ = [
    "torch",
    "flashbald.formulas",
    "flashbald.selection.greedy",
    "flashbald.selection.information",
]

from itertools import islice
from typing import Any

import numpy as np
import torch

import flashbald.formulas as formulas
from flashbald import checks
from flashbald.either import Array, as_tensor
from flashbald.progress import bar
from flashbald.selection import methods
from flashbald.selection.batch import Batch
from flashbald.selection.configurations import Configurations
from flashbald.selection.greedy import Pick, greedy
from flashbald.selection.information import information
from flashbald.selection.kinds import as_array
from flashbald.selection.methods import BatchBALD, Choice, Method, TopK
from flashbald.selection.predictions import Predictions
from flashbald.selection.ranking import draw, measure, top_k
from flashbald.selection.shards import Shards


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
    group: Any = None,
    progress: bool = False,
) -> Batch:
    """Chooses the points to label next from `[N, T, C]` predictions.

    Args:
        predictions: a tensor or array of logits, log-probabilities or probabilities. For
            BatchBALD, sample t must be the same function for every point.
        method: "batchbald", "power", "softmax", "softrank", "random", a score's name, or a
            `BatchBALD`, `Power`, `Softmax`, `SoftRank` or `EPIG` object.
        configurations: how many label configurations stand for the picks so far.
        seed: `None` draws one from torch's global generator, or is 0 for a top-k method.
        exclude: indices, or a boolean mask, of points that must not be picked.
        given: the same, for points that are out for labelling. BatchBALD goes on from them.
        kind: "logits", "log_probs" or "probs", where the values do not show it.
        device: where to work, if not where the predictions are. They need not fit there.
        group: a `torch.distributed` group whose ranks each pass a shard. The pool is the shards
            in order of rank, and all indices refer to it.
        progress: whether long work shows a bar, if standard error is a terminal.
    """
    with Shards(group) as shards:
        values = as_array(predictions, empty=group is not None)
        batch_size, method = checks.count("batch_size", batch_size), methods.resolve(method)
        seed = shards.gather(methods.seed_for(method, seed))[0]
        plan = Configurations.checked(configurations, values.shape[1], seed)
        span, size = shards.span(values.shape[0])
        by_score = not isinstance(method, BatchBALD) and isinstance(method.score, str)
        numpy = by_score and isinstance(values, np.ndarray) and device is None and shards.alone
        known, rows, positions = checks.members("given", size, given, numpy), None, None
        if exclude is None and shards.alone:
            checks.room(size, size - known.shape[0], batch_size)
        else:
            positions = shards.own(checks.candidates(size, exclude, batch_size, known, numpy), span)
            rows = positions - span.start if span.start else positions
        pool = Predictions(values, kind, rows, positions, device, shards, numpy)
        return choose(pool, batch_size, method, known, plan, seed, progress)


def choose(
    pool: Predictions,
    batch_size: int,
    method: Method,
    given: Array,
    configurations: Configurations,
    seed: int,
    progress: bool,
) -> Batch:
    """`select`, once its arguments are checked. The pool includes the positions `given`."""
    pool.shards.agree(
        batch_size=batch_size,
        method=method,
        given=given.tolist(),
        configurations=configurations.budget,
        kind=pool.kind,
        shape=[pool.samples, pool.classes],
    )
    if isinstance(method, TopK):
        positions, gains = top_k(pool, measure(pool, method.score, progress), batch_size, given)
        values, probabilities = pool.values_at(positions), pool.are_probabilities

        def together() -> float:
            wide = as_tensor(values).double()
            return information(formulas.normalised(wide, probabilities), configurations)

        return Batch(positions, gains, together, None)

    bald = None
    picks: list[Pick] = []
    if isinstance(method, BatchBALD) and (most := method.greedy_picks(batch_size, len(given))):
        bald = measure(pool, "bald", progress)
        with bar(progress, "picking", most, "pick") as advance:
            for pick in islice(greedy(pool, bald, configurations, given), most):
                picks.append(pick)
                advance(1)
    xp = pool.xp
    positions = xp.asarray([pick.position for pick in picks], dtype=xp.int64, device="cpu")
    if missing := batch_size - len(picks):
        fill = method.fill if isinstance(method, BatchBALD) else method
        scores = bald if bald and fill.score == "bald" else measure(pool, fill.score, progress)
        drawn = draw(pool, scores, fill, missing, xp.concatenate([given, positions]), seed)
        positions = xp.concatenate([positions, drawn])
    return Batch(
        positions,
        xp.asarray([pick.gain for pick in picks] + [0] * missing, dtype=xp.float64, device="cpu"),
        picks[-1].information if picks else 0.0,
        len(picks) if missing else None,
    )
