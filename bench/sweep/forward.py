"""What runs a model, beside a loop over PyTorch's own dropout."""

from tempfile import TemporaryDirectory

import torch
import torch.nn.functional as F
from torch.testing import assert_close

import flashbald as fb
from bench import models, plain
from bench.suite import OURS
from bench.sweep.shapes import PLAIN, Race, Shape
from bench.timer import Entry

OWN_CLASS = "sample, a class of the user's"
GATED = "sample, a gated network"
NARROW = "sample, one layer of 50 units"


class _Own(torch.nn.Sequential):
    """A user's class may do anything, so it is probed more than torch's own layers are."""


def _model(name: str, outputs: int) -> torch.nn.Module:
    if name == GATED:
        return models.Gated(32, outputs)
    model = models.mlp([32, 50, outputs] if name == NARROW else [32, 256, 256, outputs], 0.5)
    return _Own(*model) if name == OWN_CLASS else model


def run(name: str, shape: Shape) -> Race:
    """The loop is followed by top-k BALD or moments where ours is."""
    model = _model(name, shape.C).to(shape.dtype)
    x, T = torch.randn(shape.N, 32, dtype=shape.dtype), shape.T
    found, expected = (m.sample(model, x[:50], 3, seed=0) for m in (fb, fb.reference))
    assert_close(found, expected, atol=max(1e-4, 8 * torch.finfo(shape.dtype).eps), rtol=0)

    @torch.no_grad()
    def loop() -> torch.Tensor:
        return torch.cat([torch.stack([model(some) for _ in range(T)], 1) for some in x.split(512)])

    def ask() -> object:
        with TemporaryDirectory() as folder, fb.Campaign(f"{folder}/state.json", x) as campaign:
            return campaign.ask(model, 10, method="bald", samples=T)

    def top() -> object:
        return plain.bald(loop()).topk(10)

    ours, theirs = {
        "sample": (lambda: fb.sample(model, x, T), loop),
        "MCDropout": (lambda mc=fb.MCDropout(model, T): mc(x), loop),  # noqa: B008
        "regression.predict": (
            lambda: fb.regression.predict(model, x, 1, T),
            lambda: loop().var(1),
        ),
        "acquire": (lambda: fb.acquire(model, x, 10, method="bald", samples=T), top),
        "Campaign.ask": (ask, top),
    }[name.partition(",")[0]]
    return {OURS: Entry(ours), PLAIN: Entry(theirs)}


def masked_linear(shape: Shape) -> Race:
    """From 256 inputs to C outputs."""
    x, weight = (torch.randn(rows, 256, dtype=shape.dtype) / 4 for rows in (shape.N, shape.C))
    options = {"p": 0.5, "samples": shape.T, "seed": 0}
    found, expected = (m.masked_linear(x[:50], weight, **options) for m in (fb, fb.reference))
    assert_close(found, expected, atol=max(1e-4, 16 * torch.finfo(shape.dtype).eps), rtol=0)

    def theirs() -> torch.Tensor:
        keep = F.dropout(x.new_ones(shape.T, 256))
        return plain.masked_linear(x, weight, None, keep, max(1, 2**18 // x.numel()))

    return {OURS: Entry(lambda: fb.masked_linear(x, weight, **options)), PLAIN: Entry(theirs)}
