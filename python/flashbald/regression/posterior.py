"""What remains unknown, given the picks, when the samples stand for a Gaussian process.

A point's outputs are F w plus noise of variance 1, with w standard normal in T dimensions. F is
its [D, T] samples, centred and divided by √T and by the noise's deviation. Given the picks, w has
covariance R Rᵀ, and the point's gain is ½ log det(I + G Gᵀ) with G = F R.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import torch

from flashbald import ops
from flashbald.arrays import blocks, joined
from flashbald.regression.outputs import Outputs

Tensor = torch.Tensor

# Gains within this share of the best count as tied.
TIE = 1e-11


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


class Posterior:
    """Points are numbered as in `rows`, the rows of the outputs that may be picked, or None if all
    may be."""

    def __init__(self, outputs: Outputs, rows: Tensor | None) -> None:
        self._outputs = outputs
        self._rows = None if rows is None else rows.to(outputs.home)
        self.home, self.samples, self._width = outputs.home, outputs.samples, outputs.width
        self._observed = False
        self._learned: list[Tensor] = []  # rows u that `lower` has yet to take from R Rᵀ as u uᵀ
        self._dtype = outputs.working
        self._rounding = torch.finfo(self._dtype).eps * (16 + self.samples / 4)

    def __len__(self) -> int:
        return self._outputs.points if self._rows is None else len(self._rows)

    def point_size(self) -> int:
        return self._width * self.samples

    @cached_property
    def _root(self) -> Tensor:
        return torch.eye(self.samples, dtype=torch.float64, device=self.home)

    @cached_property
    def _scales(self) -> Tensor:
        """[points, D, 1]: from centred samples to F."""
        noise = [self._outputs.mean_noise(self._rows_of(part)) for part in self._blocks(len(self))]
        return joined(noise).rsqrt().div_(math.sqrt(self.samples)).reshape(len(self), -1, 1)

    def _rows_of(self, points: Tensor | slice) -> Tensor | slice:
        return points if self._rows is None else self._rows[points]

    def _whitened(self, points: Tensor | slice, dtype: torch.dtype) -> Tensor:
        """F for each point."""
        centred = ops.centred(self._outputs.read(self._rows_of(points)), dtype)
        if (level := self._outputs.level) is None:
            return centred.mul_(self._scales[points].to(dtype))
        return centred.mul_(level**-0.5 / math.sqrt(self.samples))

    def features(self, points: Tensor | None) -> Tensor:
        """G for each point, in float64."""
        some = slice(0, len(self)) if points is None else points
        whitened = self._whitened(some, torch.float64)
        self._outputs.check(whitened, self._rows_of(some))
        return whitened @ self._root if self._observed else whitened

    def gains(self, points: Tensor) -> Tensor:
        return joined([gains(self.features(points[part])) for part in self._blocks(len(points))])

    def bounds(self, points: Tensor) -> Tensor:
        """At least each point's gain, from products in the outputs' own precision."""
        root = self._root.to(self._dtype)
        out, sizes = self._root.new_empty(2, len(points)).unbind()
        for part in self._blocks(len(points)):
            whitened = self._whitened(points[part], self._dtype)
            sizes[part] = torch.linalg.vector_norm(whitened, dim=(1, 2))
            out[part] = gains(whitened @ root if self._observed else whitened)
        # Rounding moves each singular value s of G by at most `error`, and a term's slope is
        # s / (1 + s²).
        error = sizes * self._rounding
        out += min(self._width, self.samples) * error * sizes.mul_(2).clamp_max_(0.5) + 1e-35
        if len(odd := (~out.isfinite()).nonzero()[:, 0]):  # an overflow, or a value to refuse
            out[odd] = self.gains(points[odd])
        return out

    def lower(self, bounds: Tensor) -> None:
        """Takes from every bound most of what was observed since the last call, in one pass over
        the outputs. With several outputs it leaves them as they are."""
        if self._width > 1:
            return
        learned, self._learned = torch.cat(self._learned), []
        learned -= learned.mean(1, keepdim=True)  # The outputs themselves are not centred.
        values, directions = self._outputs.values.flatten(1), learned.to(self._dtype)
        errors = (learned.norm(dim=1, keepdim=True) * self._rounding).to(self._dtype)
        drops = directions.new_empty(len(values))
        for part in self._wide_blocks():
            some = values[part].to(directions)
            along = (
                torch.mv(some, directions[0])[None] if len(learned) == 1 else directions @ some.T
            )
            along.abs_().addcmul_(errors, self._lengths[part], value=-1).clamp_min_(0)
            torch.sum(along.square_(), 0, out=drops[part])
        drops = drops if self._rows is None else drops[self._rows]
        for part in blocks(drops):
            # The share of 1 + variance that is gone, a little understated. Overflows count as none.
            share = bounds[part].to(drops, copy=True).mul_(-2).exp_()
            share *= drops[part].mul_(self._weights[part])
            bounds[part].add_(share.neg_().log1p_().nan_to_num_(0, 0, 0), alpha=0.5)

    @cached_property
    def _lengths(self) -> Tensor:
        values = self._outputs.values.flatten(1)
        parts = (values[part].to(self.home, self._dtype) for part in self._wide_blocks())
        return torch.cat([part.norm(dim=1) for part in parts])

    @cached_property
    def _weights(self) -> Tensor:
        return (self._scales.flatten().square() * (1 - 20 * self._rounding)).to(self._dtype)

    def _wide_blocks(self) -> list[slice]:
        values = self._outputs.values
        return list(blocks(values, scale=16 if values.is_cpu else 4))

    def pick(
        self, leaders: Tensor | None, most: int, floor: float, last: bool = False
    ) -> list[tuple[int, float]]:
        """Greedy picks among some points, and their gains, for as long as those are above `floor`.
        With `last`, the posterior has no further use."""
        held = self.features(leaders)
        if self._width > 1:
            picks = list(islice(self._pick_blocks(held, floor), most))
        elif last:
            picks = ops.pivots(held, 0, most, TIE, floor)[0]
        else:
            rows = torch.cat([held[:, 0], self._root])
            picks, learned = ops.pivots(rows, self.samples, most, TIE, floor)
            self._root, self._observed = rows[len(held) :].clone(), self._observed or bool(picks)
            self._learned.append(learned[: len(picks)])
        if leaders is None:
            return picks
        points = leaders[[row for row, _ in picks]].tolist()
        return [(point, gain) for point, (_, gain) in zip(points, picks, strict=True)]

    def _pick_blocks(self, held: Tensor, floor: float) -> Iterator[tuple[int, float]]:
        picked: list[int] = []
        while True:
            found = gains(held)
            found[picked] = -math.inf
            if not floor < found.max() * (1 - TIE) < math.inf:
                return
            picked.append(best := first_best(found))
            self._observe(held[best].clone(), held.flatten(0, 1))
            yield best, float(found[best])

    def _observe(self, own: Tensor, *followers: Tensor) -> None:
        """Conditions on the rows of one point's G, a rank at a time. All follow in place."""
        if len(own) > self.samples:
            own = torch.linalg.qr(own, "r").R  # fewer rows that tell as much
        self._observed = True
        for i in range(len(own)):
            g = own[i].clone()
            length = (1 + g @ g).sqrt()
            for matrix in self._root, own, *followers:
                matrix.addr_(matrix @ g, g / (length * (length + 1)), alpha=-1)

    def start_from(self, other: "Posterior") -> None:
        """Conditions on all of another's points, before any pick."""
        for point in torch.arange(len(other), device=self.home).split(1):
            other._observe(other.features(point)[0])
        self._root, self._observed = other._root, True

    def _blocks(self, count: int) -> list[slice]:
        return list(blocks(self._outputs.values, count, 2 if self.home.type == "cpu" else 1))
