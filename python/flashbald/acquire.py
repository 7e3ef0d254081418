"""The main job: sample, then select."""

from typing import Any, Unpack

import torch

from flashbald import checks
from flashbald.regression import selection as regression
from flashbald.regression.outputs import Outputs, aligned, is_predicted, variances
from flashbald.sampling.job import Job, Models, job
from flashbald.sampling.options import Options
from flashbald.sampling.pool import Pool
from flashbald.selection import methods
from flashbald.selection.batch import Batch
from flashbald.selection.configurations import Configurations
from flashbald.selection.predictions import Predictions, check_kind
from flashbald.selection.select import choose


def _classes(part: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
    if part.ndim != 3 or part.shape[2] == 1:
        raise ValueError(
            "acquire needs the model to give [points, classes], but each point's output has "
            f"shape {list(part.shape[2:])}. For regression, pass noise="
        )
    return part


def _regress(
    work: Job, pool: Pool, batch_size: int, method: methods.Method, noise: Any, progress: bool
) -> Batch:
    predicted = is_predicted(noise)
    noise = noise if predicted else variances(noise, positive=True)

    def fits(part: torch.Tensor, _: torch.Tensor) -> torch.Tensor:
        if not predicted and pool.size is not None:
            aligned(noise, (pool.size, *part.shape[1:]))
        return part

    values, positions, *_ = work.run(pool, progress, fits, spill=True)
    if not predicted and noise.numel() > 1:  # It is given for the whole pool.
        assert pool.size is not None
        noise = aligned(noise, (pool.size, *values.shape[1:]))[positions]
        noise = noise.double().mean(1)
    outputs = Outputs(values, noise, True, positions)
    return regression.choose(
        outputs, torch.arange(len(values)), batch_size, method, work.seed, progress
    )


def acquire(
    model: Models,
    pool: Any,
    batch_size: int,
    *,
    method: str | methods.Method = "batchbald",
    samples: int = 100,
    configurations: int = 10_000,
    seed: int | None = None,
    exclude: Any = None,
    kind: str | None = None,
    noise: Any = None,
    progress: bool = False,
    **options: Unpack[Options],
) -> Batch:
    """Chooses the points of `pool` to label next.

    The result is that of `select(sample(model, pool, samples, seed=seed), ..., seed=seed)`, but
    excluded points are never run. The arguments are those of `sample` and `select`.
    With `noise`, the model is a regressor, and `regression.select` chooses.
    """
    # Everything is checked before the long part starts.
    batch_size = checks.count("batch_size", batch_size)
    method = methods.resolve(method) if noise is None else regression.resolve(method)
    check_kind(kind)
    work = job(model, checks.count("samples", samples, least=2), "shared", seed, options)
    if noise is not None:
        checks.count("samples", samples, most=regression.MAX_SAMPLES)
        return _regress(
            work, work.pool(pool, exclude, batch_size), batch_size, method, noise, progress
        )
    Configurations.checked(configurations, work.samples, work.seed)
    sampled = work.run(work.pool(pool, exclude, batch_size), progress, _classes, spill=True)
    plan = Configurations.checked(configurations, sampled.outputs.shape[1], work.seed)
    predictions = Predictions(sampled.outputs, kind, None, sampled.positions, sampled.device)
    return choose(predictions, batch_size, method, plan, work.seed, progress)
