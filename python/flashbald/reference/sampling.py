"""Sampling as a plain loop: one forward pass for each sample, with masks made in PyTorch.

It finds dropout as the fast path does, and shares nothing of how that runs it.
"""

from typing import Any, Unpack

import torch

from flashbald.reference.philox import keep_mask
from flashbald.sampling.job import Models, job
from flashbald.sampling.options import Options


def sample(
    model: Models,
    inputs: Any,
    samples: int = 100,
    *,
    masks: str = "shared",
    seed: int | None = None,
    progress: bool = False,
    **options: Unpack[Options],
) -> torch.Tensor:
    work = job(model, samples, masks, seed, options)
    work.reference = keep_mask
    return work.run(work.pool(inputs), progress).outputs
