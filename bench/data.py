"""Data sets, and networks trained on a few of their points."""

import gzip
from functools import cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import flashbald as fb
from bench import models

Tensor = torch.Tensor
POOL = 50_000


def train(model: nn.Module, x: Tensor, y: Tensor, steps: int) -> nn.Module:
    optimiser = torch.optim.Adam(model.to(x.device).train().parameters())
    for _ in range(steps):
        batch = torch.randint(len(x), (64,))
        optimiser.zero_grad()
        F.cross_entropy(model(x[batch]), y[batch]).backward()
        optimiser.step()
    return model


def _idx(path: Path, header: int) -> Tensor:
    return torch.tensor(np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header))


def read_mnist(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    x = _idx(folder / f"mnist/{part}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
    y = _idx(folder / f"mnist/{part}-labels-idx1-ubyte.gz", 8).long()
    return (x / 255 - 0.1307) / 0.3081, y


def _blots() -> tuple[Tensor, Tensor]:
    """Ten classes of smooth random images, which stand in for MNIST where there is no data."""
    generator = torch.Generator().manual_seed(0)
    y = torch.randint(10, (60_000,), generator=generator)
    coarse = torch.randn(10, 1, 7, 7, generator=generator)[y]
    coarse += 1.2 * torch.randn(coarse.shape, generator=generator)
    return F.interpolate(coarse, 28, mode="bilinear").relu(), y


class Data:
    """Pools are the first points of a data set, and labelled points the last."""

    def __init__(self, folder: Path | None, device: torch.device) -> None:
        self.folder, self.device = folder, device
        self.name = "MNIST" if folder else "blots"
        x, y = read_mnist(folder, "train") if folder else _blots()
        self.x, self.y = x.to(device), y.to(device)
        self.pool = self.x[:POOL]
        self._cnn, self.logits = cache(self._trained_cnn), cache(self._logits)

    def fit(self, model: nn.Module, labels: int = 200) -> nn.Module:
        return train(model, self.x[-labels:], self.y[-labels:], 400)

    def cnn(self, labels: int = 200, p: float = 0.5) -> nn.Module:
        """Trained once, as training on a GPU does not repeat."""
        return self._cnn(labels, p)

    def _trained_cnn(self, labels: int, p: float) -> nn.Module:
        torch.manual_seed(0)
        return self.fit(models.mnist_cnn(p), labels)

    def _logits(self, labels: int = 200, p: float = 0.5) -> Tensor:
        return fb.sample(self.cnn(labels, p), self.pool, seed=0)

    def letter_logits(self) -> Tensor:
        assert self.folder is not None
        with np.load(self.folder / "letter/letter.npz") as arrays:
            x, y = (torch.tensor(arrays[name], device=self.device) for name in "xy")
        torch.manual_seed(0)
        x = (x - 7.0) / 3
        model = train(models.mlp([16, 256, 256, 26], 0.5), x[-1000:], y[-1000:].long(), 1500)
        return fb.sample(model, x[:19_000], seed=0)

    def pair_logits(self) -> Tensor:
        """100 classes: two images side by side, labelled as a number of two digits."""
        torch.manual_seed(0)
        x, y = self.x.view(-1, 2 * 784), self.y[::2] * 10 + self.y[1::2]
        model = train(models.mlp([2 * 784, 256, 256, 100], 0.5), x[-3000:], y[-3000:], 1500)
        return fb.sample(model, x[:10_000], seed=0)
