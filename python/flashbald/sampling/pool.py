"""Reads a pool of any kind in its own order, leaving out excluded points."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils import data
from tqdm import tqdm

from flashbald import checks
from flashbald.sampling.chunk import Chunk, Selection, columns
from flashbald.sampling.signature import Binder

_DATASET_BATCH = 64


def _length(arguments: Any) -> int:
    lengths = {len(column) for column in columns(arguments)}
    if len(lengths) > 1:
        raise ValueError(f"the pool's fields have different lengths: {sorted(lengths)}")
    if not lengths:
        raise TypeError(
            "found no tensors or arrays for the model in the pool; a pool is an array, a dict "
            "or tuple of them, a Dataset, a DataLoader or an iterable of batches"
        )
    return lengths.pop()


def loader_batch_size(loader: data.DataLoader[Any]) -> int:
    """The size of the loader's batches, once it is known to cover its dataset."""
    plain = (data.SequentialSampler, data.RandomSampler)
    if loader.batch_size is not None and isinstance(loader.sampler, plain):
        return loader.batch_size
    batches = (
        [[i] for i in loader.sampler] if loader.batch_size else list(loader.batch_sampler or ())
    )
    covered, size = len({int(i) for batch in batches for i in batch}), len(loader.dataset)  # type: ignore[arg-type]
    if covered != size:
        raise ValueError(
            f"the DataLoader's sampler covers {covered} of its dataset's {size} points, and "
            "indices refer to the dataset. Use a Subset, or exclude= for the other points"
        )
    return loader.batch_size or max(map(len, batches))


class Pool:
    """Iterates once over batches, each with the rows of it that are wanted.

    Attributes:
        size: the number of points; for a stream, None until it has been read.
        wanted: the number that are not excluded, where `size` was known from the start.
    """

    def __init__(
        self,
        source: Any,
        model: torch.nn.Module,
        exclude: Any = None,
        least: int = 0,
        start: int = 0,
        given: Any = None,
    ) -> None:
        self._bind = Binder(model).bind
        self._exclude = None if exclude is None else checks.exclusions(exclude)
        # These are read, excluded or not.
        self._given = None if given is None else checks.exclusions(given, "given")
        self._least = least
        self._start = start
        self.size: int | None = None
        self.wanted: int | None = None
        if isinstance(source, (str, bytes)):
            raise TypeError("the pool is a string; load the data first")
        if isinstance(source, data.dataloader._BaseDataLoaderIter):
            raise TypeError("pass the DataLoader itself: its iterator may shuffle or drop points")
        if isinstance(source, tqdm):  # It would hide a loader's shuffling.
            source = source.iterable
        if hasattr(source, "__array__") and not isinstance(source, torch.Tensor):
            source = np.asarray(source)
        if isinstance(source, (torch.Tensor, np.ndarray, Mapping, tuple)):
            self._batches = self._from_arrays(source)
        elif isinstance(source, data.DataLoader):
            self._batches = self._from_loader(source)
        elif isinstance(source, data.Dataset) or (
            hasattr(source, "__getitem__")
            and hasattr(source, "__len__")
            and type(source) is not list
        ):
            self._batches = self._from_loader(data.DataLoader(source, _DATASET_BATCH))
        elif isinstance(source, Iterable):
            self._batches = self._from_stream(source)
        else:
            raise TypeError(f"cannot read a pool from {type(source).__name__}")

    def __iter__(self) -> Iterator[Selection]:
        return self._batches

    def _measure(self, size: int) -> torch.Tensor:
        checks.count("the last position in the pool", self._start + size - 1, least=-1)
        self.size = size
        positions: torch.Tensor = checks.candidates(size, self._exclude, self._least, self._given)
        return positions

    def _from_arrays(self, arrays: Any) -> Iterator[Selection]:
        args, kwargs = self._bind(arrays, labelled=False)
        size = _length((args, kwargs))
        rows = self._measure(size)
        self.wanted = len(rows)
        positions = torch.arange(self._start, self._start + size, device="cpu")
        return iter([(Chunk(args, kwargs, positions), rows)])

    def _from_loader(self, loader: data.DataLoader[Any]) -> Iterator[Selection]:
        """Keeps how the loader makes batches, but not its order or its dropping of the last one."""
        dataset = loader.dataset
        kept: dict[str, Any] = {"collate_fn": loader.collate_fn, "generator": torch.Generator()}
        if isinstance(dataset, data.IterableDataset):  # Workers would interleave its points.
            return self._from_stream(data.DataLoader(dataset, loader.batch_size, **kept))
        if loader.batch_sampler is None:
            if not isinstance(loader.sampler, data.SequentialSampler):
                raise ValueError("a DataLoader with batch_size=None must not shuffle or sample")
            return self._from_stream(loader)
        positions = self._measure(len(dataset))  # type: ignore[arg-type]
        self.wanted = len(positions)
        groups = positions.split(loader_batch_size(loader))
        for name in "num_workers", "worker_init_fn", "multiprocessing_context", "pin_memory":
            kept[name] = getattr(loader, name)
        ordered = data.DataLoader(dataset, batch_sampler=(g.tolist() for g in groups), **kept)

        def select(batch: Any, group: torch.Tensor) -> Selection:
            args, kwargs = self._bind(batch, labelled=True)
            if (size := _length((args, kwargs))) != len(group):
                raise ValueError(
                    f"the loader made a batch of {size} from {len(group)} points; "
                    "its batches need one row for each point, on their first axis"
                )
            return Chunk(args, kwargs, self._start + group), torch.arange(size, device="cpu")

        return map(select, ordered, groups)

    def _from_stream(self, batches: Iterable[Any]) -> Iterator[Selection]:
        excluded, given = (
            points.nonzero()[:, 0] if points.dtype == torch.bool else points.sort()[0]
            for points in map(checks.exclusions, (self._exclude, self._given))
        )
        excluded, size = excluded[~torch.isin(excluded, given)], 0
        for batch in batches:
            args, kwargs = self._bind(batch, labelled=True)
            if not (count := _length((args, kwargs))):
                continue
            first, last = torch.searchsorted(excluded, excluded.new_tensor([size, size + count]))
            rows = checks.candidates(count, excluded[first:last] - size, 0)
            positions = self._start + size + torch.arange(count, device="cpu")
            yield Chunk(args, kwargs, positions), rows
            size += count
        self._measure(size)
