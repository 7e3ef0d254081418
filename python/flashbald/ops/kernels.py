"""Chooses the build of the kernels that runs on a device, and calls it."""

__lazy_modules__ = ["torch", "flashbald.ops.tensors"]

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch

from flashbald import _C
from flashbald.either import Array, Device, is_cpu
from flashbald.ops.tensors import CPU

BUILT_WITH_CUDA: bool = _C.built_with_cuda

_BACKENDS = {backend.name: backend for backend in _C.cpu_backends()}
_FASTEST: str = next(iter(_BACKENDS))
_chosen = ContextVar("backend", default=_FASTEST)
_trusted: set[torch.device] = set()
_on_trial = ContextVar("on_trial", default=False)


def backends() -> list[str]:
    """The CPU builds that this machine can run, fastest first."""
    return list(_BACKENDS)


@contextmanager
def using(name: str) -> Iterator[None]:
    """Runs the CPU operators on another of `backends()`."""
    if name not in _BACKENDS:
        raise ValueError(f"this machine runs {', '.join(_BACKENDS)}, not {name!r}")
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)


@cache
def _cuda_backend(device: torch.device) -> Any:
    """ROCm calls its devices CUDA too."""
    if device.type != "cuda" or torch.version.hip:
        return None
    return _C.cuda_backend() if torch.cuda.get_device_capability(device) >= (8, 0) else None


def has_kernels(device: Device) -> bool:
    return is_cpu(device) or _cuda_backend(device) is not None


def home(device: Device) -> Device:
    """Where the kernels work for data on `device`: there, or else on the CPU."""
    return device if has_kernels(device) else CPU


def address(tensor: Array | None, device: Device) -> Any:
    """On the CPU, the extension reads it from the array itself."""
    if tensor is None or is_cpu(device):
        return tensor
    if tensor.device != device:  # A kernel would crash on it.
        raise RuntimeError(f"expected all tensors on {device}, but found one on {tensor.device}")
    return tensor.data_ptr()


def _trust(device: torch.device) -> None:
    from flashbald.ops.trial import trial  # It calls the operators, which import this module.

    token = _on_trial.set(True)
    try:
        trial(device)
    finally:
        _on_trial.reset(token)
    _trusted.add(device)


def call(operator: str, device: Device, *arguments: Any) -> Any:
    if is_cpu(device):
        threads = torch.get_num_threads() if "torch" in sys.modules else _C.default_threads()
        return getattr(_BACKENDS[_chosen.get()], operator)(threads, *arguments)
    plain = [address(a, device) if isinstance(a, torch.Tensor) else a for a in arguments]
    if device not in _trusted and not _on_trial.get():
        _trust(device)

    # Freed on return, while the kernels may still be queued. That is safe, because torch hands
    # the memory out again only for later work on the same stream.
    scratch = []

    def allocate(size: int) -> int:
        scratch.append(torch.empty(size, dtype=torch.uint8, device=device))
        return scratch[-1].data_ptr()

    with torch.cuda.device(device):
        context = 1, device.index, torch.cuda.current_stream().cuda_stream, allocate
        return getattr(_cuda_backend(device), operator)(context, *plain)
