"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011) on int64 tensors of 32-bit words."""

from collections.abc import Sequence

import torch

Tensor = torch.Tensor
WORD = 0xFFFFFFFF


def _multiply(a: Tensor, b: int) -> tuple[Tensor, Tensor]:
    """The high and low words of a * b, in halves so that int64 never overflows."""
    upper, lower = a * (b >> 16), a * (b & 0xFFFF)
    return (upper + (lower >> 16)) >> 16, (((upper & 0xFFFF) << 16) + lower) & WORD


def philox(key: int, *counter: Tensor | int) -> Tensor:
    """[..., 4] words, for four counter words that broadcast together."""
    a, b, c, d = torch.broadcast_tensors(*(torch.as_tensor(word) for word in counter))
    low, high = key & WORD, (key >> 32) & WORD
    for _ in range(10):
        (a_high, a_low), (c_high, c_low) = _multiply(a, 0xD2511F53), _multiply(c, 0xCD9E8D57)
        a, b, c, d = c_high ^ b ^ low, c_low, a_high ^ d ^ high, a_low
        low, high = (low + 0x9E3779B9) & WORD, (high + 0xBB67AE85) & WORD
    return torch.stack([a, b, c, d], -1)


def to_uniform(words: Tensor) -> Tensor:
    return (words.double() + 0.5) / 2**32


def uniforms(key: int, count: int) -> Tensor:
    return to_uniform(philox(key, torch.arange(count), 0, 0, 0)[:, 0])


def keep_mask(
    key: int,
    p: float,
    samples: range,
    positions: Tensor | None,
    shape: Sequence[int],
    device: torch.device | None = None,
) -> Tensor:
    """Which units dropout keeps: [samples, positions or 1, *shape] booleans."""
    *outer, width = shape or [1]
    line = torch.zeros(1, dtype=torch.int64)
    for length in outer:
        line = (_multiply(line, 0x9E3779B1)[1][:, None] + torch.arange(length)).flatten() & WORD
    position = torch.zeros(1, dtype=torch.int64) if positions is None else positions
    sample, quad = torch.tensor(samples), torch.arange(-(-width // 4))
    words = philox(key, quad, line[:, None], sample[:, None, None, None], position[:, None, None])
    keep = words.flatten(-2)[..., :width] >> 1 >= round(p * 2**31)
    return keep.reshape(len(samples), len(position), *shape).to(device)
