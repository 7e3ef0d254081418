"""A last layer that predicts its own noise, and the loss that trains it."""

import math

import torch
from torch import nn

from flashbald.regression.outputs import matching


class HeteroscedasticHead(nn.Linear):
    """Gives `[..., 2]`, or `[..., outputs, 2]`: a mean and a log-variance."""

    def __init__(self, inputs: int, outputs: int | None = None) -> None:
        super().__init__(inputs, 2 * (1 if outputs is None else outputs))
        self.outputs = outputs

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        pairs = super().forward(input)
        return pairs if self.outputs is None else pairs.unflatten(-1, (self.outputs, 2))


def heteroscedastic_loss(output: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The Gaussian negative log-likelihood of `[N, ..., 2]` means and log-variances, summed over
    each point's outputs and averaged over points."""
    if output.ndim < 2 or output.shape[-1] != 2:
        raise ValueError(
            f"output must be [points, ..., 2]: a mean and a log-variance, not {list(output.shape)}"
        )
    mean, log_variance = output.to(torch.promote_types(output.dtype, torch.float32)).unbind(-1)
    errors = mean - matching(targets, mean.shape).to(mean)
    terms = errors.square() * (-log_variance).exp() + log_variance + math.log(2 * math.pi)
    return terms.sum() / (2 * len(terms))
