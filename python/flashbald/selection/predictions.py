"""A user's predictions: checked, told apart as logits or probabilities, and read in place."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch

from flashbald import arrays, devices, formulas, ops
from flashbald.ops.points import DTYPES
from flashbald.progress import bar
from flashbald.selection.shards import Shards

KINDS = ("logits", "log_probs", "probs")

# Kernel calls are cut into pieces, so that Ctrl-C is heard and copies stay small.
_PIECE_PRODUCTS = 10**10
_DEVICE_SPEED_UP = 500
_PIECE_COPIED = 2**22
# What reading one value costs, in multiply-adds.
_READING = 200


class AmbiguousKind(ValueError):
    """Values in [0, 1] that do not sum to 1."""


def as_array(predictions: Any, empty: bool = False) -> torch.Tensor | np.ndarray:
    """An [N, T, C] array of floats, without a copy. `empty` says whether N may be 0."""
    if isinstance(predictions, torch.Tensor):
        values: torch.Tensor | np.ndarray = predictions.detach().resolve_neg()
        if predictions.layout != torch.strided:
            raise TypeError(f"predictions must be dense, not {predictions.layout}")
        floating = predictions.is_floating_point()
    else:
        values = np.asarray(predictions)
        floating = values.dtype.kind == "f"
    if values.ndim != 3:
        raise ValueError(
            "predictions must have 3 axes, [points, samples, classes], "
            f"not shape {list(values.shape)}"
        )
    if not floating:
        raise TypeError(f"predictions must be floating-point, not {values.dtype}")
    points, samples, classes = values.shape
    if points == 0 and not empty:
        raise ValueError("the pool is empty: predictions have 0 points")
    if samples < 2:
        raise ValueError(f"predictions have T={samples} samples; disagreement needs at least 2")
    if classes < 2:
        raise ValueError(
            f"predictions have C={classes} classes; at least 2 are needed. "
            "For one logit z, use score(z, head='sigmoid'), "
            "or pass torch.cat([torch.zeros_like(z), z], -1)"
        )
    return values


def check_kind(kind: str | None) -> None:
    if kind is not None and kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(KINDS)} or None, not {kind!r}")


def sum_tolerance(values: torch.Tensor | np.ndarray) -> float:
    """How far probabilities of this type may stray from [0, 1], and their sums from 1."""
    if isinstance(values, torch.Tensor):
        return max(2 * torch.finfo(values.dtype).eps, 1e-4)
    return max(2 * float(np.finfo(values.dtype).eps), 1e-4)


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
        self.device = devices.resolve(self._values.device if device is None else device)
        self.home = ops.home(self.device)
        if self._in_place is not None and self._in_place.device != self.device:
            whole = self._in_place
            # An array that is not dense would first be copied on the host.
            fits = whole.is_contiguous() and devices.has_room(self.device, whole.nbytes)
            self._in_place = whole.to(self.device) if fits else None
        self._size = size if rows is None else len(rows)
        self._rows = None if rows is None or len(rows) == size else rows.to(self.home)
        if kind is None and self._size:  # A first guess, which `survey` corrects.
            first = self.take(self.point(0)).cpu()
            self._probabilities = not self._out_of_range(first.min(), first.max())
        else:
            self._probabilities = kind in ("probs", None)

    def __len__(self) -> int:
        return self._size

    @cached_property
    def positions(self) -> torch.Tensor:
        given = self._positions
        return torch.arange(len(self), device="cpu") if given is None else given

    def locate(self, positions: torch.Tensor) -> torch.Tensor:
        """The points at those of `positions` that this shard holds, on the CPU."""
        if not len(self):
            return positions[:0]
        points = torch.searchsorted(self.positions, positions).clamp_max_(len(self) - 1)
        return points[self.positions[points] == positions]

    def points_at(self, positions: torch.Tensor) -> torch.Tensor:
        return self.locate(positions).to(self.home)

    def probabilities_at(self, positions: torch.Tensor) -> torch.Tensor:
        """From whichever shards hold them."""
        rising, order = positions.sort()
        return self.shards.join(self.probabilities(self.points_at(rising)))[order.argsort()]

    def _rows_of(self, points: torch.Tensor) -> torch.Tensor:
        return points if self._rows is None else self._rows[points]

    def rounding(self, precise: bool) -> float:
        return ops.rounding(self.samples, self.classes, precise)

    def take(self, points: torch.Tensor) -> torch.Tensor:
        """A copy of the points' values on the device, in a type that the kernels read."""
        rows = self._rows_of(points)
        if self._in_place is not None:
            return self._in_place.index_select(0, rows.to(self.device))
        if isinstance(self._values, torch.Tensor):
            copy = self._values[rows.to(self._values.device)]
            return (copy if copy.dtype in DTYPES else copy.float()).to(self.device)
        dtype = np.float64 if self.precise else np.float32
        array = self._values[rows.cpu().numpy()].astype(dtype, order="C", copy=False)
        return torch.from_numpy(array).to(self.device)

    def probabilities(self, points: torch.Tensor) -> torch.Tensor:
        """[points, T, C] in float64."""
        return formulas.normalised(self.take(points).to(self.home).double(), self._probabilities)

    def log_probabilities(self, points: torch.Tensor) -> torch.Tensor:
        """The same as logarithms, which stay finite where a probability would underflow."""
        if self._probabilities:
            return self.probabilities(points).log()
        return self.take(points).to(self.home).double().log_softmax(-1)

    def pieces(self, points: torch.Tensor, configurations: int = 0) -> Iterator[ops.Points]:
        values = self.samples * self.classes
        size = _PIECE_PRODUCTS // (values * (configurations + _READING))
        size *= _DEVICE_SPEED_UP if self.home.type == "cuda" else 1
        if self._in_place is None or self.home != self.device:
            size = min(size, _PIECE_COPIED // values)
        for piece in points.split(max(16, size // 64 * 64 or size)):
            if self._in_place is None:
                order = torch.arange(len(piece), device=self.home)
                yield ops.Points(self.take(piece), order, self._probabilities)
            else:
                yield ops.Points(
                    self._in_place, self._rows_of(piece).contiguous(), self._probabilities
                )

    def everyone(self) -> torch.Tensor:
        return torch.arange(len(self), device=self.home)

    def point(self, index: int) -> torch.Tensor:
        return torch.arange(index, index + 1, device=self.home)

    def survey(self, score: str, precise: bool = False, progress: bool = False) -> torch.Tensor:
        """One score for every point. The same pass checks the values and settles their kind."""
        scores, drift, drifter = self._pass(score, precise, progress)
        logits = not all(self.shards.gather(self._probabilities))
        if scores is None or (logits and self._probabilities):
            self._probabilities = False
            scores, drift, drifter = self._pass(score, precise, progress)
        if drift > self._tolerance:
            raise AmbiguousKind(
                f"every prediction is between 0 and 1, but those of row "
                f"{int(self.positions[drifter])} miss a sum of 1 by {drift:.2g}. "
                'Pass kind="probs" to normalise them, or kind="logits"'
            )
        assert scores is not None
        return scores

    def _pass(
        self, score: str, precise: bool, progress: bool
    ) -> tuple[torch.Tensor | None, float, int]:
        """The scores, or None if probabilities turn out to be logits. Then the worst distance of
        a point's probabilities from a sum of 1, and that point."""
        parts, drift, drifter, done = [], 0.0, 0, 0
        with bar(progress, "scoring", len(self), "point") as advance:
            for piece in self.pieces(self.everyone()):
                table = dict(zip(ops.SCORES, ops.scores(piece, precise), strict=True))
                parts.append(table[score].clone())
                if self._probabilities and self.kind is None and len(self):
                    if self._out_of_range(table["lowest"].min(), table["highest"].max()):
                        self._probabilities = False
                        return None, 0.0, 0
                    if (worst := float(table["drift"].max())) > drift:
                        drift, drifter = worst, done + int(table["drift"].argmax())
                suspect = table["expected_entropy"]
                if self._probabilities:
                    suspect = suspect.masked_fill(table["lowest"] < -self._tolerance, math.nan)
                if not math.isfinite(suspect.sum()) and (
                    fault := self._fault(done + int((~suspect.isfinite()).nonzero()[0]))
                ):
                    raise ValueError(fault)
                done += len(piece.rows)
                advance(len(piece.rows))
        return torch.cat(parts) if len(parts) > 1 else parts[0], drift, drifter

    def means(self) -> torch.Tensor:
        """[points, C] mean probabilities on the CPU, with the checks of `survey`."""
        if self._probabilities:
            self.survey("entropy")
        parts, row = [], ops.SCORES.index("expected_entropy")
        for piece in self.pieces(self.everyone()):
            means, table = ops.means(piece, self.precise)
            if not table[row].sum().isfinite():
                self.survey("entropy")  # It names the fault.
            parts.append(means)
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def rescore(self, score: str, points: torch.Tensor) -> torch.Tensor:
        """One score for some points, in float64."""
        row = ops.SCORES.index(score)
        return torch.cat([ops.scores(piece, True)[row].clone() for piece in self.pieces(points)])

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
        return torch.cat([ops.gains(piece, mass, tolerance, precise) for piece in pieces])

    def _out_of_range(self, lowest: torch.Tensor, highest: torch.Tensor) -> bool:
        return float(lowest) < -self._tolerance or float(highest) > 1 + self._tolerance

    def _fault(self, point: int) -> str | None:
        """What is wrong with a point that the kernel could not score."""
        values = self.take(self.point(point))[0].cpu().double()
        faults = {"NaN": values.isnan().any(-1), "+inf": values.isposinf().any(-1)}
        if not self._probabilities:
            faults["-inf for every class"] = values.isneginf().all(-1)
        elif self.kind is not None:
            faults["a negative probability"] = (values < -self._tolerance).any(-1)
            faults["probabilities with no usable sum"] = torch.ones_like(faults["NaN"])
        for fault, samples in faults.items():
            if samples.any():
                row, sample = int(self.positions[point]), int(samples.nonzero()[0])
                return f"predictions contain {fault} in row {row} (sample {sample})"
        return None  # All zeros, which are logits if any other value is.
