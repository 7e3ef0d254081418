"""What remains unknown, given the picks, when the samples stand for a Gaussian process.

A point's outputs are F w plus noise of variance 1, with w standard normal in T dimensions. F is
its [D, T] samples, centred and divided by √T and by the noise's deviation. Given the picks, w has
covariance R Rᵀ, and the point's gain is ½ log det(I + G Gᵀ) with G = F R.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import torch

from flashbald import ops
from flashbald.arrays import blocks
from flashbald.either import joined
from flashbald.regression.outputs import Outputs

Tensor = torch.Tensor

# Gains within this share of the best count as tied.
TIE = 1e-11
# The most points times outputs squared for which the kernel keeps covariances: about 1 GB.
_COVARIANCES = 2**28


def gains(features: Tensor) -> Tensor:
    """From each point's G, in float64."""
    _, outputs, samples = features.shape
    if outputs == 1:
        norms: Tensor = torch.linalg.vector_norm(features, dim=(1, 2))
        return norms.double().square_().log1p_().div_(2)
    wide = features.double()
    gram = wide @ wide.mT if outputs <= samples else wide.mT @ wide
    # With L Lᵀ = I + gram, this is L's squared diagonal less 1, which keeps tiny gains accurate.
    lower, failed = torch.linalg.cholesky_ex(gram + torch.eye(gram.shape[1], device=gram.device))
    pivots = gram.diagonal(0, 1, 2) - lower.tril_(-1).square_().sum(2)
    result: Tensor = pivots.clamp_min_(0).log1p_().sum(1) / 2
    if failed.any():  # The noise is lost in the rounding of the product.
        hard = (failed > 0) & wide.isfinite().all(2).all(1)
        result[hard] = torch.linalg.svdvals(wide[hard]).square_().log1p_().sum(1) / 2
    return result


def first_best(values: Tensor) -> int:
    return int((values >= values.max() * (1 - TIE)).nonzero()[0])


def _fewer(rows: Tensor) -> Tensor:
    """At most T rows, whose labels tell as much."""
    return torch.linalg.qr(rows, "r").R.contiguous() if len(rows) > rows.shape[1] else rows


def _observe(own: Tensor, *followers: Tensor) -> None:
    """Conditions on some rows of G, a rank at a time. All follow in place."""
    for i in range(len(own)):
        g = own[i].clone()
        length = (1 + g @ g).sqrt()
        for matrix in own, *followers:
            matrix.addr_(matrix @ g, g / (length * (length + 1)), alpha=-1)


class Posterior:
    """Points are numbered as in `rows`, the rows of the outputs that may be picked, or None if all
    may be."""

    def __init__(self, outputs: Outputs, rows: Tensor | None) -> None:
        self._outputs = outputs
        self._rows = None if rows is None else rows.to(outputs.home)
        self.home, self.samples, self._width = outputs.home, outputs.samples, outputs.width
        self._observed = False
        self._known = torch.empty(0, self.samples, dtype=torch.float64, device=self.home)

    def __len__(self) -> int:
        return self._outputs.points if self._rows is None else len(self._rows)

    def point_size(self) -> int:
        return self._width * self.samples

    @cached_property
    def _root(self) -> Tensor:
        root = torch.eye(self.samples, dtype=torch.float64, device=self.home)
        _observe(self._known.clone(), root)
        return root

    @cached_property
    def _scales(self) -> Tensor:
        """[points, D, 1], or one number for all: from centred samples to F."""
        if (level := self._outputs.level) is not None:
            return self._known.new_full((), level**-0.5 / math.sqrt(self.samples))
        noise = [self._outputs.mean_noise(self._rows_of(part)) for part in self._blocks(len(self))]
        return (
            joined(noise)
            .rsqrt()
            .div_(math.sqrt(self.samples))
            .reshape(len(self), -1, 1)
            .contiguous()
        )

    def _rows_of(self, points: Tensor | slice) -> Tensor | slice:
        return points if self._rows is None else self._rows[points]

    def _whitened(self, points: Tensor | slice, dtype: torch.dtype) -> Tensor:
        """F for each point."""
        centred = ops.centred(self._outputs.read(self._rows_of(points)), dtype)
        scales = self._scales
        return centred.mul_(scales[points].to(dtype) if scales.ndim else scales)

    def features(self, points: Tensor | slice) -> Tensor:
        """G for each point, in float64."""
        whitened = self._whitened(points, torch.float64)
        self._outputs.check(whitened, self._rows_of(points))
        return whitened @ self._root if self._observed else whitened

    def gains(self, points: Tensor) -> Tensor:
        return joined([gains(self.features(points[part])) for part in self._blocks(len(points))])

    def bounds(self, points: Tensor) -> Tensor:
        """At least each point's gain, from products in the outputs' own precision."""
        root = self._root.to(dtype := self._outputs.working)
        out, sizes = self._root.new_empty(2, len(points)).unbind()
        for part in self._blocks(len(points)):
            whitened = self._whitened(points[part], dtype)
            sizes[part] = torch.linalg.vector_norm(whitened, dim=(1, 2))
            out[part] = gains(whitened @ root if self._observed else whitened)
        # Rounding moves each singular value s of G by at most `error`, and a term's slope is
        # s / (1 + s²).
        error = sizes * (torch.finfo(dtype).eps * (16 + self.samples / 4))
        out += min(self._width, self.samples) * error * sizes.mul_(2).clamp_max_(0.5) + 1e-35
        if len(odd := (~out.isfinite()).nonzero()[:, 0]):  # an overflow, or a value to refuse
            out[odd] = self.gains(points[odd])
        return out

    def fits_the_kernel(self) -> bool:
        # It squares the samples before it scales them.
        least, most = (float(x) for x in self._scales.aminmax())
        if not 1e-50 < least <= most < 1e50:
            return False
        if self._width == 1:
            return True
        narrow = self._width <= self.samples and len(self) * self._width**2 <= _COVARIANCES
        return narrow and self.home.type == "cpu"

    def pivots(self, count: int, progress: Callable[[int], object]) -> tuple[Tensor, Tensor]:
        """All the picks, from one kernel. It leaves R as it is."""
        points = self._outputs.read(self._rows_of(slice(0, len(self))))
        return ops.pivots(points, self._scales, self._known, count, TIE, progress)

    def pick(self, leaders: Tensor, floor: float) -> Iterator[tuple[int, float]]:
        """Greedy picks among some points, and their gains, while those are above `floor`."""
        held, picked = self.features(leaders), list[int]()
        while True:
            found = gains(held)
            found[picked] = -math.inf
            if not floor < found.max() * (1 - TIE) < math.inf:
                return
            picked.append(best := first_best(found))
            _observe(_fewer(held[best]).clone(), self._root, held.flatten(0, 1))
            self._observed = True
            yield int(leaders[best]), float(found[best])

    def start_from(self, other: "Posterior") -> None:
        """Conditions on all of another's points, before anything else is asked."""
        for part in other._blocks(len(other)):
            self._known = _fewer(torch.cat([self._known, other.features(part).flatten(0, 1)]))
        self._observed = True

    def _blocks(self, count: int) -> list[slice]:
        return list(blocks(self._outputs.values, count, 2 if self.home.type == "cpu" else 1))
