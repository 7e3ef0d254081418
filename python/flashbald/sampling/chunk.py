"""Some points of a pool, as arguments for the model."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from flashbald.arrays import plain
from flashbald.either import joined

Tensor = torch.Tensor


def is_column(value: Any) -> bool:
    """Whether the value has one entry for each point: an array, or a list of texts."""
    if isinstance(value, (Tensor, np.ndarray)):
        return value.ndim > 0
    return isinstance(value, (list, tuple)) and bool(value) and isinstance(value[0], str)


def map_columns(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    if is_column(value):
        return function(value, *others)
    if isinstance(value, (list, tuple)):
        items = [map_columns(function, *group) for group in zip(value, *others, strict=True)]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, (dict, Mapping)):
        return {k: map_columns(function, v, *(o[k] for o in others)) for k, v in value.items()}
    return value


def columns(value: Any) -> list[Any]:
    found: list[Any] = []
    map_columns(found.append, value)
    return found


def _take(column: Any, rows: Tensor) -> Any:
    if isinstance(column, Tensor):
        return plain(column)[rows]  # Unlike index_select, this keeps channels last.
    if isinstance(column, np.ndarray) and column.dtype.kind in "biufc":
        native = column.dtype.newbyteorder("=")
        return torch.from_numpy(column[rows.numpy()].astype(native, order="C", copy=False))
    return [column[row] for row in rows.tolist()]


def _join(*parts: Any) -> Any:
    return torch.cat(parts) if isinstance(parts[0], Tensor) else [x for p in parts for x in p]


@dataclass(frozen=True)
class Chunk:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    positions: Tensor  # of the points in the pool

    def __len__(self) -> int:
        return self.positions.shape[0]

    @cached_property
    def columns(self) -> list[Any]:
        return columns((self.args, self.kwargs))

    def tensors(self) -> list[Tensor]:
        return [column for column in self.columns if isinstance(column, Tensor)]

    def map(self, function: Callable[[Tensor], Any]) -> Self:
        def apply(column: Any) -> Any:
            return function(column) if isinstance(column, Tensor) else column

        return self._mapped(apply, self.positions)

    def take(self, rows: Tensor | list[int]) -> Self:
        """A copy of some points, with arrays as tensors."""
        index = torch.as_tensor(rows, device="cpu")
        return self._mapped(lambda column: _take(column, index), self.positions[index])

    def _mapped(self, function: Callable[[Any], Any], positions: Tensor) -> Self:
        args = tuple([map_columns(function, x) for x in self.args])
        return type(self)(args, self.kwargs and map_columns(function, self.kwargs), positions)

    def form(self) -> Any:
        """Equal for chunks that differ only in their points."""

        def describe(column: Any) -> Any:
            array = isinstance(column, (Tensor, np.ndarray))
            return (tuple(column.shape[1:]), column.dtype) if array else "text"

        return repr(map_columns(describe, (self.args, self.kwargs)))

    def width(self) -> int:
        """Input values for each point."""
        return max(1, sum(math.prod(getattr(c, "shape", ())[1:]) for c in self.columns))


type Selection = tuple[Chunk, Tensor]  # a chunk, and the rows of it that are wanted


def regroup(selections: Iterable[Selection], size: Callable[[Chunk], int]) -> Iterator[Chunk]:
    """Cuts and joins the wanted points into chunks of `size(chunk)`, in order."""
    held: list[Chunk] = []

    def flush() -> Chunk:
        args, kwargs = held[0].args, held[0].kwargs
        if len(held) > 1:
            args, kwargs = map_columns(_join, *((part.args, part.kwargs) for part in held))
        chunk = Chunk(args, kwargs, joined([part.positions for part in held]))
        held.clear()
        return chunk

    form = None
    for batch, rows in selections:
        previous, form = form, batch.form()
        if held and form != previous:
            yield flush()
        done, count = 0, rows.shape[0]
        while done < count:
            room = size(batch) - sum(map(len, held))
            held.append(batch.take(rows[done : done + room]))
            done += room
            if len(held[-1]) == room:
                yield flush()
    if held:
        yield flush()
