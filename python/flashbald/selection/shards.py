"""The processes that share a pool, each with one run of its points."""

__lazy_modules__ = ["torch", "torch.distributed"]

from types import TracebackType
from typing import Any, NamedTuple, Self

import torch
import torch.distributed as distributed

from flashbald.either import Array


class _Failure(NamedTuple):
    message: str


class Shards:
    """Without a group, this process has the whole pool.

    Every message goes through `gather`. A rank that fails inside the `with` block sends its error
    as its next message, so the others raise where they would have waited.
    """

    def __init__(self, group: Any = None) -> None:
        self._group = group
        self.alone = group is None
        self.rank = 0 if group is None else distributed.get_rank(group)
        if self.rank < 0:
            raise ValueError("this process is not a member of the group")
        self._listening = not self.alone

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if error is None:
            self.gather(None)
        elif isinstance(error, Exception) and self._listening:
            self._exchange(_Failure(f"{type(error).__name__}: {error}"))

    def _exchange(self, value: Any) -> list[Any]:
        values = [None] * distributed.get_world_size(self._group)
        distributed.all_gather_object(values, value, self._group)
        return values

    def gather[T](self, value: T) -> list[T]:
        """Each rank's value."""
        if self.alone:
            return [value]
        self._listening = False
        values = self._exchange(value)
        for rank, other in enumerate(values):
            if isinstance(other, _Failure):
                raise RuntimeError(f"rank {rank} failed with {other.message}")
        self._listening = True
        return values

    def join(self, part: Array) -> Array:
        """All ranks' parts, in order."""
        if self.alone:
            return part
        # A view would be sent with all of its memory.
        return torch.cat(self.gather(part.to("cpu", copy=True))).to(part.device)

    def span(self, size: int) -> tuple[range, int]:
        """The positions of this rank's `size` points, and the size of the whole pool."""
        if self.alone:
            return range(size), size
        sizes = self.gather(size)
        start = sum(sizes[: self.rank])
        return range(start, start + size), sum(sizes)

    def agree(self, **values: Any) -> None:
        """Raises unless all ranks were given the same."""
        if self.alone:
            return
        first, *others = self.gather({name: repr(value) for name, value in values.items()})
        for name in values:
            for rank, other in enumerate(others, 1):
                if other[name] != first[name]:
                    raise ValueError(
                        f"all ranks need the same {name}, but rank 0 has {first[name]} "
                        f"and rank {rank} has {other[name]}"
                    )

    def own(self, positions: Array, span: range) -> Array:
        """Those of the whole pool's positions that are in this rank's span."""
        if self.alone:
            return positions
        self.agree(**{"exclude and given (count, sum)": (len(positions), int(positions.sum()))})
        return positions[(positions >= span.start) & (positions < span.stop)]
