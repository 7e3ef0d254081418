"""From a model to its moments, without keeping the samples."""

from typing import Any, Unpack

import torch

from flashbald.regression.outputs import PREDICTED, Outputs, aligned, is_predicted, variances
from flashbald.regression.predictive import Moments, summarise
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

    def digest(part: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        nonlocal drawn, dtype
        outputs = Outputs(part, PREDICTED if fixed is None else 0, False, positions)
        drawn, dtype = part.shape[1], outputs.dtype
        return torch.stack([x for x in summarise(outputs) if isinstance(x, torch.Tensor)], 1)

    work = job(model, samples, masks, seed, options)
    mean, epistemic, *noises = work.run(work.pool(inputs), progress, digest).outputs.unbind(1)
    if fixed is not None:
        by_sample = aligned(fixed, (len(mean), drawn, *mean.shape[1:]))
        noises = [by_sample.double().mean(1).to(mean.device)]
    return Moments((mean, epistemic, noises[0]), drawn, dtype)
