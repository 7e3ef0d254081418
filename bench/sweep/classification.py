"""Scores, selection, information and metrics, beside plain PyTorch."""

import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torchmetrics.functional.classification import multiclass_calibration_error

import flashbald as fb
from bench import plain
from bench.selection import beside_baseline
from bench.suite import OURS
from bench.sweep.shapes import PLAIN, Race, Shape, agreeing, chunked, sliced
from bench.timer import Entry
from flashbald import formulas

Tensor = torch.Tensor


def _plain_score(name: str, logits: Tensor) -> Tensor:
    if name == "bald":
        return chunked(plain.bald, logits)
    return chunked(lambda x: getattr(formulas, name)(plain.softmax(x)), logits)


def score(name: str, shape: Shape) -> Race:
    x = shape.logits()
    return agreeing(lambda: getattr(fb, name)(x), lambda: _plain_score(name, x))


def select(size: int, shape: Shape) -> Race:
    return beside_baseline(shape.logits(), size, 300_000 // (shape.T * shape.C))


def top_k(size: int, shape: Shape) -> Race:
    x = shape.logits()
    return agreeing(
        lambda: fb.select(x, size, method="bald").gains, lambda: plain.bald(x).topk(size).values
    )


def power(size: int, shape: Shape) -> Race:
    x = shape.logits()
    assert fb.select(x[:2000], 5, method="power", seed=0).indices.equal(
        fb.reference.select(x[:2000], 5, method="power", seed=0).indices
    )
    return {
        OURS: Entry(lambda: fb.select(x, size, method="power")),
        PLAIN: Entry(lambda: plain.bald(x).clamp_min(1e-12).multinomial(size)),
    }


def _plain_gains(x: Tensor, w: Tensor, r: Tensor) -> Tensor:
    p = plain.softmax(x).transpose(0, 1).contiguous()
    return plain.gains(p, formulas.H(p), w.to(p), r.to(p).clamp_min(plain.TINY))


def _given(x: Tensor, points: int) -> Tensor:
    return _plain_gains(x.double(), *fb.reference.posteriors(x[:points].double().softmax(-1), 0, 0))


def conditional(name: str, shape: Shape) -> Race:
    """Given the first three points. Both work in float64."""
    x = shape.logits()
    arguments, theirs = {
        "gain": ([[0, 1, 2]], lambda: _given(x, 3)),
        "conditional_entropy": (
            [[0, 1, 2]],
            lambda: _given(x, 3) + _plain_score("expected_entropy", x),
        ),
        "mutual_information": ([2, [0, 1]], lambda: _given(x, 2) - _given(x, 3)),
    }[name]
    return agreeing(lambda: getattr(fb, name)(x, *arguments)[3:], lambda: theirs()[3:])


def joint(name: str, shape: Shape) -> Race:
    x = shape.logits()
    return agreeing(*(lambda m=m: getattr(m, name)(x, seed=0) for m in (fb, fb.reference)))


def epig(targets: int, shape: Shape) -> Race:
    x = shape.logits()
    some, mass = x[:2000], x[:targets].softmax(-1).mT.flatten(0, 1) / (targets * shape.T)

    def theirs() -> Tensor:
        return plain.bald(some) - _plain_gains(some, mass.sum(1), F.normalize(mass, 1))

    assert_close(fb.epig(some, x[:targets]), theirs(), atol=1e-4, rtol=0)
    return {OURS: Entry(lambda: fb.epig(x, x[:targets])), PLAIN: sliced(theirs, len(some), len(x))}


def maps(items: int, samples: int, classes: int, side: int) -> Race:
    def theirs(some: Tensor) -> Tensor:
        p = some.softmax(2).clamp_min_(plain.TINY)
        mean = p.mean(1)
        return ((p * p.log()).sum(2).mean(1) - (mean * mean.log()).sum(1)).flatten(1).mean(1)

    x = 2 * torch.randn(items, samples, classes, side, side)
    return agreeing(lambda: fb.score(x, class_axis=2), lambda: chunked(theirs, x))


def sigmoid(shape: Shape) -> Race:
    def entropy(p: Tensor) -> Tensor:
        p = p.clamp(1e-7, 1 - 1e-7)
        return -(p * p.log() + (1 - p) * (1 - p).log())

    def theirs(some: Tensor) -> Tensor:
        return (entropy((p := some.sigmoid()).mean(1)) - entropy(p).mean(1)).mean(1)

    x = shape.logits()
    return agreeing(lambda: fb.score(x, head="sigmoid"), lambda: chunked(theirs, x))


def metric(name: str, shape: Shape) -> Race:
    x, y = shape.logits(), torch.randint(shape.C, (shape.N,))
    scores = torch.randperm(shape.N)

    def theirs() -> float:
        p = chunked(lambda some: plain.softmax(some).mean(1), x)
        if name == "rejection":
            right = (p.argmax(1) == y)[scores.argsort()]
            return (right.cumsum(0) / torch.arange(1, shape.N + 1)).flip(0)
        if name == "calibration_error":
            return float(multiclass_calibration_error(p, y, shape.C))
        if name == "nll":
            return float(F.nll_loss(p.log(), y))
        return float((p - F.one_hot(y, shape.C)).square().sum(1).mean())

    if name == "rejection":
        return agreeing(lambda: fb.metrics.rejection(x, y, scores).accuracy, theirs)
    return agreeing(lambda: getattr(fb.metrics, name)(x, y), theirs)
