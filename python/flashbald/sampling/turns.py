"""Threads take turns with whatever sampling changes for a while: modules, and torch's switches."""

import os
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import nn

_locks: weakref.WeakKeyDictionary[object, threading.RLock] = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_locks.clear)  # Their holders do not live on in a child.


@contextmanager
def modules(wanted: Iterable[nn.Module]) -> Iterator[None]:
    """Models may have modules in common. One order for all rules out a deadlock."""
    held = []
    try:
        for module in sorted(wanted, key=id):
            (lock := _locks.setdefault(module, threading.RLock())).acquire()
            held.append(lock)
        yield
    finally:
        for lock in held:
            lock.release()


@contextmanager
def eager_pass() -> Iterator[None]:
    """The compiler's stance and the flags of a dispatch mode belong to the whole process, so
    passes that overlapped would restore each other's values."""
    with _locks.setdefault(torch, threading.RLock()):
        compiling = "torch._dynamo" in sys.modules  # Otherwise nothing has been compiled.
        with torch.compiler.set_stance("force_eager") if compiling else nullcontext():
            yield
