"""Threads take turns with whatever sampling changes for a while: modules, and torch's switches."""

import os
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

_locks: weakref.WeakKeyDictionary[object, threading.RLock] = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_locks.clear)  # Their holders do not live on in a child.


@contextmanager
def modules(wanted: Iterable[nn.Module]) -> Iterator[None]:
    """Models may have modules in common. One order for all rules out a deadlock."""
    with ExitStack() as held:
        for module in sorted(wanted, key=id):
            held.enter_context(_locks.setdefault(module, threading.RLock()))
        yield


@contextmanager
def eager_pass() -> Iterator[None]:
    """The compiler's stance and the flags of a dispatch mode belong to the whole process, so
    passes that overlapped would restore each other's values."""
    with _locks.setdefault(torch, threading.RLock()), ExitStack() as scope:
        if "torch._dynamo" in sys.modules:  # Otherwise nothing has been compiled.
            scope.enter_context(torch.compiler.set_stance("force_eager"))
        yield
