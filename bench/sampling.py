"""`sample` and `acquire` beside the best dropout loop."""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import nn
from torch.testing import assert_close

import flashbald as fb
from bench import loop, models
from bench.data import Data
from bench.loop import Pool
from bench.selection import extra_memory, peer_entries
from bench.suite import OURS, Bench, Case, Suite
from bench.timer import Entry, Row, fact

type Subject = Callable[[Data], tuple[nn.Module, Pool]]
SAMPLES = 100


def _check(model: nn.Module, pool: Pool, masks: str) -> None:
    some = loop.head(pool, 64)
    found, expected = (m.sample(model, some, 3, masks=masks, seed=0) for m in (fb, fb.reference))
    # Torch's convolutions on a GPU round to TensorFloat-32.
    tolerance = 1e-4 if found.is_cpu else 1e-2
    assert_close(found, expected, atol=tolerance * float(expected.abs().max()), rtol=0)


def _sample(subject: Subject, masks: str = "shared", single_pass: bool = False) -> Case:
    def case(bench: Bench, work: str) -> Iterable[Row]:
        torch.manual_seed(0)
        model, pool = subject(bench.data)
        model = model.to(bench.data.device)
        _check(model, pool, masks)
        note = f"N={loop.length(pool):,}"
        entries = {
            OURS: Entry(partial(fb.sample, model, pool, SAMPLES, masks=masks), note=note),
            "best loop": loop.best(bench.timer, model, pool, SAMPLES, bench.thorough),
        }
        if single_pass:
            entries["one ordinary pass"] = _ordinary(bench, model, pool)
        return bench.timer.race(work, entries)

    return case


def _ordinary(bench: Bench, model: nn.Module, pool: torch.Tensor) -> Entry:
    """The model as it was loaded, in evaluation mode, over the whole pool."""
    network = loop.prepared(model, dropout=False)

    @torch.no_grad()
    def run(size: int) -> None:
        for chunk in pool.split(size):
            network(chunk)

    size = min((4, 8, 16, 32, 128), key=lambda size: bench.timer.once(partial(run, size)))
    return Entry(partial(run, size), note=f"eager, chunks of {size}")


def _points(data: Data, points: int) -> int:
    return points * (8 if data.device.type == "cuda" else 1)


def _trained(make: Callable[[], nn.Module], points: int = 4096) -> Subject:
    return lambda data: (data.fit(make()), data.pool[: _points(data, points)])


def _untrained(make: Callable[[], nn.Module], points: int, *shape: int) -> Subject:
    return lambda data: (make(), torch.randn(_points(data, points), *shape, device=data.device))


def _resnet(data: Data) -> tuple[nn.Module, Pool]:
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10, drop_rate=0.5)
    return model, torch.randn(_points(data, 256), 3, 224, 224, device=data.device)


def _distilbert(data: Data) -> tuple[nn.Module, Pool]:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    texts = [" ".join(["a slow but rewarding film,"] * (1 + i % 5)) for i in range(16)]
    pool = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    return AutoModelForSequenceClassification.from_pretrained(name), pool.to(data.device)


def _acquire(bench: Bench, work: str) -> Iterable[Row]:
    model, pool = bench.data.cnn(), bench.data.pool
    run = partial(fb.acquire, model, pool, 10, seed=0)
    assert run().indices.equal(fb.select(bench.data.logits(), 10, seed=0).indices)
    parts = {"best loop": loop.best(bench.timer, model, pool, SAMPLES, bench.thorough)}
    parts |= {k: v for k, v in peer_entries(bench.data.logits()).items() if k == "batchbald_redux"}
    ours, *others = bench.timer.race(work, {OURS: Entry(run)} | parts)
    yield ours
    times = (sum(getattr(row, field) for row in others) for field in ("median", "p10", "p90"))
    yield Row(work, " + ".join(parts), *times, 1, "s", "both scaled, as above")
    for some in pool[:10_000], pool:
        used = extra_memory(pool.device, partial(fb.acquire, model, some, 10, seed=0))
        name = f"Memory of `acquire` beyond its predictions, N={len(some):,}"
        yield fact(work, name, used - len(some) * SAMPLES * 10 * 4 / 1e6, "MB")


def suite(data: Data, thorough: bool) -> Suite:
    wide = partial(models.mlp, [784, 1024, 1024, 10])
    cases = {
        "paper's MNIST CNN": _sample(lambda data: (data.cnn(), data.pool[: _points(data, 4096)])),
        "MLP 784-1024-1024-10, p=0.5": _sample(_trained(partial(wide, 0.5))),
        "the same MLP, p=0.1": _sample(_trained(partial(wide, 0.1))),
        "the same MLP, independent masks": _sample(_trained(partial(wide, 0.5)), "independent"),
        "paper's EMNIST CNN": _sample(_trained(models.emnist_cnn, 2048)),
        "VGG with BatchNorm, p=0.3": _sample(_untrained(models.vgg, 256, 3, 32, 32)),
        "CNN with element-wise dropout": _sample(
            _trained(partial(models.mnist_cnn, dropout=nn.Dropout), 1024)
        ),
        "MNIST CNN, independent masks": _sample(_trained(models.mnist_cnn, 256), "independent"),
        "MNIST CNN, 10 points": _sample(lambda data: (data.cnn(), data.pool[:10])),
        "GELU MLP 50-300-200-100-7, p=0.2": _sample(
            _untrained(partial(models.mlp, [50, 300, 200, 100, 7], 0.2, nn.GELU), 8192, 50)
        ),
        "strided SiLU CNN, p=0.25": _sample(_untrained(models.strided_cnn, 512, 3, 30, 30)),
        "residual CNN, p=0.1": _sample(_untrained(models.residual_cnn, 128, 3, 16, 16)),
        "residual CNN, channel dropout, p=0.1": _sample(
            _untrained(partial(models.residual_cnn, dropout=nn.Dropout2d), 128, 3, 16, 16)
        ),
        "CNN with GroupNorm, p=0.2": _sample(_untrained(models.group_norm_cnn, 128, 3, 32, 32)),
        "Transformer encoder, p=0.1": _sample(_untrained(models.Encoder, 128, 20, 64)),
        "stacked LSTM, p=0.3": _sample(_untrained(models.Recurrent, 256, 20, 32)),
    }
    if thorough:
        cases["ResNet-18, dropout before its head"] = _sample(_resnet, single_pass=True)
        cases["DistilBERT"] = _sample(_distilbert)
    named = {f"sample, {name}": case for name, case in cases.items()}
    return named | {f"acquire, {data.name}, N=50,000": _acquire}
