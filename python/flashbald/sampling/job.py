"""Takes a whole pool through a model."""

from collections.abc import Iterator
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
from flashbald.sampling.intercept import Runner
from flashbald.sampling.options import Options, Settings
from flashbald.sampling.pool import Pool
from flashbald.sampling.sampler import Sampler
from flashbald.sampling.signature import Signature
from flashbald.sampling.site import MaskSource, Site

Tensor = torch.Tensor


class Sampled(NamedTuple):
    outputs: Tensor  # [points, samples, ...]
    positions: Tensor  # of those points in the pool
    sites: list[Site]
    device: torch.device  # of the model's outputs


@dataclass
class Job:
    """A model with its samples fixed."""

    model: nn.Module
    samples: int
    shared: bool
    seed: int
    settings: Settings
    reference: MaskSource | None = None

    def pool(self, source: Any, exclude: Any = None, least: int = 0, start: int = 0) -> Pool:
        return Pool(source, Signature(self.model), exclude, least, start)

    @contextmanager
    def opened(self, pool: Pool) -> Iterator[tuple[Sampler, Iterator[Chunk]]]:
        batches = (selection for selection in pool if len(selection[1]))
        batch, rows = first = next(batches)
        model = Borrowed(self.model)
        with model.evaluating(self.settings.added):
            runner, example = Runner(model, self.settings), batch.take(rows[:2])
            sampler = Sampler(runner, example, self.samples, self.seed, self.shared, self.reference)
            yield sampler, regroup(chain([first], batches), sampler.chunk_size)

    def run(self, pool: Pool, progress: bool = False, classify: bool = False) -> Sampled:
        """`classify` asks for one vector of classes from each point, and keeps them on the CPU if
        the device has no room."""
        # Small tensors kept from each chunk would fragment the heap, which would then grow with N.
        out, done, positions = None, 0, torch.empty(0, dtype=torch.int64, device="cpu")
        with (
            self.opened(pool) as (sampler, chunks),
            bar(progress, "sampling", pool.wanted, "point") as advance,
        ):
            for chunk in chunks:
                part = sampler.run(chunk)
                if classify and part.ndim != 3:
                    raise ValueError(
                        "acquire needs the model to give [points, classes], "
                        f"but each point's output has shape {list(part.shape[2:])}"
                    )
                if out is None:
                    out = part.new_empty(0, *part.shape[1:])
                if part.shape[1:] != out.shape[1:]:
                    raise ValueError(
                        f"the model's output for a point changes shape, from {list(out.shape[2:])} "
                        f"to {list(part.shape[2:])}; pad every batch to one length"
                    )
                if done + len(part) > len(out):  # A stream's length is not known, so it recurs.
                    rows = pool.wanted or max(done + len(part), len(out) * 5 // 4)
                    if classify and not devices.has_room(out.device, rows * part[0].nbytes):
                        out = out.cpu()
                    out.resize_(rows, *out.shape[1:])
                    positions.resize_(rows)
                out[done : done + len(part)] = part
                positions[done : done + len(part)] = chunk.positions
                done += len(part)
                advance(len(part))
        assert out is not None
        return Sampled(out[:done], positions[:done], sampler.findings.sites, part.device)


def job(model: nn.Module, samples: int, masks: str, seed: int | None, options: Options) -> Job:
    samples, shared = checks.count("samples", samples), checks.shares_masks(masks)
    return Job(unwrap(model), samples, shared, seeds.resolve(seed), Settings(options))
