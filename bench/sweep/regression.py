"""Regression beside plain PyTorch. A shape's C counts the outputs."""

import math

import torch

import flashbald as fb
from bench.sweep.shapes import Race, Shape, agreeing, chunked

Tensor = torch.Tensor
NOISE = 0.5


def _centred(x: Tensor) -> Tensor:
    return x - x.mean(1, keepdim=True)


def moments(shape: Shape) -> Race:
    def ours() -> Tensor:
        found = fb.regression.moments(x, NOISE)
        return torch.cat([found.mean, found.variance], 1)

    def theirs(some: Tensor) -> Tensor:
        mean = some.mean(1)
        return torch.cat([mean, (some - mean[:, None]).square_().mean(1) + NOISE], 1)

    x = shape.logits()
    return agreeing(ours, lambda: chunked(theirs, x))


def covariance(shape: Shape) -> Race:
    def theirs(some: Tensor) -> Tensor:
        return (centred := _centred(some)).mT @ centred / shape.T + NOISE * torch.eye(shape.C)

    x = shape.logits()
    return agreeing(lambda: fb.regression.covariance(x, NOISE), lambda: chunked(theirs, x))


def log_likelihood(shape: Shape) -> Race:
    def theirs(some: Tensor, targets: Tensor) -> Tensor:
        densities = torch.distributions.Normal(some, NOISE**0.5).log_prob(targets[:, None])
        return densities.sum(2).logsumexp(1) - math.log(shape.T)

    x = shape.logits()
    y = x[:, 0] + 1
    return agreeing(
        lambda: fb.regression.log_likelihood(x, y, NOISE), lambda: chunked(theirs, x, y)
    )


def select(size: int, shape: Shape) -> Race:
    def theirs() -> Tensor:
        """Rank-one updates of each point's variance."""
        features = _centred(x) / math.sqrt(shape.T * NOISE)
        left, posterior, gains = features.square().sum(1), torch.eye(shape.T), []
        for _ in range(size):
            best, point = left.max(0)
            gains.append(best.log1p() / 2)
            direction = posterior @ features[point] / (1 + best).sqrt()
            left -= (features @ direction).square_()
            left[point] = -math.inf
            posterior.addr_(direction, direction, alpha=-1)
        return torch.stack(gains)

    def several() -> Tensor:
        """Updates of each point's covariance."""
        features = _centred(x).mT.contiguous() / math.sqrt(shape.T * NOISE)
        left, posterior = features @ features.mT + torch.eye(shape.C), torch.eye(shape.T)
        picks, gains = [], []
        for _ in range(size):
            factors = torch.linalg.cholesky_ex(left).L
            every = factors.diagonal(0, 1, 2).log().sum(1)
            every[picks] = -math.inf
            picks.append(point := int(every.argmax()))
            gains.append(every[point])
            own = features[point] @ posterior
            directions = torch.linalg.solve_triangular(factors[point], own, upper=False)
            along = features @ directions.T
            left.baddbmm_(along, along.mT, alpha=-1)
            posterior -= directions.T @ directions
        return torch.stack(gains)

    x = shape.logits().squeeze(2)
    return agreeing(
        lambda: fb.regression.select(x, size, NOISE).gains, theirs if shape.C == 1 else several
    )
