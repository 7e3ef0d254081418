"""A user's predictions: checked, told apart as logits or probabilities, and read in place."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from flashbald import arrays, devices, formulas, ops
from flashbald.ops.points import DTYPES
from flashbald.progress import bar
from flashbald.selection.kinds import ambiguity, as_array, check_kind, fault, sum_tolerance
from flashbald.selection.shards import Shards

# Kernel calls are cut into pieces, so that Ctrl-C is heard and copies stay small.
_PIECE_PRODUCTS = 10**10
_DEVICE_SPEED_UP = 500
_PIECE_COPIED = 2**22
# What reading one value costs, in multiply-adds.
_READING = 200

type _Surveyor = Callable[..., tuple[torch.Tensor, ops.Oddities]]


def _readable(values: torch.Tensor | np.ndarray) -> torch.Tensor | None:
    """The same memory as a tensor, if the kernels can read it."""
    if isinstance(values, torch.Tensor):
        return values if values.dtype in DTYPES else None
    return arrays.viewed(values)


class Predictions:
    """Some points of an array. Methods number them from 0.

    Args:
        rows: where the points are in the array, in rising order; all of it by default.
        positions: where they are in the pool, if that differs from `rows`.
        device: where to work, if not where the array is. An array that does not fit there streams
            through it.
        shards: those that hold the rest of the pool.

    Attributes:
        home: where tensors with a number for each point are kept.
        are_probabilities: otherwise logits. It is a guess until `survey` has run.
    """

    def __init__(
        self,
        predictions: Any,
        kind: str | None,
        rows: torch.Tensor | None = None,
        positions: torch.Tensor | None = None,
        device: torch.device | str | None = None,
        shards: Shards | None = None,
    ) -> None:
        check_kind(kind)
        self.shards = shards or Shards()
        self._values = as_array(predictions, empty=shards is not None)
        self._in_place = _readable(self._values)
        self.kind = kind
        self._tolerance = sum_tolerance(self._values)
        size, self.samples, self.classes = map(int, self._values.shape)
        self._positions = rows if positions is None else positions
        self.precise = self._values.dtype.itemsize >= 8
        self.device = (
            torch.device(self._values.device) if device is None else devices.resolve(device)
        )
        self.home = ops.home(self.device)
        if self._in_place is not None and self._in_place.device != self.device:
            whole = self._in_place
            # An array that is not dense would first be copied on the host.
            fits = whole.is_contiguous() and devices.has_room(self.device, whole.nbytes)
            self._in_place = whole.to(self.device) if fits else None
        self._size = size if rows is None else len(rows)
        self._rows = None if rows is None or len(rows) == size else rows.to(self.home)
        self.are_probabilities = kind in ("probs", None)
        if kind is None and self._size:
            corner = self._values[0 if self._rows is None else int(self._rows[0]), :8, :32].tolist()
            self.are_probabilities = not any(
                x < -self._tolerance or x > 1 + self._tolerance for row in corner for x in row
            )

    def __len__(self) -> int:
        return self._size

    @cached_property
    def positions(self) -> torch.Tensor:
        given = self._positions
        return torch.arange(len(self), device="cpu") if given is None else given

    def positions_of(self, points: torch.Tensor) -> torch.Tensor:
        """On the CPU."""
        return points.cpu() if self._positions is None else self._positions[points.cpu()]

    def position(self, point: int) -> int:
        return point if self._positions is None else int(self._positions[point])

    def locate(self, positions: torch.Tensor) -> torch.Tensor:
        """The points at those of `positions` that this shard holds, on the CPU."""
        if self._positions is None or not len(positions):
            return positions
        if not len(self):
            return positions[:0]
        points = torch.searchsorted(self._positions, positions).clamp_max_(len(self) - 1)
        return points[self._positions[points] == positions]

    def points_at(self, positions: torch.Tensor) -> torch.Tensor:
        return self.locate(positions).to(self.home)

    def values_at(self, positions: torch.Tensor) -> torch.Tensor:
        """A copy at home, from whichever shards hold them."""
        if self.shards.alone:
            return self.take(self.points_at(positions)).to(self.home)
        rising, order = positions.sort()
        return self.shards.join(self.take(self.points_at(rising)).to(self.home))[order.argsort()]

    def probabilities_at(self, positions: torch.Tensor) -> torch.Tensor:
        return formulas.normalised(self.values_at(positions).double(), self.are_probabilities)

    def _rows_of(self, points: torch.Tensor) -> torch.Tensor:
        return points if self._rows is None else self._rows[points]

    def rounding(self, precise: bool) -> float:
        return ops.rounding(self.samples, self.classes, precise)

    def take(self, points: torch.Tensor) -> torch.Tensor:
        """A copy of the points' values on the device, in a type that the kernels read."""
        rows = self._rows_of(points)
        if self._in_place is not None:
            return self._in_place.index_select(0, rows.to(self.device))
        on_host = isinstance(self._values, np.ndarray)
        return self._copied(rows.cpu().numpy() if on_host else rows.to(self._values.device))

    def _copied(self, rows: Any) -> torch.Tensor:
        some = self._values[rows]
        if isinstance(some, torch.Tensor):
            return (some if some.dtype in DTYPES else some.float()).to(self.device)
        dtype = np.float64 if self.precise else np.float32
        return torch.from_numpy(np.require(some, dtype, ("C", "A", "W"))).to(self.device)

    def probabilities(self, points: torch.Tensor) -> torch.Tensor:
        """[points, T, C] in float64."""
        return formulas.normalised(self.take(points).to(self.home).double(), self.are_probabilities)

    def log_probabilities(self, points: torch.Tensor) -> torch.Tensor:
        """The same as logarithms, which stay finite where a probability would underflow."""
        if self.are_probabilities:
            return self.probabilities(points).log()
        return self.take(points).to(self.home).double().log_softmax(-1)

    def pieces(self, points: torch.Tensor | None, configurations: int = 0) -> Iterator[ops.Points]:
        """Of some points, or of all."""
        values = self.samples * self.classes
        size = _PIECE_PRODUCTS // (values * (configurations + _READING))
        size *= _DEVICE_SPEED_UP if self.home.type == "cuda" else 1
        if self._in_place is None or self.home != self.device:
            size = min(size, _PIECE_COPIED // values)
        size = max(16, size // 64 * 64 or size)
        if points is not None or self._rows is not None:
            points = self.everyone() if points is None else points
            yield from map(self._piece, arrays.split(points, size))
        elif self._in_place is not None:
            for some in arrays.split(self._in_place, size):
                yield ops.Points(some, None, self.are_probabilities)
        else:
            for first in range(0, len(self) or 1, size):
                some = self._copied(slice(first, first + size))
                yield ops.Points(some, None, self.are_probabilities)

    def _piece(self, points: torch.Tensor) -> ops.Points:
        if self._in_place is None:
            return ops.Points(self.take(points), None, self.are_probabilities)
        rows = self._rows_of(points).contiguous()
        return ops.Points(self._in_place, rows, self.are_probabilities)

    def everyone(self) -> torch.Tensor:
        return torch.arange(len(self), device=self.home)

    def survey(self, score: str, precise: bool = False, progress: bool = False) -> torch.Tensor:
        """One score for every point. The same pass checks the values and settles their kind."""
        return self._settled(partial(ops.survey, score=score, precise=precise), progress)

    def means(self) -> torch.Tensor:
        """[points, C] mean probabilities on the CPU, with the checks of `survey`."""
        return self._settled(partial(ops.means, precise=self.precise), False)

    def _settled(self, operator: _Surveyor, progress: bool) -> torch.Tensor:
        results, drifts = self._pass(operator, progress)
        logits = not all(self.shards.gather(self.are_probabilities))
        if results is None or (logits and self.are_probabilities):
            self.are_probabilities = False
            results, drifts = self._pass(operator, progress)
        if drifts:
            some = self.everyone().split(max(1, _PIECE_COPIED // (self.samples * self.classes)))
            worst, point = torch.cat([formulas.drift(self.take(x).float()) for x in some]).max(0)
            raise ambiguity(self.position(int(point)), float(worst))
        assert results is not None
        return results

    def _pass(self, operator: _Surveyor, progress: bool) -> tuple[torch.Tensor | None, bool]:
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
        return arrays.joined(parts), drifts

    def _values_of(self, point: int) -> torch.Tensor:
        return self.take(torch.tensor([point], device=self.home))[0].cpu().double()

    def rescore(self, score: str, points: torch.Tensor) -> torch.Tensor:
        """One score for some points, in float64."""
        return arrays.joined([ops.scores(piece, score, True) for piece in self.pieces(points)])

    def gains(
        self,
        points: torch.Tensor,
        mass: torch.Tensor,
        tolerance: float = 0.0,
        precise: bool | None = None,
    ) -> torch.Tensor:
        """`ops.gains`, by default in the values' own precision."""
        precise = self.precise if precise is None else precise
        tolerance = tolerance or (0.0 if precise else self.rounding(False) / 16)
        pieces = self.pieces(points, len(mass))
        return arrays.joined([ops.gains(piece, mass, tolerance, precise) for piece in pieces])
