"""A campaign's pool: its ids, and fingerprints that tell it from another pool."""

import hashlib
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils import data

from flashbald.campaign.state import Id
from flashbald.sampling.pool import loader_batch_size
from flashbald.sampling.signature import LABELS

_WITNESSES = 32
# Inputs that differ by this share of their size are the same input, computed again.
_TOLERANCE = 2e-3


def as_ids(ids: Any) -> list[Id]:
    if isinstance(ids, (str, bytes)) or not isinstance(ids, Iterable):
        raise TypeError(f"expected a list of ids, not {ids!r}")
    plain = ids.tolist() if hasattr(ids, "tolist") else ids
    plain = [x.tolist() if hasattr(x, "tolist") else x for x in plain]
    for x in plain:
        if isinstance(x, bool) or not isinstance(x, (int, str)):
            raise TypeError(f"an id is an integer or text, not {x!r}")
    if len(set(plain)) < len(plain):
        raise ValueError(f"the id {Counter(plain).most_common(1)[0][0]!r} is given more than once")
    return plain


def _columns(pool: Any) -> list[Any]:
    """Sequences with one entry for each point."""
    if isinstance(pool, data.DataLoader):
        if pool.batch_sampler is None:
            raise TypeError("a campaign cannot look up points in a DataLoader of batch_size=None")
        if not isinstance(pool.dataset, data.IterableDataset):
            loader_batch_size(pool)  # It refuses a sampler that leaves points out.
        pool = pool.dataset
    if isinstance(pool, (Mapping, tuple)):
        return [column for part in _fields(pool) for column in _columns(part)]
    stream = isinstance(pool, (data.IterableDataset, list))
    if not stream and hasattr(pool, "__len__") and hasattr(pool, "__getitem__"):
        return [pool.to_numpy() if hasattr(pool, "to_numpy") else pool]
    raise TypeError(
        f"a campaign cannot look up points in a {type(pool).__name__}; "
        "pass arrays, a Dataset or a DataLoader"
    )


def _fields(value: Mapping[str, Any] | tuple[Any, ...]) -> list[Any]:
    """Those that may be inputs. Lists in a pool are columns, as a tokenizer gives them."""
    if isinstance(value, Mapping):
        value = tuple(value[name] for name in sorted(value, key=str) if name not in LABELS)
    parts = (part for part in value if hasattr(part, "__len__") and not isinstance(part, str))
    return [data.Subset(part, range(len(part))) if type(part) is list else part for part in parts]  # type: ignore[arg-type]


def _numbers(item: Any) -> Iterator[np.ndarray]:
    if isinstance(item, torch.Tensor):
        yield item.detach().to_dense().to("cpu", torch.float64, copy=True).numpy()
    elif isinstance(item, (str, bytes, os.PathLike)):
        text = os.fspath(item)
        digest = hashlib.sha256(text if isinstance(text, bytes) else text.encode(errors="replace"))
        yield np.frombuffer(digest.digest(), np.int8)
    elif isinstance(item, Mapping):
        for name in sorted(item.keys() - LABELS, key=str):
            yield from _numbers(item[name])
    elif isinstance(item, (tuple, list)) and not all(isinstance(x, (int, float)) for x in item):
        yield from _numbers(item[0])  # What follows may be a label, which changes.
    elif (array := np.asarray(item)).dtype.kind in "biuf":
        yield array


class Points:
    def __init__(self, pool: Any, ids: Any) -> None:
        self.pool, self._columns = pool, _columns(pool)
        # A pool's other fields may be labels.
        self._columns = self._columns[:1] if isinstance(pool, tuple) else self._columns
        size, *others = sorted({len(column) for column in self._columns} or {0})
        if others:
            raise ValueError(f"the pool's fields have different lengths: {[size, *others]}")
        self._by_position = ids is None
        self.ids = as_ids(range(size) if ids is None else ids)
        if len(self.ids) != size:
            raise ValueError(f"there are {len(self.ids):,} ids for a pool of {size:,} points")
        self.position = {x: i for i, x in enumerate(self.ids)}

    def _fingerprint(self, x: Id) -> list[float]:
        """A projection of the input, and its length. Zeros padded on at the end change neither."""
        along, squares = 0.0, 0.0
        items = [column[self.position[x]] for column in self._columns]
        for array in (array for item in items for array in _numbers(item)):
            values = np.nan_to_num(array.astype(np.float64).ravel(), posinf=0, neginf=0)
            values = np.arcsinh(values)  # One large column would hide the others.
            along += float(values @ np.cos(np.arange(len(values)) ** 1.5))
            squares += float(values @ values)
        return [along, math.sqrt(squares)]

    def witnesses(self) -> dict[Id, list[float] | None]:
        """A pool that gives another input each time, as augmentation does, has no fingerprints."""
        spread = np.linspace(0, len(self.ids) - 1, min(_WITNESSES, len(self.ids))).round()
        ids = [self.ids[i] for i in spread.astype(int)]
        with torch.random.fork_rng(devices=[]):
            first, second = ({x: self._fingerprint(x) for x in ids} for _ in range(2))
        return dict(first) if first == second else dict.fromkeys(ids)

    def mismatch(self, witnesses: Mapping[Id, list[float] | None]) -> str | None:
        """Why this is not the pool that the witnesses came from, if it is not."""
        present = {x: known for x, known in witnesses.items() if x in self.position}
        absent = [x for x in witnesses if x not in present]
        if absent and (self._by_position or not present):
            return f"it lacks the id {absent[-1]!r}"
        for x, known in present.items():
            if known and math.dist(known, self._fingerprint(x)) > _TOLERANCE * known[1]:
                return f"the point with id {x!r} has another input"
        return None
