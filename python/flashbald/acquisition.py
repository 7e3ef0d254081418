"""The main job: sample, then select."""

from typing import Any, Unpack

import torch

from flashbald import checks, seeds
from flashbald.regression import selection as regression
from flashbald.regression.outputs import Outputs, aligned, is_predicted, variances
from flashbald.sampling.job import Job, Models, job
from flashbald.sampling.options import Options
from flashbald.sampling.pool import Pool
from flashbald.selection import epig, methods
from flashbald.selection.batch import Batch
from flashbald.selection.configurations import Configurations
from flashbald.selection.kinds import check_kind
from flashbald.selection.predictions import Predictions
from flashbald.selection.select import choose
from flashbald.selection.shards import Shards


def _classes(part: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
    if part.ndim != 3 or part.shape[2] == 1:
        raise ValueError(
            "acquire needs the model to give [points, classes], but each point's output has "
            f"shape {list(part.shape[2:])}. For regression, pass noise="
        )
    return part


def _regress(
    work: Job,
    pool: Pool,
    batch_size: int,
    method: methods.Method,
    given: Any,
    noise: Any,
    progress: bool,
) -> Batch:
    predicted = is_predicted(noise)
    noise = noise if predicted else variances(noise, positive=True)

    def fits(part: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        if not predicted and pool.size is not None:
            aligned(noise, (pool.size, *part.shape[1:]))
        return part

    values, positions, *_ = work.run(pool, progress, fits, spill=True)
    assert pool.size is not None
    if not predicted and noise.numel() > 1:  # It is given for the whole pool.
        noise = aligned(noise, (pool.size, *values.shape[1:]))[positions]
        noise = noise.double().mean(1)
    known = torch.searchsorted(positions, checks.members("given", pool.size, given))
    rows = checks.candidates(len(values), known, batch_size)
    outputs = Outputs(values, noise, True, positions)
    return regression.choose(outputs, rows, batch_size, method, known, work.seed, progress)


def _shard(
    work: Job, shards: Shards, source: Any, exclude: Any, batch_size: int, given: Any
) -> tuple[Pool | None, int]:
    """This rank's part of the pool, if it has any to run, and the size of the whole."""
    try:
        own = work.pool(source).size
    except checks.EmptyPool:
        own = 0
    if own is None:
        raise TypeError("a shard needs a length: pass arrays, a Dataset or a DataLoader")
    span, size = shards.span(own)
    rows = shards.own(checks.candidates(size, exclude, batch_size, given), span) - span.start
    others = torch.ones(own, dtype=torch.bool, device="cpu").index_fill_(0, rows, False)
    return work.pool(source, others, start=span.start) if len(rows) else None, size


def _predict(
    work: Job, shards: Shards, pool: Pool | None, kind: str | None, progress: bool
) -> Predictions:
    sampled = None if pool is None else work.run(pool, progress, _classes, spill=True)
    shape = next(filter(None, shards.gather(sampled and sampled.outputs.shape[1:])))
    if sampled is None:
        nowhere = torch.empty(0, dtype=torch.int64, device="cpu")
        return Predictions(torch.empty(0, *shape, device="cpu"), kind, nowhere, shards=shards)
    return Predictions(sampled.outputs, kind, None, sampled.positions, sampled.device, shards)


def acquire(
    model: Models,
    pool: Any,
    batch_size: int,
    *,
    method: methods.Choice = "batchbald",
    samples: int = 100,
    configurations: int = 10_000,
    seed: int | None = None,
    exclude: Any = None,
    given: Any = None,
    kind: str | None = None,
    noise: Any = None,
    group: Any = None,
    progress: bool = False,
    **options: Unpack[Options],
) -> Batch:
    """Chooses the points of `pool` to label next.

    The result is that of `select(sample(model, pool, samples, seed=seed), ..., seed=seed)`, but
    excluded points are never run. The arguments are those of `sample` and `select`.
    With `noise`, the model is a regressor, and `regression.select` chooses.
    """
    with Shards(group) as shards:
        # Everything is checked before the long part starts.
        batch_size = checks.count("batch_size", batch_size)
        method = methods.resolve(method) if noise is None else regression.resolve(method)
        check_kind(kind)
        seed = shards.gather(seeds.resolve(seed))[0]
        work = job(model, checks.count("samples", samples, least=2), "shared", seed, options)
        if noise is not None:
            if group is not None:
                raise ValueError("regression runs in one process; leave out group=")
            checks.count("samples", samples, most=regression.MAX_SAMPLES)
            whole = work.pool(pool, exclude, batch_size, given=given)
            return _regress(work, whole, batch_size, method, given, noise, progress)
        Configurations.checked(configurations, work.samples, seed)
        source, size = (
            (work.pool(pool, exclude, batch_size, given=given), None)
            if group is None
            else _shard(work, shards, pool, exclude, batch_size, given)
        )
        if isinstance(score := methods.ranking(method).score, methods.EPIG):
            targets = work.run(work.pool(score.targets), progress, _classes).outputs
            epig.check_size(*targets.shape)
            method = methods.with_score(method, methods.EPIG(targets))
        predictions = _predict(work, shards, source, kind, progress)
        known = checks.members("given", size or source.size, given)  # type: ignore[union-attr, arg-type]
        plan = Configurations.checked(configurations, predictions.samples, seed)
        return choose(predictions, batch_size, method, known, plan, seed, progress)
