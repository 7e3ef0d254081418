"""Sampled outputs and their noise, checked and lined up."""

import math
from typing import Any

import torch

from flashbald import ops
from flashbald.arrays import floats, refuse
from flashbald.ops.tensors import DTYPES

Tensor = torch.Tensor
PREDICTED = "predicted"


def is_predicted(noise: Any) -> bool:
    if isinstance(noise, str) and noise != PREDICTED:
        raise ValueError(f'noise must be a variance or "{PREDICTED}", not {noise!r}')
    return isinstance(noise, str)


def variances(noise: Any, positive: bool) -> Tensor:
    given = floats("noise", noise)
    refuse(~given.isfinite(), "noise is NaN or infinite")
    refuse(given < 0, "noise is a variance, but is negative")
    if positive:
        refuse(given == 0, "noise must be above 0 here, but is 0")
    return given


def aligned(noise: Tensor, shape: tuple[int, ...]) -> Tensor:
    """As [N, T or 1, ...], for outputs of this shape. Its axes tell what it varies with."""
    points, _, *rest = shape
    if noise.shape == shape:
        return noise
    if noise.numel() == 1 or noise.shape in ((points,), (points, 1)):
        return noise.reshape(-1, 1, *[1] * len(rest)).expand(points, 1, *rest)
    if noise.shape in ((points, *rest), (1, *rest)):
        return noise[:, None].expand(points, 1, *rest)
    forms = [f"{[points]} (by point)", f"{list(shape)} (by sample)"]
    forms += [f"{[1, *rest]} (by output)", f"{[points, *rest]} (by both)"] if rest else []
    raise ValueError(
        f"noise has shape {list(noise.shape)}, but for these outputs it must be a number or "
        + " or ".join(forms)
    )


def _multiplies_in_full(device: torch.device) -> bool:
    """Whether float32 matrix products keep their precision."""
    backend: Any = torch.backends.mkldnn if device.type == "cpu" else torch.backends.cuda
    full = backend.matmul.fp32_precision in ("none", "ieee")
    return full and not torch.is_autocast_enabled(device.type)


class Outputs:
    """`values` are [N, T, ...]. Blocks of them are worked on at `home`.

    Args:
        positive: whether the noise must be above 0.
        positions: where the rows are in the pool, for messages.
    """

    def __init__(
        self, outputs: Any, noise: Any, positive: bool, positions: Tensor | None = None
    ) -> None:
        values = floats("outputs", outputs)
        self._predicted = is_predicted(noise)
        if self._predicted:
            if values.ndim < 3 or values.shape[-1] != 2:
                raise ValueError(
                    f'with noise="{PREDICTED}", outputs are [points, samples, ..., 2]: a mean and '
                    f"a log-variance. These have shape {list(values.shape)}"
                )
            values, noise = values.unbind(-1)
        if values.ndim < 2 or values.numel() == 0:
            raise ValueError(
                f"outputs must be [points, samples, ...] and not empty, not {list(values.shape)}"
            )
        self.values, self.positions = values, positions
        self.home = ops.home(values.device)
        self.dtype = torch.promote_types(values.dtype, torch.float32)
        self.points, self.samples, *rest = values.shape
        self.width = math.prod(rest)
        self._flat = self.width == max(rest, default=1)  # so that [N, T, D] is a view
        # The variance of all noise, if it is one number.
        self.level: float | None = None
        if isinstance(noise, float) and 0 < noise < math.inf:
            self.level = float(noise)
        elif not self._predicted:
            noise = variances(noise, positive)
            if noise.numel() == 1:
                self.level = float(noise)
            else:
                noise = aligned(noise.to(self.home), values.shape)
        self._noise: Tensor = noise  # unless there is a level

    @property
    def working(self) -> torch.dtype:
        """The type for matrix products."""
        return self.dtype if _multiplies_in_full(self.home) else torch.float64

    def read(self, rows: slice | Tensor) -> ops.Points:
        """As [rows, T, D] for the kernels, in place where they can read it."""
        values, index = self.values, None
        if isinstance(rows, slice):
            values = values if rows == slice(0, self.points) else values[rows]
        elif values.device == self.home and values.dtype in DTYPES and self._flat:
            index = rows.contiguous()
        else:
            values = values.index_select(0, rows.to(values.device))
        if values.device != self.home or values.dtype not in DTYPES:
            values = values.to(self.home, self.dtype)
        values = values if values.ndim == 3 else values.reshape(-1, self.samples, self.width)
        return ops.Points(values, index)

    def check(self, result: Tensor, rows: slice | Tensor) -> bool:
        """Whether a result from some rows is finite. Raises if their outputs are to blame."""
        if not (finite := math.isfinite(result.sum())):
            self.means(rows)
        return finite

    def means(self, rows: slice | Tensor) -> Tensor:
        """A copy of some rows."""
        some = self.values[rows].to(self.home, torch.float64, copy=True)
        if not some.sum().isfinite():
            self._refuse(~some.isfinite(), "outputs contain NaN or infinity", rows)
        return some

    def noise(self, rows: slice | Tensor) -> Tensor:
        """Variances, [rows, T or 1, ...]."""
        noise = self._noise
        if self.level is not None:
            level = torch.full((), self.level, dtype=torch.float64, device=self.home)
            noise = aligned(level, self.values.shape)
        some = noise[rows].to(self.home, torch.float64)
        if self._predicted:
            some = some.exp()
            faults = ~some.isfinite() | (some == 0)
            self._refuse(faults, "the predicted log-variance is NaN or out of range", rows)
        return some

    def mean_noise(self, rows: slice | Tensor) -> Tensor:
        some = self.noise(rows)
        return some.mean(1) if some.shape[1] > 1 else some[:, 0]

    def _refuse(self, faults: Tensor, message: str, rows: slice | Tensor) -> None:
        if faults.any():
            every = torch.arange(len(self.values)) if self.positions is None else self.positions
            refuse(faults, message, every.to(self.home)[rows])


def matching(targets: Any, shape: tuple[int, ...]) -> Tensor:
    """Targets in the shape of the predictions. Nothing broadcasts, which would hide a mismatch."""
    targets = floats("targets", targets)
    if [n for n in targets.shape if n != 1] != [n for n in shape if n != 1]:
        raise ValueError(f"targets must have shape {list(shape)}, not {list(targets.shape)}")
    result: Tensor = targets.reshape(shape)
    refuse(~result.isfinite(), "targets contain NaN or infinity")
    return result
