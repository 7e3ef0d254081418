"""What remains unknown, given the picks, when the samples stand for a Gaussian process.

A point's outputs are F w plus noise of variance 1, with w standard normal in T dimensions. F is
its [D, T] samples, centred and divided by √T and by the noise's deviation. Given the picks, w has
covariance R Rᵀ, and the point's gain is ½ log det(I + G Gᵀ) with G = F R.
"""

import math
from functools import cached_property

import torch

from flashbald.arrays import blocks
from flashbald.regression.outputs import Outputs

Tensor = torch.Tensor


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


class Posterior:
    """Points are numbered as in `rows`, the rows of the outputs that may be picked."""

    def __init__(self, outputs: Outputs, rows: Tensor) -> None:
        self._outputs = outputs
        self._rows = rows.to(outputs.home)
        self.samples = samples = outputs.values.shape[1]
        # R, with the centring and the 1 / √T in it.
        identity = torch.eye(samples, dtype=torch.float64, device=outputs.home)
        self._root = (identity - 1 / samples) / math.sqrt(samples)
        self._scale = torch.cat(
            [outputs.mean_noise(self._rows[part]).rsqrt() for part in self._blocks(len(rows))]
        ).reshape(len(rows), -1, 1)
        self._width = self._scale.shape[1]
        self._learned: list[Tensor] = []  # each u that `lower` has yet to take from R Rᵀ as u uᵀ
        self._dtype = outputs.working
        self._rounding = torch.finfo(self._dtype).eps * (16 + samples / 4)

    def __len__(self) -> int:
        return len(self._rows)

    def point_size(self) -> int:
        return self._width * self.samples

    def features(self, points: Tensor) -> Tensor:
        """G for each point, in float64."""
        values = self._outputs.means(self._rows[points])
        return self._shifted(values, self._scale[points]) @ self._root

    def gains(self, points: Tensor) -> Tensor:
        return torch.cat([gains(self.features(points[part])) for part in self._blocks(len(points))])

    def bounds(self, points: Tensor) -> Tensor:
        """At least each point's gain, from products in the outputs' own precision."""
        values, dtype = self._outputs.values, self._dtype
        rows, scale, root = self._rows[points], self._scale[points].to(dtype), self._root.to(dtype)
        out, sizes = self._root.new_empty(2, len(points)).unbind()
        for part in self._blocks(len(points)):
            some = values.index_select(0, rows[part].to(values.device)).to(root)
            shifted = self._shifted(some, scale[part])
            sizes[part] = torch.linalg.vector_norm(shifted, dim=(1, 2))
            out[part] = gains(shifted @ root)
        # Rounding moves each singular value s of G by at most `error`, and a term's slope is
        # s / (1 + s²).
        sizes /= math.sqrt(self.samples)
        error = sizes * self._rounding
        out += min(self._width, self.samples) * error * sizes.mul_(2).clamp_max_(0.5) + 1e-35
        if len(odd := (~out.isfinite()).nonzero()[:, 0]):  # an overflow, or a value to refuse
            out[odd] = self.gains(points[odd])
        return out

    def lower(self, bounds: Tensor) -> None:
        """Takes from every bound most of what was observed since the last call, in one pass over
        the outputs. With several outputs it leaves them as they are."""
        learned, self._learned = torch.stack(self._learned), []
        if self._width > 1:
            return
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
        drops = drops if len(drops) == len(self) else drops[self._rows]
        for part in blocks(drops):
            # The share of 1 + variance that is gone, a little understated. Overflows count as none.
            share = bounds[part].to(drops, copy=True).mul_(-2).exp_()
            share *= drops[part].mul_(self._weights[part])
            bounds[part].add_(share.neg_().log1p_().nan_to_num_(0, 0, 0), alpha=0.5)

    @cached_property
    def _lengths(self) -> Tensor:
        values = self._outputs.values.flatten(1)
        parts = (values[part].to(self._root.device, self._dtype) for part in self._wide_blocks())
        return torch.cat([part.norm(dim=1) for part in parts])

    @cached_property
    def _weights(self) -> Tensor:
        return (self._scale.flatten().square() * (1 - 20 * self._rounding)).to(self._dtype)

    def _wide_blocks(self) -> list[slice]:
        values = self._outputs.values
        return list(blocks(values, scale=16 if values.is_cpu else 1))

    def observe(self, point: int, held: Tensor) -> None:
        """Conditions on a point's outputs, one rank at a time. `held` features follow in place."""
        own, flat = self.features(torch.tensor([point], device=held.device))[0], held.flatten(0, 1)
        if len(own) > self.samples:
            own = torch.linalg.qr(own, "r").R  # fewer rows that tell as much
        for i in range(len(own)):
            g = own[i].clone()
            length = (1 + g @ g).sqrt()
            self._learned.append(self._root @ g / length)
            step = g / (length * (length + 1))
            for matrix in self._root, flat, own:
                matrix.addr_(matrix @ g, step, alpha=-1)

    def start_from(self, other: "Posterior") -> None:
        """Conditions on all of another's points, before any pick."""
        for point in range(len(other)):
            other.observe(point, self._root.new_empty(0, self._width, self.samples))
        self._root = other._root

    def _shifted(self, values: Tensor, scale: Tensor) -> Tensor:
        """[points, D, T], in place. Without its first sample, a point is near zero."""
        values = values.reshape(len(values), self.samples, self._width).mT
        return values.sub_(values[..., :1].clone()).mul_(scale).contiguous()

    def _blocks(self, count: int) -> list[slice]:
        return list(blocks(self._outputs.values, count))
