"""Runs a user's model in evaluation mode, and hands it back as it was."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from flashbald.layers import ConcreteDropout
from flashbald.sampling import turns
from flashbald.sampling.traits import is_dense

_STOCK = {
    f"torch.nn.modules.{name}"
    for name in (
        "activation",
        "batchnorm",
        "container",
        "conv",
        "dropout",
        "flatten",
        "linear",
        "normalization",
        "pooling",
    )
}


def unwrap(model: nn.Module) -> nn.Module:
    """The model inside the wrappers of `torch.compile` and of data parallelism."""
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"model must be a torch.nn.Module or a list of them, not {type(model).__name__}"
        )
    if isinstance(model, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        return unwrap(model.module)
    inner = model._modules.get("_orig_mod")
    return model if inner is None else unwrap(inner)


def named_modules(model: nn.Module) -> dict[str, nn.Module]:
    """By the paths that they would have without `torch.compile`."""
    return {
        ".".join([part for part in path.split(".") if part != "_orig_mod"]): module
        for path, module in model.named_modules()
    }


def _is_stock(module: nn.Module) -> bool:
    """Whether it runs only torch's own code, and makes the same calls in both modes."""
    kind, every = type(module), nn.modules.module
    hooks = module._forward_hooks, module._forward_pre_hooks
    return (
        kind.__module__ == getattr(kind.forward, "__module__", None)
        and kind.__module__ in _STOCK
        and kind is not nn.MultiheadAttention
        and "forward" not in vars(module)
        and not any((*hooks, every._global_forward_hooks, every._global_forward_pre_hooks))
    )


class Borrowed:
    """A model that we are running.

    Attributes:
        stack: the paths of the modules that are running, outermost first.
        callers: for each module that has run, the paths that called it.
        stock: whether it is all torch's plain layers, which hide nothing from an evaluation pass.
    """

    def __init__(self, model: nn.Module) -> None:
        every = list(model.modules())
        parameters = [p for module in every for p in module._parameters.values() if p is not None]
        buffers = [b for module in every for b in module._buffers.values() if b is not None]
        tensors = parameters + buffers
        if any(map(nn.parameter.is_lazy, tensors)):
            raise ValueError("the model has lazy layers that have never run, so it is untrained")
        self.model = model
        self.modules = named_modules(model)
        self.stack: list[str] = []
        self.callers: dict[str, set[str]] = {}
        self.stock = all(map(_is_stock, every)) and all(
            type(t) in (torch.Tensor, nn.Parameter) for t in tensors
        )
        self.device = tensors[0].device if tensors else None
        self.dtype = next((t.dtype for t in tensors if t.is_floating_point()), None)
        self._parameters = {id(p.untyped_storage()): p for p in parameters if is_dense(p)}
        self._undo: list[Callable[[], object]] = []

    @contextmanager
    def evaluating(self, added: Mapping[str, float]) -> Iterator[None]:
        """`added` gives rates of dropout to put before some modules."""
        with turns.modules(self.modules.values()), torch.no_grad(), self.preserved():
            for path, module in self.modules.items():
                enter = partial(self._enter, path)
                self._undo.append(module.register_forward_pre_hook(enter, prepend=True).remove)
                self._undo.append(module.register_forward_hook(self._leave).remove)
                if isinstance(module, ConcreteDropout):
                    module.relaxed = False
                elif isinstance(module, nn.DataParallel):  # Its threads would be out of our sight.
                    module.device_ids = []
            for path, p in self._targets(added).items():
                hook = partial(_drop_input, p)
                handle = self.modules[path].register_forward_pre_hook(hook, with_kwargs=True)
                self._undo.append(handle.remove)
            self.train_only(())
            # Autocast keeps cast weights: ours have no gradient, and earlier ones may be stale.
            torch.clear_autocast_cache()
            self._undo.append(torch.clear_autocast_cache)
            yield

    def _targets(self, added: Mapping[str, float]) -> dict[str, float]:
        targets = {}
        for name, p in added.items():
            paths = [path for path in self.modules if path == name or fnmatchcase(path, name)]
            if not paths:
                raise ValueError(
                    f"add_dropout names {name!r}, which is no module of the model. "
                    f"Its last ones are: {', '.join(list(self.modules)[-5:])}"
                )
            targets.update(dict.fromkeys(paths, p))
        return targets

    def train_only(self, paths: Collection[str]) -> None:
        for path, module in self.modules.items():
            if module.training != (path in paths):
                object.__setattr__(module, "training", path in paths)  # Module's own is slow.

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """Undoes whatever the model does to its attributes, buffers and parameters."""
        outer, self._undo = self._undo, []
        modules = self.modules.values()
        # A stock module without buffers has no state but its mode.
        stateful = [module for module in modules if not self.stock or module._buffers]
        tables = [vars(module) for module in modules]
        tables += [table for module in stateful for table in (module._parameters, module._buffers)]
        weights = [p for module in stateful for p in module._parameters.values() if p is not None]
        saved, data = [dict(table) for table in tables], [weight.data for weight in weights]
        try:
            for module in stateful:
                for name, buffer in module._buffers.items():
                    module._buffers[name] = None if buffer is None else buffer.clone()
                for name, p in module._parameters.items():
                    if p is not None and not is_dense(p):  # `before_write` misses these.
                        module._parameters[name] = nn.Parameter(p.clone(), False)
            yield
        finally:
            for undo in reversed(self._undo):
                undo()
            self._undo = outer
            for weight, values in zip(weights, data, strict=True):
                weight.data = values
            for table, entries in zip(tables, saved, strict=True):
                _refill(table, entries)

    def before_write(self, target: torch.Tensor) -> None:
        """Parameters are too large to copy up front, so one is saved when it is written to."""
        if not is_dense(target):
            return
        storage = target.untyped_storage()
        if (parameter := self._parameters.pop(id(storage), None)) is not None:
            self._undo.append(partial(storage.copy_, storage.clone()))
            self._undo.append(partial(self._parameters.__setitem__, id(storage), parameter))

    def _enter(self, path: str, module: nn.Module, args: Any) -> None:
        self.callers.setdefault(path, set()).update(self.stack[-1:])
        self.stack.append(path)

    def _leave(self, module: nn.Module, args: Any, output: Any) -> None:
        self.stack.pop()


def _refill(table: dict[str, Any], saved: dict[str, Any]) -> None:
    """What the model left in place never goes missing, as another thread may be reading it."""
    if (names := list(saved)) != list(table):
        for name in table.keys() - saved.keys():
            del table[name]
        if names != list(table):
            table.clear()
    table.update(saved)


def _drop_input(
    p: float, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    values = [*args, *kwargs.values()]
    for i, value in enumerate(values):
        if isinstance(value, torch.Tensor) and value.is_floating_point():
            values[i] = F.dropout(value, p)
            return tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :], strict=True))
    raise ValueError(f"cannot add dropout before {type(module).__name__}: it takes no floats")
