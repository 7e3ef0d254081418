"""Takes a whole pool through a model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import nn

from flashbald import checks, devices, seeds
from flashbald.progress import bar
from flashbald.sampling.borrow import Borrowed, unwrap
from flashbald.sampling.chunk import Chunk, regroup
from flashbald.sampling.ensemble import Ensemble
from flashbald.sampling.intercept import Runner
from flashbald.sampling.options import Options, Settings
from flashbald.sampling.pool import Pool
from flashbald.sampling.sampler import Sampler
from flashbald.sampling.site import MaskSource, Site

Tensor = torch.Tensor
type Models = nn.Module | Sequence[nn.Module]


class Sampled(NamedTuple):
    outputs: Tensor  # [points, samples, ...]
    positions: Tensor  # of those points in the pool
    sites: list[Site]
    device: torch.device  # of the model's outputs


@dataclass
class Job:
    """A model, or an ensemble of them, with its samples fixed."""

    models: list[nn.Module]
    samples: int
    shared: bool
    seed: int
    settings: Settings
    reference: MaskSource | None = None
    only: int | None = None  # the one sample to draw

    def pool(
        self, source: Any, exclude: Any = None, least: int = 0, start: int = 0, given: Any = None
    ) -> Pool:
        return Pool(source, self.models[0], exclude, least, start, given)

    @contextmanager
    def opened(self, pool: Pool) -> Iterator[tuple[Sampler | Ensemble, Iterator[Chunk]]]:
        batches = (selection for selection in pool if len(selection[1]))
        batch, rows = first = next(batches)
        example = batch.take(rows[:2])
        plan = example, self.samples, self.seed, self.shared, self.reference, pool.wanted
        if len(self.models) > 1:
            with torch.no_grad():
                ensemble = Ensemble(self.models, self.settings, *plan)
                yield ensemble, regroup(chain([first], batches), ensemble.chunk_size)
            return
        model = Borrowed(self.models[0])
        with model.evaluating(self.settings.added):
            sampler = Sampler(Runner(model, self.settings), *plan, self.only or 0)
            if sampler.findings.lack:
                raise sampler.findings.lack
            yield sampler, regroup(chain([first], batches), sampler.chunk_size)

    def run(
        self,
        pool: Pool,
        progress: bool = False,
        digest: Callable[[Tensor, Tensor], Tensor] = lambda part, _: part,
        spill: bool = False,
    ) -> Sampled:
        """`digest(samples, positions)` gives what to keep of each chunk. With `spill`, that is kept
        on the CPU if the device has no room."""
        # Small tensors kept from each chunk would fragment the heap, which would then grow with N.
        out, done, positions = None, 0, torch.empty(0, dtype=torch.int64, device="cpu")
        with (
            self.opened(pool) as (sampler, chunks),
            bar(progress, "sampling", pool.wanted, "point") as advance,
        ):
            samples = range(sampler.samples)
            if self.only is not None:
                if self.only >= len(samples):
                    raise IndexError(f"there is no draw {self.only} among {len(samples)} samples")
                samples = samples[self.only : self.only + 1]
            for chunk in chunks:
                part = digest(sampler.run(chunk, samples), chunk.positions)
                if len(chunk) == pool.wanted:
                    out, positions, done = part.contiguous(), chunk.positions, len(chunk)
                    continue
                if out is None:
                    out = part.new_empty(0, *part.shape[1:])
                if part.shape[1:] != out.shape[1:]:
                    raise ValueError(
                        f"the model's output for a point changes shape, from {list(out.shape[2:])} "
                        f"to {list(part.shape[2:])}; pad every batch to one length"
                    )
                if done + len(part) > len(out):  # A stream's length is not known, so it recurs.
                    rows = pool.wanted or max(done + len(part), len(out) * 5 // 4)
                    if spill and not devices.has_room(out.device, rows * part[0].nbytes):
                        out = out.cpu()
                    out.resize_(rows, *out.shape[1:])
                    positions.resize_(rows)
                out[done : done + len(part)] = part
                positions[done : done + len(part)] = chunk.positions
                done += len(part)
                advance(len(part))
        assert out is not None
        return Sampled(out[:done], positions[:done], sampler.sites, part.device)


def job(model: Models, samples: int, masks: str, seed: int | None, options: Options) -> Job:
    samples, shared = checks.count("samples", samples), checks.shares_masks(masks)
    several = isinstance(model, (list, tuple)) or type(model) is nn.ModuleList
    models = [unwrap(one) for one in model] if several else [unwrap(model)]  # type: ignore[union-attr, arg-type]
    if not models:
        raise ValueError("the ensemble has no models")
    return Job(models, samples, shared, seeds.resolve(seed), Settings(options))
