"""A user's predictions: checked, told apart as logits or probabilities, and read in place."""

__lazy_modules__ = ["torch", "torch.utils.dlpack", "flashbald.formulas", "flashbald.ops.tensors"]

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

import flashbald.formulas as formulas
from flashbald import arrays, devices, ops
from flashbald.either import Array, as_tensor, contiguous, is_cpu, joined, moved, split
from flashbald.ops.tensors import DTYPES
from flashbald.progress import bar
from flashbald.selection.kinds import ambiguity, as_array, check_kind, fault, sum_tolerance
from flashbald.selection.shards import Shards

# Kernel calls are cut into pieces, so that Ctrl-C is heard and copies stay small.
_PIECE_PRODUCTS = 10**10
_DEVICE_SPEED_UP = 500
_PIECE_COPIED = 2**22
# What reading one value costs, in multiply-adds.
_READING = 200

type _Surveyor = Callable[..., tuple[Array, ops.Oddities]]


def _readable(values: Array, numpy: bool) -> Array | None:
    """The same memory, if the kernels can read it."""
    if not isinstance(values, np.ndarray):
        return values if values.dtype in DTYPES else None
    if not arrays.readable(values):
        return None
    return values if numpy else from_dlpack(values)


class Predictions:
    """Some points of an array. Methods number them from 0.

    Args:
        rows: where the points are in the array, in rising order; all of it by default.
        positions: where they are in the pool, if that differs from `rows`.
        device: where to work, if not where the array is. An array that does not fit there streams
            through it.
        shards: those that hold the rest of the pool.
        numpy: whether all arrays, in and out, are NumPy's. Only scores and positions are then on
            offer, on the CPU.

    Attributes:
        xp: the library of those arrays.
        home: where arrays with a number for each point are kept.
        are_probabilities: otherwise logits. It is a guess until `survey` has run.
    """

    def __init__(
        self,
        predictions: Any,
        kind: str | None,
        rows: Array | None = None,
        positions: Array | None = None,
        device: torch.device | str | None = None,
        shards: Shards | None = None,
        numpy: bool = False,
    ) -> None:
        check_kind(kind)
        self.shards = shards or Shards()
        self._values = as_array(predictions, empty=shards is not None)
        self._in_place = _readable(self._values, numpy)
        self.xp: Any = np if numpy else torch
        self.kind = kind
        self._tolerance = sum_tolerance(self._values.dtype)
        size, self.samples, self.classes = map(int, self._values.shape)
        self._positions = rows if positions is None else positions
        self.precise = self._values.dtype.itemsize >= 8
        self.device = self._values.device if self._in_place is None else self._in_place.device
        if not numpy and (device is not None or self._in_place is None):
            self.device = devices.resolve(self.device if device is None else device)
        self.home = ops.home(self.device)
        if self._in_place is not None and self._in_place.device != self.device:
            whole = self._in_place
            # An array that is not dense would first be copied on the host.
            fits = whole.is_contiguous() and devices.has_room(self.device, whole.nbytes)
            self._in_place = whole.to(self.device) if fits else None
        self._size = size if rows is None else len(rows)
        self._rows = (
            None if rows is None or len(rows) == size else contiguous(moved(rows, self.home))
        )
        self.are_probabilities = kind in ("probs", None)
        if kind is None and self._size:
            self.are_probabilities = self._first().look_like_probabilities(self._tolerance)

    def _first(self) -> ops.Points:
        """Points on the CPU that start with ours."""
        if self._in_place is not None and is_cpu(self.device):
            return ops.Points(self._in_place, self._rows)
        return ops.Points(moved(self.take(self.xp.arange(1, device=self.home)), "cpu"))

    def __len__(self) -> int:
        return self._size

    @cached_property
    def positions(self) -> Array:
        given = self._positions
        return self.xp.arange(len(self), device="cpu") if given is None else given

    def positions_of(self, points: Array) -> Array:
        """On the CPU."""
        points = moved(points, "cpu")
        return points if self._positions is None else self._positions[points]

    def position(self, point: int) -> int:
        return point if self._positions is None else int(self._positions[point])

    def locate(self, positions: Array) -> Array:
        """The points at those of `positions` that this shard holds, on the CPU."""
        if self._positions is None or not len(positions):
            return positions
        if not len(self):
            return positions[:0]
        points = self.xp.searchsorted(self._positions, positions).clip(max=len(self) - 1)
        return points[self._positions[points] == positions]

    def points_at(self, positions: Array) -> Array:
        return moved(self.locate(positions), self.home)

    def values_at(self, positions: Array) -> Array:
        """A copy at home, from whichever shards hold them."""
        if self.shards.alone:
            return moved(self.take(self.points_at(positions)), self.home)
        rising, order = positions.sort()
        return self.shards.join(self.take(self.points_at(rising)).to(self.home))[order.argsort()]

    def probabilities_at(self, positions: torch.Tensor) -> torch.Tensor:
        return formulas.normalised(self.values_at(positions).double(), self.are_probabilities)

    def _rows_of(self, points: Array) -> Array:
        return points if self._rows is None else self._rows[points]

    def rounding(self, precise: bool) -> float:
        return ops.rounding(self.samples, self.classes, precise)

    def take(self, points: Array) -> Array:
        """A copy of the points' values on the device, in a type that the kernels read."""
        rows = self._rows_of(points)
        if self._in_place is not None:
            return ops.Points(self._in_place, contiguous(rows)).taken()
        return self._copied(moved(rows, self._values.device))

    def _copied(self, rows: Any) -> Array:
        if not isinstance(self._values, np.ndarray):
            some = self._values[rows]
            return (some if some.dtype in DTYPES else some.float()).to(self.device)
        some = self._values[rows if isinstance(rows, slice) else np.asarray(rows)]
        some = np.require(some, np.float64 if self.precise else np.float32, ("C", "A", "W"))
        return some if self.xp is np else torch.from_numpy(some).to(self.device)

    def probabilities(self, points: torch.Tensor) -> torch.Tensor:
        """[points, T, C] in float64."""
        return formulas.normalised(self.take(points).to(self.home).double(), self.are_probabilities)

    def log_probabilities(self, points: torch.Tensor) -> torch.Tensor:
        """The same as logarithms, which stay finite where a probability would underflow."""
        if self.are_probabilities:
            return self.probabilities(points).log()
        return torch.log_softmax(self.take(points).to(self.home).double(), -1)

    def pieces(self, points: Array | None, configurations: int = 0) -> Iterator[ops.Points]:
        """Of some points, or of all."""
        values = self.samples * self.classes
        size = _PIECE_PRODUCTS // (values * (configurations + _READING))
        size *= 1 if is_cpu(self.home) else _DEVICE_SPEED_UP
        if self._in_place is None or self.home != self.device:
            size = min(size, _PIECE_COPIED // values)
        size = max(16, size // 64 * 64 or size)
        if points is not None or self._rows is not None:
            points = self.everyone() if points is None else points
            yield from map(self._piece, split(points, size))
        elif self._in_place is not None:
            for some in split(self._in_place, size):
                yield ops.Points(some, None, self.are_probabilities)
        else:
            for first in range(0, len(self) or 1, size):
                some = self._copied(slice(first, first + size))
                yield ops.Points(some, None, self.are_probabilities)

    def _piece(self, points: Array) -> ops.Points:
        if self._in_place is None:
            return ops.Points(self.take(points), None, self.are_probabilities)
        return ops.Points(self._in_place, contiguous(self._rows_of(points)), self.are_probabilities)

    def everyone(self) -> Array:
        return self.xp.arange(len(self), device=self.home)

    def survey(self, score: str, precise: bool = False, progress: bool = False) -> Array:
        """One score for every point. The same pass checks the values and settles their kind."""
        return self._settled(partial(ops.survey, score=score, precise=precise), progress)

    def means(self) -> torch.Tensor:
        """[points, C] mean probabilities on the CPU, with the checks of `survey`."""
        means: torch.Tensor = self._settled(partial(ops.means, precise=self.precise), False)
        return means

    def _settled(self, operator: _Surveyor, progress: bool) -> Array:
        results, drifts = self._pass(operator, progress)
        logits = not all(self.shards.gather(self.are_probabilities))
        if results is None or (logits and self.are_probabilities):
            self.are_probabilities = False
            results, drifts = self._pass(operator, progress)
        if drifts:
            parts = split(self.everyone(), max(1, _PIECE_COPIED // (self.samples * self.classes)))
            values = (as_tensor(self.take(some)).float() for some in parts)
            worst, point = torch.cat([formulas.drift(some) for some in values]).max(0)
            raise ambiguity(self.position(int(point)), float(worst))
        assert results is not None
        return results

    def _pass(self, operator: _Surveyor, progress: bool) -> tuple[Array | None, bool]:
        """The results, or None if probabilities turn out to be logits. Then whether sums
        cast doubt on a guess that they are probabilities."""
        parts, drifts, done = [], False, 0
        guessed = self.are_probabilities and self.kind is None
        with bar(progress, "scoring", len(self), "point") as advance:
            for piece in self.pieces(None):
                part, odd = operator(piece, tolerance=self._tolerance)
                if guessed and min(odd.below_zero, odd.above_one) < piece.size:
                    self.are_probabilities = False
                    return None, False
                drifts |= guessed and odd.drifting < piece.size
                if (first := min(odd.invalid, odd.below_zero)) < piece.size:
                    point, row = self._values_of(done + first), self.position(done + first)
                    if not guessed or point.isnan().any():  # Otherwise zeros, which may be logits.
                        raise fault(point, row, self.are_probabilities, self._tolerance)
                parts.append(part)
                done += piece.size
                advance(piece.size)
        return joined(parts), drifts

    def _values_of(self, point: int) -> torch.Tensor:
        return as_tensor(self.take(self.xp.full((1,), point, device=self.home)))[0].cpu().double()

    def rescore(self, score: str, points: Array) -> Array:
        """One score for some points, in float64."""
        return joined([ops.scores(piece, score, True) for piece in self.pieces(points)])

    def gains(
        self,
        points: Array,
        mass: torch.Tensor,
        tolerance: float = 0.0,
        precise: bool | None = None,
    ) -> torch.Tensor:
        """`ops.gains`, by default in the values' own precision."""
        precise = self.precise if precise is None else precise
        tolerance = tolerance or (0.0 if precise else self.rounding(False) / 16)
        pieces = self.pieces(points, len(mass))
        return joined([ops.gains(piece, mass, tolerance, precise) for piece in pieces])
