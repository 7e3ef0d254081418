"""Ask, tell, retrain and record."""

import copy
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch

from flashbald import atomic, checks, seeds
from flashbald.acquisition import acquire
from flashbald.campaign import state
from flashbald.campaign.points import Points, as_ids
from flashbald.campaign.state import Id, State, storable
from flashbald.ops.tensors import CPU
from flashbald.sampling.job import Models
from flashbald.selection.ranking import gumbel_noise


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(range(torch.accelerator.device_count())):
        torch.manual_seed(seed)
        yield


class Campaign:
    """Opens the campaign in the file at `path`, or starts one. Close it, or use it in `with`.

    Every change is on the disk before its method returns, and a call that raises changes nothing.

    Args:
        pool: labelled and unlabelled points alike. Without one, the file must exist, and the
            campaign takes answers but cannot ask.
        ids: an integer or text for each point; by default its position.
        seed: for a new campaign; `None` draws one from torch's global generator.
        trust_pool: whether to take the pool for the campaign's own, even if it looks different.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        pool: Any = None,
        ids: Any = None,
        *,
        seed: int | None = None,
        trust_pool: bool = False,
    ) -> None:
        self._path, self._turn = Path(path).resolve(), threading.RLock()
        self._points: Points | None = None
        with ExitStack() as opening:
            opening.enter_context(atomic.exclusive(self._path))
            new = pool is not None and not self._path.exists()
            self._state = State(seeds.resolve(seed)) if new else state.load(self._path)
            if seed is not None and seeds.resolve(seed) != self._state.seed:
                raise ValueError(f"{self._path} has seed {self._state.seed}, not {seed}")
            self._open = True
            if pool is not None:
                self.set_pool(pool, ids, trust_pool=trust_pool)
            self._lock = opening.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._turn:
            self._open = False
            self._lock.close()

    @staticmethod
    def read(path: str | os.PathLike[str]) -> State:
        """The state in a file, which a writer may have open."""
        return state.load(Path(path))

    @property
    def state(self) -> State:
        """A copy of `labels`, `pending`, `skipped`, `batches`, `curve` and `seed`."""
        return copy.deepcopy(self._state)

    def _commit(self, **changes: Any) -> None:
        if not self._open:
            raise ValueError("the campaign is closed")
        state.save(self._path, changed := replace(self._state, **changes))
        self._state = changed

    def _pool(self) -> Points:
        if self._points is None:
            raise ValueError("the campaign was opened without a pool; call set_pool first")
        return self._points

    def set_pool(self, pool: Any, ids: Any = None, *, trust_pool: bool = False) -> None:
        """The pool after it has grown, shrunk or changed its order."""
        points = Points(pool, ids)
        with self._turn:
            if not trust_pool and (reason := points.mismatch(self._state.witnesses)):
                raise ValueError(
                    f"this is not the pool of {self._path}: {reason}. Points that have moved "
                    "need their ids. If each id still means the same point, pass trust_pool=True"
                )
            self._commit(witnesses=points.witnesses() or self._state.witnesses)
            self._points = points

    def positions(self, ids: Iterable[Id]) -> torch.Tensor:
        """Where these points are in the pool."""
        position, ids = self._pool().position, as_ids(ids)
        if strays := [x for x in ids if x not in position]:
            raise ValueError(f"the pool has no id {strays[0]!r}")
        return torch.tensor([position[x] for x in ids], dtype=torch.int64, device=CPU)

    def _present(self, ids: Iterable[Id]) -> torch.Tensor:
        position = self._pool().position
        return self.positions([x for x in ids if x in position])

    def remaining(self) -> int:
        """How many points of the pool can still be asked for."""
        now = self._state
        return len(self._pool().ids) - len(self._present([*now.labels, *now.pending, *now.skipped]))

    def ask(self, model: Models | None, batch_size: int, **options: Any) -> list[Id]:
        """The ids to label next, given those that are pending. They are then pending too.

        `options` are those of `acquire`. Without a model, the picks are random.
        """
        if own := options.keys() & {"seed", "exclude", "given", "group"}:
            raise TypeError(f"a campaign does not take {min(own)}=")
        with self._turn:
            points, now = self._pool(), self._state
            seed = seeds.resolve(seeds.key(now.seed, f"batch/{len(now.batches)}"))
            done, pending = self._present([*now.labels, *now.skipped]), self._present(now.pending)
            if model is None:
                count = checks.count("batch_size", batch_size)
                free = checks.candidates(len(points.ids), torch.cat([done, pending]), count)
                picks = free[gumbel_noise(seed, free, CPU).topk(count).indices]
            else:
                options |= {"seed": seed, "exclude": done, "given": pending}
                with _seeded(seed):  # The pool may draw random numbers.
                    picks = acquire(model, points.pool, batch_size, **options).indices
            ids = [points.ids[i] for i in picks.tolist()]
            self._commit(pending=now.pending + ids, batches=[*now.batches, ids])
            return list(ids)

    def _known(self, given: Any) -> list[Id]:
        now, ids = self._state, as_ids(given)
        seen = {*now.labels, *now.pending, *now.skipped, *(x for b in now.batches for x in b)}
        pool = self._points.position if self._points else {}
        for x in (x for x in ids if x not in seen and x not in pool):
            alike = [other for other in (*seen, *pool) if str(other) == str(x)]
            hint = f"; there is {alike[0]!r}, but numbers and text differ" if alike else ""
            raise ValueError(f"the campaign knows no id {x!r}{hint}")
        return ids

    def tell(self, ids: Any, labels: Any = None, *, overwrite: bool = False) -> None:
        """Accepts `{id: label}`, or ids and their labels, for any points, asked for or not.

        A label that differs from an earlier one is refused, unless `overwrite` is set.
        """
        if labels is None and hasattr(ids, "items"):
            ids, labels = [x for x, _ in ids.items()], [label for _, label in ids.items()]
        if isinstance(labels, (str, Mapping)) or not isinstance(labels, Iterable):
            raise TypeError("tell takes {id: label}, or a list of ids and a list of labels")
        ids, labels = as_ids(ids), list(labels)  # A generator may itself change the campaign.
        with self._turn:
            now, ids = self._state, self._known(ids)
            if len(ids) != len(labels):
                raise ValueError(f"there are {len(labels):,} labels for {len(ids):,} ids")
            new = {x: storable(f"the label of {x!r}", y) for x, y in zip(ids, labels, strict=True)}
            for x, label in new.items():
                if label is None:
                    raise ValueError(f"the label of {x!r} is None; leave it out, or skip it")
                if not overwrite and now.labels.get(x, label) != label:
                    raise ValueError(
                        f"{x!r} already has the label {now.labels[x]!r}; "
                        f"pass overwrite=True to make it {label!r}"
                    )
            self._commit(labels=now.labels | new, **self._without(new))

    def _without(self, ids: Iterable[Id]) -> dict[str, list[Id]]:
        gone, lists = set(ids), ("pending", "skipped")
        return {name: [x for x in getattr(self._state, name) if x not in gone] for name in lists}

    def _unlabelled(self, ids: Any) -> list[Id]:
        known = self._known(ids)
        if labelled := [x for x in known if x in self._state.labels]:
            raise ValueError(f"{labelled[0]!r} already has a label")
        return known

    def skip(self, ids: Any) -> None:
        """Points that will get no label. They are never offered again."""
        with self._turn:
            rest = self._without(ids := self._unlabelled(ids))
            self._commit(pending=rest["pending"], skipped=rest["skipped"] + ids)

    def release(self, ids: Any) -> None:
        """Returns pending or skipped points to those that may be offered."""
        with self._turn:
            self._commit(**self._without(self._unlabelled(ids)))

    def record(self, /, **measures: Any) -> None:
        """Adds to the curve, beside the number of labels."""
        if "labels" in measures:
            raise ValueError("the curve counts the labels itself; give that measure another name")
        with self._turn:
            now = self._state
            plain = {name: storable(f"the measure {name!r}", x) for name, x in measures.items()}
            self._commit(curve=[*now.curve, {"labels": len(now.labels), **plain}])

    def run(
        self,
        train: Callable[[list[Id], list[Any]], Models],
        oracle: Callable[[list[Id]], Any] | None,
        batch_size: int,
        budget: int,
        evaluate: Callable[[Any], Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> Any:
        """Trains, records, asks and tells, until there are `budget` labels or no points are left.

        It returns the last model, or `None` as soon as it has to wait for answers.

        Args:
            train: from ids and their labels, to a model. Torch's generators are seeded for it.
            oracle: from ids, to their labels, to `{id: label}` for some of them, or to `None`
                if it calls `tell` itself. Without one, the answers come later.
            evaluate: from a model, to measures for the curve.
            options: those of `acquire`.
        """
        batch_size, budget = checks.count("batch_size", batch_size), checks.count("budget", budget)
        while True:
            if oracle and (asked := list(self._state.pending)):
                self._consult(oracle, asked)
            if self._state.pending:
                return None
            model = self._fit(train, evaluate) if self._state.labels else None
            if (count := min(batch_size, budget - len(self._state.labels), self.remaining())) < 1:
                return model
            self.ask(model, count, **options)

    def _consult(self, oracle: Callable[[list[Id]], Any], asked: list[Id]) -> None:
        answers = oracle(list(asked))
        if hasattr(answers, "items"):
            if strays := set(as_ids(x for x, _ in answers.items())) - set(asked):
                raise ValueError(
                    f"the oracle's answers are keyed by {strays.pop()!r}, which it was not asked "
                    "for; return {id: label}, or a plain list of labels"
                )
            self.tell(answers)
        elif answers is not None:
            self.tell(asked, answers)

    def _fit(self, train: Callable[..., Models], evaluate: Callable[..., Any] | None) -> Models:
        now = self.state
        with _seeded(seeds.key(now.seed, f"train/{len(now.labels)}")):
            model = train(list(now.labels), list(now.labels.values()))
            if model is None:
                raise TypeError("train must return the model, but returned None")
            if evaluate and not any(entry["labels"] == len(now.labels) for entry in now.curve):
                self.record(**evaluate(model))
        return model
