"""Predictions to test with."""

import torch
from hypothesis import strategies as st

# Sizes on both sides of every vector, panel and block width.
EDGES = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65, 127, 128, 129]
seeds = st.integers(0, 2**31)


def edges(least=1, most=129):
    return st.sampled_from([n for n in EDGES if least <= n <= most])


def noise(points, samples, classes, seed=0, scale=2.0):
    generator = torch.Generator().manual_seed(seed)
    return scale * torch.randn(points, samples, classes, generator=generator)


def ensemble(points, samples, classes, seed=0, spread=0.6):
    """Logits of linear models around a common one. As in real pools, near points are alike."""
    generator = torch.Generator().manual_seed(seed)
    x, mean = torch.randn(points, 6, generator=generator), noise(1, 6, classes, seed + 1, 1.5)
    return torch.einsum("nk,tkc->ntc", x, mean + noise(samples, 6, classes, seed + 2, spread))
