"""Draws samples for chunks of points, at the fastest level that the model allows.

1. loop: one forward pass for each sample.
2. replay: a recorded pass is run for many samples, and what precedes dropout runs once.
3. fused: a replay in which chains of layers and dropout are single kernels.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from flashbald import ops
from flashbald.sampling.chunk import Chunk
from flashbald.sampling.costs import stack_cost
from flashbald.sampling.delay import delay
from flashbald.sampling.discovery import Findings, close, discover
from flashbald.sampling.fuse import fuse
from flashbald.sampling.graph import Graph, Untraceable
from flashbald.sampling.intercept import Looping, Runner
from flashbald.sampling.layout import channels_last
from flashbald.sampling.narrow import narrow
from flashbald.sampling.record import Recorder
from flashbald.sampling.replay import Replay, size
from flashbald.sampling.site import Layout, Masks, MaskSource, Site
from flashbald.sampling.stack import Stack

Tensor = torch.Tensor

# Bytes in the largest value of a pass. On a CPU, more than this falls out of the cache.
_CPU_BUDGET = 2**24
_DEVICE_BUDGET = 2**28
_MOST_POINTS = 1024
_FEWEST_POINTS = 4
# Multiply-adds in one call of a fused stack, so that Ctrl-C is heard.
_CPU_WORK = 3e10
_DEVICE_WORK = 3e12
# Fused stacks work on this many points at once.
_BLOCK = 32


class Sampler:
    """For one call: it holds views of the weights, and the model stays borrowed meanwhile.

    Args:
        example: some points to probe the model with.
        reference: a source of masks to use, in a plain loop, instead of the kernels.
        wanted: how many points there will be, if that is known.
        first: the sample that runs are likely to start with.

    Attributes:
        looping: why the model runs at level 1, if it does.
        obstacles: why each site of the last replay was not fused.
    """

    def __init__(
        self,
        runner: Runner,
        example: Chunk,
        samples: int,
        seed: int,
        shared: bool,
        reference: MaskSource | None,
        wanted: int | None,
        first: int = 0,
    ) -> None:
        self._runner = runner
        self.samples = samples
        self._shared = shared
        self._masks = partial(Masks, seed, shared, source=reference or ops.keep_mask)
        self._cast = False
        self._checked = runner.stock or bool(reference)
        masks = None if self._checked else partial(self._masks, range(first, first + 1))
        self.findings = self._discover(example, masks)
        self.looping = "this is the reference" if reference else None
        self.obstacles: dict[str, str] = {}
        example = self._place(example)
        self._form, self._width = example.form(), example.width()
        on_cpu = all(x.is_cpu for x in example.tensors())
        self._budget = _CPU_BUDGET if on_cpu else _DEVICE_BUDGET
        self._general = None if reference else self.findings.graph
        self._replays: dict[int, Replay] = {}
        self._points = self._choose_points(_MOST_POINTS if on_cpu else 16 * _MOST_POINTS, wanted)

    @property
    def sites(self) -> list[Site]:
        return self.findings.sites

    def chunk_size(self, batch: Chunk) -> int:
        scaled = max(1, self._points * self._width // max(batch.width(), self._width))
        return self._runner.settings.chunk_size or scaled

    def run(self, chunk: Chunk, samples: range) -> Tensor:
        """[points, samples, ...]"""
        chunk = self._place(chunk)
        # One point runs as two, since a model may squeeze away an axis of length 1.
        if len(chunk) == 1 or self.findings.by_point:
            return torch.cat(
                [self._run(chunk.take([i, i]), samples)[:1] for i in range(len(chunk))]
            )
        return self._run(chunk, samples)

    def _discover(self, example: Chunk, masks: Callable[[Tensor], Masks] | None) -> Findings:
        try:
            return discover(self._runner, self._place(example), self._shared, masks)
        except RuntimeError:
            # Inputs are cast only if the model refuses them, as it may want their precision.
            types = {x.dtype for x in example.tensors() if x.is_floating_point()}
            if (
                self._cast
                or self._runner.model.dtype is None
                or types <= {self._runner.model.dtype}
            ):
                raise
        self._cast = True
        return self._discover(example, masks)

    def _place(self, chunk: Chunk) -> Chunk:
        model = self._runner.model
        if not self._cast and all(x.device == model.device for x in chunk.tensors()):
            return chunk
        return chunk.map(
            lambda x: x.to(
                model.device, model.dtype if self._cast and x.is_floating_point() else None
            )
        )

    def _choose_points(self, most: int, wanted: int | None) -> int:
        most = min(most, max(wanted or most, 2))
        point_bytes, fewest = self.findings.point_bytes, _FEWEST_POINTS
        if self._general:  # Values inside fused stacks take no memory.
            graph = self._replay_for(most).graph
            point_bytes = max(1, *(size(node) // most for node in graph.inputs + graph.nodes))
            if stacks := [node for node in graph.nodes if isinstance(node.operator, Stack)]:
                work = sum(stack_cost(n.operator, most, self._shared, n.device) for n in stacks)
                allowed = _CPU_WORK if stacks[0].device.type == "cpu" else _DEVICE_WORK
                most, fewest = min(most, int(allowed / max(work * self.samples, 1))), _BLOCK
        points = max(fewest, min(most, self._budget // point_bytes))
        return points if points == wanted else points // _BLOCK * _BLOCK or points

    def _compile(self, graph: Graph, points: int) -> Replay:
        graph, self.obstacles = fuse(narrow(graph), points, self._shared)
        return Replay(channels_last(delay(graph)), self._budget)

    def _replay_for(self, points: int) -> Replay:
        assert self._general is not None
        layouts = self._runner.knowledge.layouts

        def placed(site: Site) -> Site:
            return replace(site, layout=layouts.get(site.name, Layout()))

        if points not in self._replays:
            self._replays = {points: self._compile(self._general.sized(points, placed), points)}
        return self._replays[points]

    def _run(self, chunk: Chunk, samples: range) -> Tensor:
        out = None
        if not self.looping:
            try:
                out = self._replay(chunk, samples)
                self._check(chunk, out, samples[-1])
            except Untraceable as obstacle:
                if self._general:  # A recording of each chunk may still do.
                    self._general = None
                    return self._run(chunk, samples)
                self.looping, out = str(obstacle), None
        if out is None:
            out = torch.stack([self._pass(chunk, sample) for sample in samples])
        return out.movedim(1 + self.findings.output_axis, 0)

    def _looping(self, chunk: Chunk, sample: int) -> Looping:
        return Looping(self._masks(range(sample, sample + 1), chunk.positions).apply)

    def _pass(self, chunk: Chunk, sample: int) -> Tensor:
        return self._runner.run(
            chunk.map(Tensor.clone), self._looping(chunk, sample)
        ).output.clone()

    def _replay(self, chunk: Chunk, samples: range) -> Tensor:
        """[samples, *shape of the model's output]"""
        if self._general and chunk.form() == self._form:
            replay = self._replay_for(len(chunk))
            last = replay.graph.output
            out = torch.empty(len(samples), *last.shape or (), dtype=last.dtype, device=last.device)
            replay.run(chunk.tensors(), self._masks(samples, chunk.positions), out)
            return out
        recorder = Recorder(self._looping(chunk, samples[0]))
        first = self._runner.run(chunk.map(Tensor.clone), recorder).output
        replay = self._compile(recorder.graph(first), len(chunk))
        out = first.new_empty(len(samples), *first.shape)
        out[0] = first
        if len(samples) > 1:
            replay.run([], self._masks(samples[1:], chunk.positions), out[1:])
        return out

    def _check(self, chunk: Chunk, out: Tensor, last: int) -> None:
        """A recording misses what bypasses torch, so the first one is held against a real pass."""
        # In a chunk's own recording, the first sample is no replay.
        if not (self._checked or (self._general and self.findings.confirm(out[0]))):
            real = self._pass(chunk.take([0, 1]), last)
            if not close(real, out[-1].narrow(self.findings.output_axis, 0, 2)):
                raise Untraceable("a replay differs from a real pass, so work bypasses torch")
        self._checked = True
