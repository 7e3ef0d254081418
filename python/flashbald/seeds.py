"""From a user's seed to the Philox keys of separate random streams."""

__lazy_modules__ = ["torch"]

import hashlib
import operator
from typing import cast

import torch


def resolve(seed: int | None) -> int:
    """The seed as an int64. `None` draws one from torch's global generator."""
    if seed is None:
        return cast(int, draw().tolist())  # Unlike `item`, it skips the dispatcher.
    try:
        seed = operator.index(seed)
    except TypeError:
        raise TypeError(f"seed must be an integer or None, not {type(seed).__name__}") from None
    return (seed + 2**63) % 2**64 - 2**63


def draw() -> torch.Tensor:
    return torch.randint(2**63 - 1, (), device="cpu")


def key(seed: int, stream: str) -> int:
    """An unsigned 64-bit key, unrelated to that of any other seed or stream."""
    digest = hashlib.blake2b(f"{seed}/{stream}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")
