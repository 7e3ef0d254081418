"""Chooses the build of the kernels that runs, and calls it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch  # before the extension, so that both use torch's OpenMP runtime

from flashbald import _C

_BACKENDS = {backend.name: backend for backend in _C.cpu_backends()}
_FASTEST: str = next(iter(_BACKENDS))
_chosen = ContextVar("backend", default=_FASTEST)


def backends() -> list[str]:
    """The builds that this machine can run, fastest first."""
    return list(_BACKENDS)


@contextmanager
def using(name: str) -> Iterator[None]:
    """Runs the operators on another of `backends()`."""
    if name not in _BACKENDS:
        raise ValueError(f"this machine runs {', '.join(_BACKENDS)}, not {name!r}")
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)


def address(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def call(operator: str, *arguments: Any) -> Any:
    """Tensors among the arguments go as addresses."""
    plain = [address(a) if a is None or isinstance(a, torch.Tensor) else a for a in arguments]
    context = _C.Context(torch.get_num_threads())
    return getattr(_BACKENDS[_chosen.get()], operator)(context, *plain)
