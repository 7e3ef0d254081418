"""Finds a model's dropout by running it on two or three points.

A training pass shows which calls are on, and at what rate. Sampling then runs in evaluation mode
with those calls forced on, so that normalisation, layer-drop and auxiliary heads stay off.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from flashbald.ops.nests import leaves
from flashbald.sampling import turns
from flashbald.sampling.chunk import Chunk
from flashbald.sampling.graph import Graph, Untraceable, generalise
from flashbald.sampling.intercept import Handler, Looping, Pass, Runner, site_name
from flashbald.sampling.record import Recorder
from flashbald.sampling.site import Layout, Masks, Site, find_layout
from flashbald.sampling.traits import has_ragged_output, traits

Tensor = torch.Tensor


@dataclass
class Findings:
    sites: list[Site]
    lack: ValueError | None  # what to tell the user, if all samples would be equal
    graph: Graph | None  # a recording that serves any number of points of the probed form
    output_axis: int
    point_bytes: int  # of the largest value in a pass
    by_point: bool  # whether rows cannot be traced back to points, so each must run alone
    witness: Tensor | None  # what a real pass with dropout may have given for the second point

    def confirm(self, output: Tensor) -> bool:
        """Whether the witness agrees with an output for the first points."""
        return self.witness is not None and close(self.witness, output.select(self.output_axis, 1))

    @property
    def varies(self) -> bool:
        return self.lack is None


def close(a: Tensor, b: Tensor, tolerance: float = 1e-3) -> bool:
    """Whether two results agree, relative to their largest value."""
    if a.shape != b.shape or a.numel() == 0:
        return a.shape == b.shape
    if a.equal(b):
        return True
    if not a.is_cpu:  # Torch's convolutions there may round to TensorFloat-32.
        tolerance = max(tolerance, 0.02)
    if a.is_floating_point():
        tolerance = max(tolerance, 8 * torch.finfo(a.dtype).eps)
    a, b = (x.float().nan_to_num(0, 0, 0) for x in (a, b))
    return bool((a - b).abs().max() <= tolerance * a.abs().max())


class _Probe(Handler):
    """One pass, and what happened in it. By default its dropout does nothing."""

    def __init__(self, runner: Runner, chunk: Chunk, dropping: Handler | None = None) -> None:
        self._dropping = dropping or Handler()
        self.seen: dict[str, tuple[Site, Tensor]] = {}
        self.draws = self.largest = 0
        self.ragged = False
        chunk = chunk.map(Tensor.clone)
        recorder = Recorder(self, chunk.tensors())
        self.output, self.calls, self.callers = runner.run(chunk, recorder)
        try:
            self.graph: Graph | None = recorder.graph(self.output)
        except Untraceable:
            self.graph = None

    def operate(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.draws += traits(operator).random
        self.ragged |= has_ragged_output(operator, args)
        self.ragged |= operator is torch.ops.aten._pack_padded_sequence.default
        result = operator(*args, **kwargs)
        if not operator.is_view:
            for x in leaves(result, Tensor):
                self.largest = max(self.largest, x.numel() * x.itemsize)
        return result

    def drop(self, site: Site, x: Tensor, in_place: bool) -> Tensor:
        self.seen[site.name] = site, x.clone()
        return self._dropping.drop(site, x, in_place)


class _Training(Handler):
    """Puts back the random numbers that the model draws. If it draws none, the generators are
    left alone, as another thread may be using them."""

    def __init__(self, device: torch.device | None, scope: ExitStack) -> None:
        self._devices = [device] if device and device.type == "cuda" else []
        self._scope: ExitStack | None = scope

    def operate(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if traits(operator).random and self._scope is not None:
            self._scope.enter_context(torch.random.fork_rng(self._devices))
            self._scope = None
        return operator(*args, **kwargs)


def _training_pass(runner: Runner, chunk: Chunk, training: set[str]) -> Pass:
    """Takes out of `training` the modules that cannot train on these inputs, such as for want of
    labels."""
    model = runner.model
    while True:
        with turns.eager_pass(), model.preserved(), ExitStack() as scope:
            model.train_only(training)
            handler = _Training(model.device, scope)
            try:
                return runner.run(chunk.map(Tensor.clone), handler, dropout=False)
            except Exception:
                if not (suspects := [path for path in model.stack if path in training]):
                    raise
                training.remove(suspects[-1])


def _learn_rates(runner: Runner, chunk: Chunk) -> tuple[_Probe, dict[str, set[str]]]:
    """Returns an evaluation pass, and who called each module in training."""
    modules, rates = runner.model.modules, runner.knowledge.rates
    training = {p for p, m in modules.items() if not isinstance(m, nn.modules.batchnorm._NormBase)}
    callers: dict[str, set[str]] = {}
    while True:
        trained = _training_pass(runner, chunk, training)
        callers = trained.callers | callers
        for path, calls in trained.calls.items():
            if path in training:
                rates.setdefault(path, calls)
        probe = _Probe(runner, chunk)
        # Layer-drop may have skipped some modules: try again with whatever skipped them evaluating.
        skipped = probe.callers.keys() - trained.callers.keys()
        skippers = {c for path in skipped for c in probe.callers[path] if c in trained.callers}
        if not skippers & training:
            return probe, callers
        training -= skippers


def _open_gates(
    runner: Runner, chunk: Chunk, probe: _Probe, callers: dict[str, set[str]]
) -> _Probe:
    """Leaves in training mode the modules with `if self.training:` around a dropout call."""
    model, known = runner.model, runner.knowledge

    def missing() -> list[str]:
        return [
            path
            for path, rates in known.rates.items()
            if len(rates) > len(probe.calls.get(path, ()))
            and any(runner.settings.rate(site_name(path, i), p) for i, p in enumerate(rates))
        ]

    def has_weights(path: str) -> bool:
        return next(model.modules[path].parameters(), None) is not None

    def attempt(gates: set[str]) -> None:
        nonlocal probe
        before = known.training
        known.training = before | gates
        model.train_only(known.training)
        with model.preserved():
            trial = _Probe(runner, chunk)
        if trial.draws == probe.draws and close(probe.output, trial.output):
            probe = trial
            return
        known.training = before
        model.train_only(before)
        if len(gates) > 1:
            for gate in sorted(gates):
                attempt({gate})
        elif not any(map(has_weights, trial.callers.keys() - probe.callers.keys())):
            # With further layers it would be an auxiliary head, whose dropout is not ours.
            raise ValueError(
                f"module {min(gates)!r} calls dropout only in training mode, where it also "
                "changes its output in other ways. Call F.dropout(..., training=self.training) "
                f"in both modes, or leave it off with rates={dict.fromkeys(missing(), 0)}"
            )

    if owners := {path for path in missing() if path in probe.callers}:
        attempt(owners)
    parents = {c for path in missing() if not has_weights(path) for c in callers.get(path, ())}
    if parents := parents & probe.callers.keys() - known.training:
        attempt(parents)
    for path in missing():  # The two passes' calls do not line up, so each keeps its own rate.
        del known.rates[path]
    return probe


def _output_axis(two: _Probe, three: _Probe) -> int:
    layout = find_layout(two.output, three.output.shape)
    axis = layout.axis
    if axis is None or two.output.shape[axis : axis + 1] != (2,) or three.output.shape[axis] != 3:
        raise ValueError(
            f"the model's output needs an axis with one entry for each point, but it has shape "
            f"{list(two.output.shape)} for 2 points and {list(three.output.shape)} for 3"
        )
    return axis


def _mixes_points(two: _Probe, three: _Probe, axis: int) -> bool:
    first, twin = two.output.unbind(axis)
    same = not two.draws and close(first, twin)
    return same and not close(first, three.output.select(axis, 0), 0.05)


def _no_dropout(runner: Runner, probe: _Probe) -> ValueError:
    modules = runner.model.modules
    layers = [path for path in probe.callers if isinstance(modules[path], nn.Linear)] or ["head"]
    found = (
        "every rate is 0 or its result is unused" if any(probe.calls.values()) else "it has none"
    )
    return ValueError(
        f"the model has no active dropout ({found}), so all samples would be equal. Train it with "
        f"nn.Dropout layers, add some with add_dropout={{{layers[-1]!r}: 0.5}}, "
        "or set rates with rates={'*': 0.1}"
    )


def _dropping_the_third(two: _Probe, masks: Masks) -> Handler:
    """Dropout on the last of three points, wherever they have an axis to themselves."""

    def apply(site: Site, x: Tensor) -> Tensor:
        seen = two.seen.get(site.name)
        layout = find_layout(seen[1], x.shape[1:]) if seen else Layout(None)
        if layout.axis is None or x.shape[1:][layout.axis :][:1] != (3,):
            return x.clone()
        dropped, axis = masks.apply(replace(site, layout=layout), x), 1 + layout.axis
        dropped.narrow(axis, 0, 2).copy_(x.narrow(axis, 0, 2))
        return dropped

    return Looping(apply)


def discover(
    runner: Runner, points: Chunk, shared: bool, masks: Callable[[Tensor], Masks] | None
) -> Findings:
    """Fills in `runner.knowledge`, from the first and last of `points`. For a witness, `masks`
    gives those of one sample at some positions."""
    pair = points.take([0, 0])
    if runner.stock:
        two = _Probe(runner, pair)
    else:
        two = _open_gates(runner, pair, *_learn_rates(runner, pair))
    trio = points.take([0, len(points) - 1, len(points) - 1])
    # If a pass can be recorded, dropout changes nothing in it but values.
    dropping = _dropping_the_third(two, masks(trio.positions)) if masks and two.graph else None
    three = _Probe(runner, trio, dropping)
    calls = runner.knowledge.rates | two.calls
    runner.settings.check_names([site_name(p, i) for p, c in calls.items() for i in range(len(c))])

    layouts = runner.knowledge.layouts
    for name, (_, x) in two.seen.items():
        if name in three.seen:
            layouts[name] = find_layout(x, three.seen[name][1].shape)
    sites = two.graph.sites() if two.graph else [s for s, _ in (three.seen | two.seen).values()]
    # Without a recording, dropout may lie on a branch that these points do not take.
    unreached = two.graph is None and any(
        isinstance(m, nn.modules.dropout._DropoutNd) and runner.settings.rate(path, m.p)
        for path, m in runner.model.modules.items()
        if path not in two.callers
    )
    mixed = any(layout.merged or layout.axis is None for layout in layouts.values())
    axis = _output_axis(two, three)
    # A model that reorders its points would have had dropout on the first.
    if _mixes_points(two, three, axis) and (
        not dropping or _mixes_points(two, _Probe(runner, trio), axis)
    ):
        raise ValueError(
            "the model's output for a point depends on the other points in its batch. The pool's "
            "first axis is points, so a sequence-first model must transpose its input, and "
            "BatchNorm needs running statistics"
        )
    return Findings(
        sites,
        None if sites or unreached else _no_dropout(runner, two),
        generalise(two.graph, three.graph) if two.graph and three.graph else None,
        axis,
        max(1, three.largest - two.largest, three.largest // 12),
        two.ragged and (mixed or unreached or not shared),
        three.output.select(axis, 2).clone() if dropping else None,
    )
