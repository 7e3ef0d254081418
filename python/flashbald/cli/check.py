"""`flashbald check`: the build, the devices, and every kernel beside the reference."""

import platform
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

import flashbald as fb
from flashbald import ops, reference
from flashbald.selection.methods import SCORE_NAMES

Tensor = torch.Tensor
# Our result on the device, the reference's on the CPU, and how far apart they may be.
type Comparison = tuple[Tensor, Tensor, float]


def _normal(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def _random(device: torch.device) -> Iterator[Comparison]:
    yield ops.uniforms(1, 300, ops.home(device)), reference.uniforms(1, 300), 0
    for positions in None, torch.tensor([7, 2**31]):
        given = 2, 0.3, range(1, 4), positions, [3, 5, 13]
        yield ops.keep_mask(*given, device), reference.keep_mask(*given), 0


def _scores(device: torch.device) -> Iterator[Comparison]:
    cases = [((11, 37, 10), torch.float32), ((3, 9, 301), torch.float16)]
    cases += [((11, 9, 5), torch.float64), ((3, 100, 10), torch.float64)]
    for shape, dtype in cases:
        for values in _normal(*shape).to(dtype), _normal(*shape).softmax(-1).to(dtype):
            for name in SCORE_NAMES:
                found = getattr(fb, name)(values.to(device))
                yield found, getattr(reference, name)(values), ops.rounding(*shape[1:], False)


def _gains(device: torch.device) -> Iterator[Comparison]:
    logits, home = 2 * _normal(31, 19, 5), ops.home(device)
    p, points = logits.double().softmax(-1), torch.arange(len(logits), device=home)
    for draws, precise in (0, True), (9, False):
        mass = ops.posteriors(p[:3].to(home), draws, 1).mass
        merged, labels = ops.groups(mass, 24)
        members = torch.zeros_like(merged.cpu()).index_add(0, labels.cpu(), mass.cpu())
        yield merged, members, 1e-12
        found = ops.gains(ops.Points(logits.to(device), points, False), mass, 0.0, precise)
        expected = reference.gains(p, *reference.posteriors(p[:3], draws, 1))
        yield found, expected, ops.rounding(19, 5, precise)


def _regression(device: torch.device) -> Iterator[Comparison]:
    for outputs in _normal(37, 19), _normal(9, 11, 5):
        found = fb.regression.moments(outputs.to(device), 0.1)
        yield found.variance, reference.regression.moments(outputs, 0.1).variance, 1e-6
        batch = fb.regression.select(outputs.to(device), 5, 0.1)
        yield batch.gains, reference.regression.select(outputs, 5, 0.1).gains, 1e-9


def _masked_linear(dtype: torch.dtype, device: torch.device) -> Iterator[Comparison]:
    for outputs, masks in (136, "shared"), (131, "independent"), (9, "shared"):
        given = [
            x.to(dtype) for x in (_normal(133, 75), _normal(outputs, 75) / 9, _normal(outputs))
        ]
        options: dict[str, Any] = {"p": 0.4, "samples": 2, "masks": masks, "seed": 1}
        found = fb.masked_linear(*(x.to(device) for x in given), **options)
        expected = reference.masked_linear(*(x.double() for x in given), **options)
        yield found, expected, max(1e-4, 8 * torch.finfo(dtype).eps)


def _networks(device: torch.device) -> Iterator[Comparison]:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        convolutional = nn.Sequential(
            *(nn.Dropout2d(0.5), nn.Conv2d(8, 33, 3, padding=1), nn.Dropout2d(0.5)),
            *(nn.MaxPool2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(33 * 4, 3)),
        )
        dense = nn.Sequential(
            *(nn.Dropout(0.5), nn.Linear(70, 300), nn.GELU(), nn.Dropout(0.5), nn.Linear(300, 40))
        )
    unpooled = nn.Sequential(*convolutional[:3])
    images, rows = _normal(31, 8, 4, 5), _normal(64, 70)
    for model, x, samples in (
        (convolutional, images, 100),
        (unpooled, images, 100),
        (dense, rows, 2),
    ):
        expected = reference.sample(model.cpu(), x, samples, seed=1)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            found = fb.sample(model.to(device), x, samples, seed=1)
        yield found, expected, 1e-4


COMPARISONS: dict[str, Callable[[torch.device], Iterator[Comparison]]] = {
    "masks and uniforms": _random,
    "scores": _scores,
    "posteriors, groups and gains": _gains,
    "regression": _regression,
    "masked_linear, float32": partial(_masked_linear, torch.float32),
    "masked_linear, float16": partial(_masked_linear, torch.float16),
    "masked_linear, bfloat16": partial(_masked_linear, torch.bfloat16),
    "fused networks": _networks,
}


def fault(name: str, device: torch.device) -> str | None:
    """What is wrong with one of the comparisons."""
    try:
        for found, expected, tolerance in COMPARISONS[name](device):
            error = float((found.cpu().double() - expected.double()).abs().max())
            if not error <= tolerance:
                return f"off by {error:.2g}, where {tolerance:.2g} is allowed"
    except RuntimeError as problem:
        return str(problem)
    return None


def _present() -> list[torch.device]:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if accelerator else 0
    return [torch.device("cpu"), *(torch.device(str(accelerator), i) for i in range(count))]


def _report(title: str, device: torch.device) -> bool:
    print(title)
    passed = True
    for name in COMPARISONS:
        problem = fault(name, device)
        print(f"  {name}: {f'MISMATCH: {problem}' if problem else 'ok'}", flush=True)
        passed &= problem is None
    return passed


def check(only: torch.device | None = None) -> bool:
    devices = [only] if only else _present()
    print(
        f"flashbald {fb.__version__}, torch {torch.__version__}, Python {platform.python_version()}"
    )
    print(f"build: {'CPU and CUDA' if ops.BUILT_WITH_CUDA else 'CPU only'}")
    print(f"instruction set: {ops.backends()[0]}, on {torch.get_num_threads()} threads")
    print(f"devices: {', '.join(map(str, devices))}")
    results = []
    for device in devices:
        if device.type == "cpu":
            for name in ops.backends():
                with ops.using(name):
                    results.append(_report(f"cpu ({name})", device))
        else:
            name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
            how = "our kernels" if ops.has_kernels(device) else "torch's operators"
            results.append(_report(f"{device} ({name}, {how})", device))
    return all(results)
