"""Random numbers that are a pure function of a key and a place."""

__lazy_modules__ = ["torch"]

from collections.abc import Sequence
from typing import Any

import torch

from flashbald.either import Array, Device
from flashbald.ops.kernels import call, home


def native_dropout(key: int, p: float) -> tuple[int, int]:
    return key % 2**64, round(p * 2**31)


def keep_scale(p: float) -> float:
    """What dropout multiplies a kept unit by."""
    return 1 / (1 - p) if p < 1 else 0.0


def uniforms(key: int, count: int, device: Device = "cpu", xp: Any = None) -> Array:
    """[count] float64, strictly between 0 and 1. A tensor, unless `xp` is NumPy."""
    xp = xp or torch
    out = xp.empty(count, dtype=xp.float64, device=device)
    call("uniforms", out.device, key, count, out)
    return out


def keep_mask(
    key: int,
    p: float,
    samples: range,
    positions: torch.Tensor | None,
    shape: Sequence[int],
    device: Device = "cpu",
) -> torch.Tensor:
    """Which units dropout keeps: [samples, positions or 1, *shape] booleans."""
    points = 1 if positions is None else len(positions)
    positions = None if positions is None else positions.to(home(device)).contiguous()
    out = torch.empty(len(samples), points, *shape, dtype=torch.bool, device=home(device))
    dropout = native_dropout(key, p)
    call(
        "mask",
        out.device,
        dropout,
        samples.start,
        len(samples),
        positions,
        points,
        shape or [1],
        out,
    )
    return out.to(device)
