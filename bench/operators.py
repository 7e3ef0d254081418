"""`bald` and `masked_linear` beside their formulas."""

from collections.abc import Iterable
from functools import partial

import torch
from torch.testing import assert_close

import flashbald as fb
from bench import plain
from bench.data import Data
from bench.suite import OURS, Bench, Suite
from bench.timer import Entry, Row
from flashbald import ops


def _bald(copies: int, bench: Bench, work: str) -> Iterable[Row]:
    logits = bench.data.logits().repeat(copies, 1, 1)
    assert_close(fb.bald(logits), plain.bald(logits), atol=1e-5, rtol=0)
    entries = {
        OURS: Entry(lambda: fb.bald(logits)),
        "plain baseline": Entry(lambda: plain.bald(logits)),
        "reading the input": Entry(logits.sum, note="`Tensor.sum`, which shows the bandwidth"),
    }
    return bench.timer.race(work, entries)


def _masked_linear(
    rows: int, inputs: int, outputs: int, p: float, dtype: torch.dtype, bench: Bench, work: str
) -> Iterable[Row]:
    options = {"device": bench.data.device, "dtype": dtype}
    x, bias = torch.randn(rows, inputs, **options), torch.randn(outputs, **options)
    weight = torch.randn(outputs, inputs, **options) / inputs**0.5
    keep = ops.keep_mask(0, p, range(100), None, [inputs])[:, 0].to(x) / (1 - p)
    ours = partial(fb.masked_linear, x, weight, bias, p=p, samples=100, seed=0)
    plains = [partial(plain.masked_linear, x, weight, bias, keep, n) for n in (1, 4, 20, 100)]
    assert_close(ours(), plains[0](), atol=max(1e-4, 16 * torch.finfo(dtype).eps), rtol=0)
    best = min(plains, key=lambda run: min(bench.timer.once(run) for _ in range(3)))
    note = f"mask, then `F.linear`, {best.args[-1]} samples at a time"
    return bench.timer.race(work, {OURS: Entry(ours), "plain baseline": Entry(best, note=note)})


def suite(data: Data) -> Suite:
    shapes = [(256, 1024, 1024, 0.5, torch.float32), (1000, 300, 700, 0.3, torch.float32)]
    if data.device.type == "cuda":
        shapes = [(4096, 1024, 1024, 0.5, dtype) for dtype in (torch.float32, torch.bfloat16)]
    sizes = (1, 20) if data.device.type == "cuda" else (1,)
    cases: Suite = {
        f"bald, {data.name}, N={n * len(data.pool):,}": partial(_bald, n) for n in sizes
    }
    for shape in shapes:
        name = "masked_linear, {:,} rows, {} to {}, p={}, {}".format(*shape).replace("torch.", "")
        cases[name] = partial(_masked_linear, *shape)
    return cases
