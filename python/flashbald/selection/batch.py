"""The result of a selection."""

__lazy_modules__ = ["torch"]

from collections.abc import Callable
from functools import cached_property

import torch

from flashbald.either import Array, as_tensor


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
        self._indices, self._gains = indices, gains
        self.saturated_at = saturated_at
        self._information = information

    @cached_property
    def indices(self) -> torch.Tensor:
        return as_tensor(self._indices)

    @cached_property
    def gains(self) -> torch.Tensor:
        return as_tensor(self._gains)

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


def as_lists(batch: Batch) -> tuple[list[int], list[float]]:
    """The indices and the gains, without making tensors of them."""
    return batch._indices.tolist(), batch._gains.tolist()
