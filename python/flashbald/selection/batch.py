"""The result of a selection."""

__lazy_modules__ = ["torch"]

import sys
from collections.abc import Callable

import numpy as np
import torch

from flashbald.either import Array


class Batch:
    """The points to label next. Its tensors are on the CPU, so they index a pool on any device.

    Attributes:
        indices: int64 `[b]`, distinct positions in the pool, in pick order.
        gains: float64 `[b]`, what each pick added: nats for BatchBALD, its own score for a top-k
            method, and 0 for a pick that was sampled.
        saturated_at: `None`, or how many picks were ranked before the rest were sampled.
    """

    def __init__(
        self,
        indices: Array,
        gains: Array,
        information: float | Callable[[], float],
        saturated_at: int | None,
    ) -> None:
        # Only the command runs without torch, and it takes NumPy's arrays as well.
        if isinstance(indices, np.ndarray) and "torch" in sys.modules:
            indices, gains = torch.tensor(indices, device="cpu"), torch.tensor(gains, device="cpu")
        self.indices: torch.Tensor = indices
        self.gains: torch.Tensor = gains
        self.saturated_at = saturated_at
        self._information = information

    @property
    def information(self) -> float:
        """The joint mutual information of the ranked picks, in nats; never above ln T."""
        # Top-k methods work it out on first use, as it can cost more than their selection.
        if callable(self._information):
            self._information = self._information()
        return self._information

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        return (
            f"Batch(indices={self.indices}, gains={self.gains}, "
            f"information={self.information:.4f}, saturated_at={self.saturated_at})"
        )
