"""Decides which fields of a batch are the model's inputs, and which are labels."""

import inspect
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from torch import nn

from flashbald.sampling.chunk import is_column

LABELS = ("label", "labels")
type Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def _column(name: str, value: Any) -> Any:
    """Tokenizers return lists of numbers unless they are asked for tensors."""
    if hasattr(value, "to_numpy"):
        return value.to_numpy()
    if not isinstance(value, list) or not value or is_column(value) or is_column(value[0]):
        return value
    try:
        return np.asarray(value)
    except ValueError:
        raise ValueError(f"the pool's {name!r} has rows of unequal length; pad them") from None


class _Signature:
    def __init__(self, model: nn.Module) -> None:
        every = inspect.signature(model.forward).parameters.values()
        named = [p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._names = {p.name for p in named}
        self._required = {p.name for p in named if p.default is p.empty}
        self._positional = [p for p in named if p.kind != p.KEYWORD_ONLY]
        self._any_keyword = any(p.kind == p.VAR_KEYWORD for p in every)
        self._any_positional = any(p.kind == p.VAR_POSITIONAL for p in every)

    def bind(self, batch: Any, labelled: bool) -> Arguments:
        if isinstance(batch, Mapping):
            return self._bind_mapping({name: _column(name, batch[name]) for name in batch})
        if not labelled:
            return tuple(batch if self._any_positional else batch[: len(self._positional)]), {}
        count = max(1, sum(p.name in self._required for p in self._positional))
        if count == 1 and batch and isinstance(batch[0], Mapping):
            return self.bind(batch[0], labelled)
        spare = self._positional[count:]
        if spare and len(batch) > count and getattr(batch[count], "ndim", 0) > 1:
            raise ValueError(
                f"field {count} of the pool's items could be a label or the model's "
                f"{spare[0].name!r}. Give the items as dicts, keyed by argument name"
            )
        return tuple(batch[:count]), {}

    def _bind_mapping(self, batch: dict[str, Any]) -> Arguments:
        if len(self._required) == 1 and not self._required & batch.keys():
            return (batch,), {}
        return (), {
            name: value
            for name, value in batch.items()
            if name in self._required
            or (name not in LABELS and (self._any_keyword or name in self._names))
        }


class Binder:
    """Inspects the model once, and only if a batch has several fields."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model

    @cached_property
    def _signature(self) -> _Signature:
        return _Signature(self._model)

    def bind(self, batch: Any, labelled: bool) -> Arguments:
        """The model's arguments. `labelled` says that a tuple may end in labels."""
        if is_column(batch) or not isinstance(batch, (Mapping, tuple, list)):
            return (_column("batch", batch),), {}
        return self._signature.bind(batch, labelled)
