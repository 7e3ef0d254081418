"""What a pass needs to know about one of torch's operators. Asking torch each time is slow."""

from functools import cache
from typing import Any, NamedTuple

import torch

from flashbald.ops.nests import leaves
from flashbald.sampling import hidden

aten = torch.ops.aten

# The kind of each dropout operator, and whether it works in place.
KINDS = {
    getattr(aten, name + suffix).default: (kind, bool(suffix))
    for name, kind in [
        ("dropout", "element"),
        ("feature_dropout", "channel"),
        ("alpha_dropout", "alpha"),
        ("feature_alpha_dropout", "channel alpha"),
    ]
    for suffix in ("", "_")
}
_WITH_DROPOUT = {*KINDS, hidden.ATTENTION, *hidden.RECURRENT}
_RAGGED = {aten.where.default, aten.nonzero_numpy.default, aten.argwhere.default}
_RAGGED |= {aten.repeat_interleave.self_Tensor}
_INDEX = aten.index.Tensor


class Traits(NamedTuple):
    has_dropout: bool
    random: bool  # in other ways than by dropout
    mutates: bool
    writes: list[str]  # the arguments that it may overwrite
    pointwise: bool
    ragged: bool


def _may_be_written(argument: Any) -> bool:
    """The schemas of the norms do not admit that they update their statistics."""
    declared = argument.alias_info is not None and argument.alias_info.is_write
    return declared or argument.name in ("running_mean", "running_var")


@cache
def traits(operator: Any) -> Traits:
    tags, has_dropout = operator.tags, operator in _WITH_DROPOUT
    return Traits(
        has_dropout,
        torch.Tag.nondeterministic_seeded in tags and not has_dropout,
        operator._schema.is_mutable,
        [a.name for a in operator._schema.arguments if _may_be_written(a)],
        torch.Tag.pointwise in tags,
        operator in _RAGGED or torch.Tag.dynamic_output_shape in tags,
    )


def has_ragged_output(operator: Any, args: tuple[Any, ...]) -> bool:
    """Whether the shape of the result depends on the values of the arguments."""
    if operator is _INDEX:
        return any(i is not None and i.dtype in (torch.bool, torch.uint8) for i in args[1])
    return traits(operator).ragged


@cache
def _defaults(operator: Any) -> dict[str, Any]:
    return {a.name: a.default_value for a in operator._schema.arguments}


def named_arguments(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """All of an operator's arguments, defaults included, in the order of its schema."""
    defaults = _defaults(operator)
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def is_dense(x: torch.Tensor) -> bool:
    """Whether its values lie in one block of memory, which can be followed."""
    return x.layout == torch.strided and not x.is_nested


def written(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """The tensors that a call may overwrite."""
    named = named_arguments(operator, args, kwargs)
    return leaves([named[name] for name in traits(operator).writes], torch.Tensor)
