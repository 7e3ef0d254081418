"""The main job: sample, then select."""

from typing import Any, Unpack

from torch import nn

from flashbald import checks
from flashbald.sampling.job import job
from flashbald.sampling.options import Options
from flashbald.selection import methods
from flashbald.selection.batch import Batch
from flashbald.selection.configurations import Configurations
from flashbald.selection.predictions import Predictions, check_kind
from flashbald.selection.select import choose


def acquire(
    model: nn.Module,
    pool: Any,
    batch_size: int,
    *,
    method: str | methods.Method = "batchbald",
    samples: int = 100,
    configurations: int = 10_000,
    seed: int | None = None,
    exclude: Any = None,
    kind: str | None = None,
    progress: bool = False,
    **options: Unpack[Options],
) -> Batch:
    """Chooses the points of `pool` to label next.

    The result is that of `select(sample(model, pool, samples, seed=seed), ..., seed=seed)`, but
    excluded points are never run. The arguments are those of `sample` and `select`.
    """
    # Everything is checked before the long part starts.
    batch_size, method = checks.count("batch_size", batch_size), methods.resolve(method)
    check_kind(kind)
    work = job(model, checks.count("samples", samples, least=2), "shared", seed, options)
    plan = Configurations.checked(configurations, work.samples, work.seed)
    sampled = work.run(work.pool(pool, exclude, batch_size), progress, classify=True)
    predictions = Predictions(sampled.outputs, kind, None, sampled.positions, sampled.device)
    return choose(predictions, batch_size, method, plan, work.seed, progress)
