"""Progress bars, which appear only on a terminal and only for long work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def bar(
    wanted: bool, label: str, total: int | None, unit: str
) -> Iterator[Callable[[int], object]]:
    """Yields a function to call with each amount of work done."""
    if not wanted:  # Even a disabled tqdm starts a thread.
        yield lambda _: None
        return
    with tqdm(desc=label, total=total, unit=unit, disable=None, delay=0.5, leave=False) as shown:
        yield shown.update
