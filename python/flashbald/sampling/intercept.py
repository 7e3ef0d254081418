"""Runs a model with its dropout calls in our hands.

The interception is below autograd, where every spelling of an operation, module or functional,
has become one operator with a schema.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from flashbald.sampling import hidden, turns
from flashbald.sampling.borrow import Borrowed
from flashbald.sampling.chunk import Chunk
from flashbald.sampling.options import Settings
from flashbald.sampling.site import Layout, Site
from flashbald.sampling.traits import KINDS, named_arguments, traits, written

Tensor = torch.Tensor

_EXPORTS = {Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.data_ptr, Tensor.__dlpack__}


def site_name(path: str, call: int) -> str:
    return f"{path}#{call}" if call or not path else path


class Handler:
    """What a pass does with the model's operations. This one leaves dropout off."""

    def operate(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return operator(*args, **kwargs)

    def drop(self, site: Site, x: Tensor, in_place: bool) -> Tensor:
        return x if in_place else x.clone()

    def export(self, x: Tensor) -> None:
        """The model reads x's values from outside torch."""


class Looping(Handler):
    """Applies one sample's dropout."""

    def __init__(self, apply: Callable[[Site, Tensor], Tensor]) -> None:
        self._apply = apply

    def drop(self, site: Site, x: Tensor, in_place: bool) -> Tensor:
        dropped = self._apply(site, x[None])[0]
        return x.copy_(dropped) if in_place else dropped


@dataclass
class Knowledge:
    """What probing has shown about a model's dropout."""

    # For each module, the rates of its calls in a training pass.
    rates: dict[str, list[float]] = field(default_factory=dict)
    # Modules that make some dropout call only in training mode, and so are left in it.
    training: set[str] = field(default_factory=set)
    layouts: dict[str, Layout] = field(default_factory=dict)

    def rate(self, path: str, call: int, p: float, train: bool) -> float:
        """The rate that a training pass would give this call."""
        if path in self.training:
            return p * train
        if not (learned := self.rates.get(path)):
            return p
        in_training = learned[min(call, len(learned) - 1)]
        return 0.0 if call < len(learned) and not in_training else p or in_training


class Pass(NamedTuple):
    output: Tensor
    calls: dict[str, list[float]]  # for each module, the rates that it asked for
    callers: dict[str, set[str]]


class Runner:
    def __init__(self, model: Borrowed, settings: Settings) -> None:
        self.model = model
        self.settings = settings
        self.knowledge = Knowledge()
        self.stock = model.stock and not callable(settings.output)

    def run(self, chunk: Chunk, handler: Handler, dropout: bool = True) -> Pass:
        """One forward pass. The model may write to the chunk's tensors."""
        self.model.stack, self.model.callers = [], {}
        mode = _Operators(self, handler, dropout)
        functions = nullcontext() if self.stock else _Functions(handler)
        with turns.eager_pass(), torch._C._AutoDispatchBelowAutograd(), functions, mode:
            output = self.settings.pick_output(self.model.model(*chunk.args, **chunk.kwargs))
        return Pass(output, mode.calls, self.model.callers)


class _Functions(TorchFunctionMode):
    """Its presence also keeps transformer layers off their fast path, which has no dropout."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _EXPORTS:
            self._handler.export(args[0])
        return func(*args, **(kwargs or {}))


class _Operators(TorchDispatchMode):
    def __init__(self, runner: Runner, handler: Handler, dropout: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._runner = runner
        self._handler = handler
        self._dropout = dropout
        self.calls: dict[str, list[float]] = defaultdict(list)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping imports dynamo, which takes seconds. It is switched off anyway.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        known = traits(func)
        for target in written(func, args, kwargs) if known.writes else ():
            self._runner.model.before_write(target)
        if not known.has_dropout:
            return self._handler.operate(func, args, kwargs)
        path = self._runner.model.stack[-1] if self._runner.model.stack else ""
        if func not in KINDS:
            return self._hidden(path, func, named_arguments(func, args, kwargs))
        (x, p, train), (kind, in_place) = args, KINDS[func]
        call = len(self.calls[path])
        self.calls[path].append(p * train)
        if not (rate := self._rate(path, call, p, train)):
            return x
        layouts, name = self._runner.knowledge.layouts, site_name(path, call)
        # Calls past those probed are usually more turns of the same loop.
        layout = layouts.get(name) or layouts.get(site_name(path, 0), Layout())
        return self._handler.drop(Site(name, kind, rate, layout), x, in_place)

    def _rate(self, path: str, call: int, p: float, train: bool) -> float:
        if not self._dropout:
            return 0.0
        own = self._runner.knowledge.rate(path, call, p, train)
        return self._runner.settings.rate(site_name(path, call), own)

    def _hidden(self, path: str, func: Any, named: dict[str, Any]) -> Any:
        attention, first = func is hidden.ATTENTION, len(self.calls[path])
        name, count = ("dropout_p", 1) if attention else ("dropout", named["num_layers"] - 1)
        p, train = named[name], named.get("train", True)
        if not attention:
            with self:
                named |= hidden.cast_like_input(named)
        if any(self._rate(path, first + i, p, train) for i in range(count)):
            with self:  # Its dropout calls come back here.
                return hidden.attention(**named) if attention else hidden.recurrent(func, named)
        self.calls[path] += [p * train] * count
        named[name] = 0.0
        keywords = {a.name: named.pop(a.name) for a in func._schema.arguments if a.kwarg_only}
        return self._handler.operate(func, tuple(named.values()), keywords)
