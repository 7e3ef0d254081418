"""Several models as one source of samples, in which every member counts equally."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from flashbald import seeds
from flashbald.sampling.borrow import Borrowed
from flashbald.sampling.chunk import Chunk
from flashbald.sampling.intercept import Runner
from flashbald.sampling.options import Settings
from flashbald.sampling.sampler import Sampler
from flashbald.sampling.site import MaskSource, Site


@contextmanager
def _borrowed(runner: Runner) -> Iterator[None]:
    """One member at a time, as members may have modules in common."""
    with runner.model.evaluating(runner.settings.added):
        runner.model.train_only(runner.knowledge.training)
        yield


class Ensemble:
    """It has the methods of a `Sampler`. Samples come member by member: ⌈samples / members⌉ from
    each, or one from each if none has dropout."""

    def __init__(
        self,
        models: list[nn.Module],
        settings: Settings,
        example: Chunk,
        samples: int,
        seed: int,
        shared: bool,
        reference: MaskSource | None,
        wanted: int | None,
    ) -> None:
        self._each = -(-samples // len(models))
        self._runners = [Runner(Borrowed(model), settings) for model in models]
        self.members: list[Sampler] = []
        for i, runner in enumerate(self._runners):
            own = seeds.key(seed, f"member/{i}")
            with _borrowed(runner):
                self.members.append(
                    Sampler(runner, example, self._each, own, shared, reference, wanted)
                )
        if not any(member.findings.varies for member in self.members):
            self._each = 1
        self.samples = self._each * len(models)

    @property
    def sites(self) -> list[Site]:
        return [site.of_member(i) for i, member in enumerate(self.members) for site in member.sites]

    def chunk_size(self, batch: Chunk) -> int:
        return min(member.chunk_size(batch) for member in self.members)

    def run(self, chunk: Chunk, samples: range) -> torch.Tensor:
        parts: list[torch.Tensor] = []
        for i, (runner, member) in enumerate(zip(self._runners, self.members, strict=True)):
            first = i * self._each
            own = range(max(samples.start - first, 0), min(samples.stop - first, self._each))
            if not own:
                continue
            with _borrowed(runner):
                part = member.run(chunk, own if member.findings.varies else range(1))
            if parts and part.shape[2:] != parts[0].shape[2:]:
                raise ValueError(
                    f"member {i} of the ensemble gives outputs of shape {list(part.shape[2:])}, "
                    f"but those before it give {list(parts[0].shape[2:])}"
                )
            part = part.to(parts[0].device) if parts else part
            parts.append(part.expand(-1, len(own), *part.shape[2:]))
        return torch.cat(parts, 1)
