"""Made-up predictions of any shape, type and layout."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.testing import assert_close

from bench.suite import OURS
from bench.timer import Entry

Tensor = torch.Tensor
type Race = dict[str, Entry]
PLAIN = "plain PyTorch"


class Shape(NamedTuple):
    N: int = 50_000
    T: int = 100
    C: int = 10
    dtype: torch.dtype = torch.float32
    layout: str = "NTC"  # the order of the axes in memory

    def __str__(self) -> str:
        odd = [str(self.dtype).removeprefix("torch.")] * (self.dtype != torch.float32)
        odd += [f"stored as {self.layout}"] * (self.layout != "NTC")
        return ", ".join([f"N={self.N:,}, T={self.T:,}, C={self.C:,}", *odd])

    def logits(self) -> Tensor:
        """A linear head with p=0.5 dropout, on 64 rectified features of 8 inputs."""
        features = (torch.randn(self.N, 8) @ torch.randn(8, 64)).relu_()
        heads = torch.randn(64, 1, self.C) / 4 * (torch.rand(64, self.T, 1) < 0.5)
        values = (features @ heads.flatten(1)).view(self.N, self.T, self.C).to(self.dtype)
        stored = values.permute(["NTC".index(axis) for axis in self.layout]).contiguous()
        return stored.permute([self.layout.index(axis) for axis in "NTC"])


def chunked(formula: Callable[..., Tensor], *arrays: Tensor) -> Tensor:
    """In cache-sized pieces, with half precision widened."""
    size = max(1, 2**18 // arrays[0][0].numel())
    wide = torch.promote_types(arrays[0].dtype, torch.float32)
    pieces = zip(*(array.split(size) for array in arrays), strict=True)
    return torch.cat([formula(first.to(wide), *rest) for first, *rest in pieces])


def agreeing(ours: Callable[[], Any], theirs: Callable[[], Any], name: str = PLAIN) -> Race:
    assert_close(ours(), theirs(), atol=1e-3, rtol=1e-3, check_dtype=False)
    return {OURS: Entry(ours), name: Entry(theirs)}


def sliced(run: Callable[[], Any], some: int, points: int) -> Entry:
    note = f"timed on {some:,} points and scaled by N" if some < points else ""
    return Entry(run, points / some, note)
