"""Progress bars, which appear only on a terminal and only for long work."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from tqdm import tqdm

type Advance = Callable[[int], object]
# Python code, unlike a built-in, lets Ctrl-C through when a kernel calls it.
_NO_BAR: AbstractContextManager[Advance] = nullcontext(lambda _: None)


@contextmanager
def _shown(label: str, total: int | None, unit: str) -> Iterator[Advance]:
    with tqdm(desc=label, total=total, unit=unit, disable=None, delay=0.5, leave=False) as shown:
        yield shown.update


def bar(wanted: bool, label: str, total: int | None, unit: str) -> AbstractContextManager[Advance]:
    """Yields a function to call with each amount of work done."""
    # Even a disabled tqdm starts a thread.
    return _shown(label, total, unit) if wanted else _NO_BAR
