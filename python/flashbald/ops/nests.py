"""Nests of lists, tuples and dicts. Only their leaves of some kind, or kinds, count."""

from collections.abc import Callable
from typing import Any

from flashbald import _C

type Kind = type | tuple[type, ...]

leaves: Callable[[Any, Kind], list[Any]] = _C.leaves
# A copy of the nest, with the function applied to those leaves.
map_leaves: Callable[[Callable[[Any], Any], Any, Kind], Any] = _C.map_leaves
