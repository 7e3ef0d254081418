"""From a model to its moments, without keeping the samples."""

from typing import Any, Unpack

import torch

from flashbald.regression.outputs import PREDICTED, Outputs, aligned, is_predicted, variances
from flashbald.regression.predictive import Moments, tabulate
from flashbald.sampling.job import Models, job
from flashbald.sampling.options import Options


def predict(
    model: Models,
    inputs: Any,
    noise: Any,
    samples: int = 100,
    *,
    masks: str = "shared",
    seed: int | None = None,
    progress: bool = False,
    **options: Unpack[Options],
) -> Moments:
    """`moments(sample(model, inputs, samples), noise)`, holding one chunk's samples at a time."""
    fixed = None if is_predicted(noise) else variances(noise, positive=False)
    drawn, dtype = samples, torch.float32

    def summarise(part: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        nonlocal drawn, dtype
        outputs = Outputs(part, PREDICTED if fixed is None else 0, False, positions)
        drawn, dtype = part.shape[1], outputs.dtype
        return tabulate(outputs)

    work = job(model, samples, masks, seed, options)
    table = work.run(work.pool(inputs), progress, summarise).outputs
    if fixed is not None:
        table[:, 2] = aligned(fixed, (len(table), drawn, *table.shape[2:])).double().mean(1)
    return Moments(table, drawn, dtype)
