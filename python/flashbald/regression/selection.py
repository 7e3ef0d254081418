"""Batches for regression: greedy on ½ log det(I + K / σ²), with K the covariance over samples."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from flashbald import checks, seeds
from flashbald.progress import bar
from flashbald.regression.outputs import Outputs
from flashbald.regression.posterior import TIE, Posterior, first_best, gains
from flashbald.selection import methods
from flashbald.selection.batch import Batch
from flashbald.selection.methods import BatchBALD, Method, TopK
from flashbald.selection.ranking import gumbel_noise, log_weights

Tensor = torch.Tensor

# The posterior has T * T values, and a pool's bounds take T * T products for each output.
MAX_SAMPLES = 4096
# Values of the leaders, which follow every pick in float64. They fit a cache.
_HELD = {"cpu": 2**18, "cuda": 2**22}
# The most picks among one set of leaders. A GPU queues them all, even if it stops at the first.
_RUN = {"cpu": 256, "cuda": 32}


def _checked(picks: list[tuple[int, float]], wanted: int) -> list[tuple[int, float]]:
    if len(picks) < wanted:
        raise ValueError("the outputs' variance over the noise is too large for float64")
    return picks


def _greedy(posterior: Posterior, count: int) -> Iterator[list[tuple[int, float]]]:
    """Yields runs of picks. Gains only fall, so an old gain is a bound. Picks come from some
    leaders, for as long as their best beats the bounds of all other points."""
    device = posterior.home
    room, run = max(8, _HELD[device.type] // posterior.point_size()), _RUN[device.type]
    if len(posterior) <= room and count <= _RUN["cpu"]:
        yield _checked(posterior.pick(None, count, -math.inf, last=True), count)
        return
    bounds = torch.full((len(posterior),), math.inf, dtype=torch.float64, device=device)
    stride, cut = math.ceil(len(bounds) / room), 0.0
    scouts = torch.arange(0, len(bounds), stride, device=device)
    while True:
        stale = (bounds >= cut).nonzero()[:, 0]
        bounds[stale] = fresh = posterior.bounds(stale)
        highest, order = fresh.topk(min(room, len(fresh)), sorted=False)
        others = max(cut, float(highest.min())) if len(fresh) > room else cut
        leaders = stale[order].sort().values
        if not (picks := posterior.pick(leaders, min(count, run), others)):
            # The best may be elsewhere.
            least = posterior.gains(leaders).nan_to_num_(0).max() * (1 - TIE)
            rivals = (bounds >= least).nonzero()[:, 0]
            bounds[rivals] = exact = posterior.gains(rivals).nan_to_num_(math.inf, math.inf)
            picks = _checked(posterior.pick(rivals[first_best(exact)][None], 1, -math.inf), 1)
        yield picks
        if not (count := count - len(picks)):
            return
        bounds[[point for point, _ in picks]] = -math.inf
        posterior.lower(bounds)
        # Only bounds that could be a leader's are worked out again. Some scouts show their level.
        scouted = posterior.bounds(scouts[bounds[scouts] >= 0])
        rank = math.ceil(2 * room / stride)
        cut = float(scouted.topk(rank).values[-1]) if rank < len(scouted) else 0.0
        cut = min(cut, float(bounds.max()))


def _together(posterior: Posterior, points: Tensor) -> float:
    features = posterior.features(points)
    return float(gains(features.flatten(0, 1)[None]))


def resolve(method: methods.Choice) -> Method:
    """T samples never saturate a regression batch, so by default every pick is greedy."""
    resolved = BatchBALD(None) if method == "batchbald" else methods.resolve(method)
    if isinstance(resolved, BatchBALD) and resolved.fill == methods.FILL:
        resolved = BatchBALD(resolved.max_greedy, methods.Power())  # Regression has no margin.
    if methods.ranking(resolved).score != "bald":
        raise ValueError(
            "for regression, method must be batchbald, bald, power, softmax, softrank or random, "
            f"not {method!r}"
        )
    return resolved


def choose(
    outputs: Outputs,
    rows: Tensor | None,
    batch_size: int,
    method: Method,
    given: Tensor,
    seed: int,
    progress: bool,
) -> Batch:
    """`select`, once its arguments are checked. `rows`, or None for all, has no row of `given`."""
    if not 2 <= (samples := outputs.samples) <= MAX_SAMPLES:
        raise ValueError(f"outputs have T={samples} samples; selection needs 2 to {MAX_SAMPLES:,}")
    posterior = Posterior(outputs, rows)

    def everyone() -> Tensor:
        return torch.arange(len(posterior), device=outputs.home)

    def positions(points: Tensor) -> Tensor:
        own = points.cpu() if rows is None else rows[points.cpu()]
        return own if outputs.positions is None else outputs.positions[own]

    if isinstance(method, BatchBALD) and len(given):
        posterior.start_from(Posterior(outputs, given))
    if isinstance(method, TopK):
        scores, order = posterior.gains(everyone()).sort(descending=True, stable=True)
        top = order[:batch_size]
        return Batch(positions(top), scores[:batch_size].cpu(), _together(posterior, top), None)

    most = method.greedy_picks(batch_size, len(given)) if isinstance(method, BatchBALD) else 0
    alone = posterior.gains(everyone()) if most < batch_size else None
    picks: list[tuple[int, float]] = []
    with bar(progress, "picking", most, "pick") as advance:
        for some in _greedy(posterior, most) if most else ():
            picks += some
            advance(len(some))
    points = given.new_tensor([point for point, _ in picks])
    if alone is not None:
        alone[points] = -math.inf
        keys = log_weights(method.fill if isinstance(method, BatchBALD) else method, alone)
        keys += gumbel_noise(seed, positions(everyone()), outputs.home)
        keys[points] = -math.inf
        points = torch.cat([points, keys.topk(batch_size - most).indices.cpu()])
    added = [gain for _, gain in picks] + [0.0] * (batch_size - most)
    ranked = None if alone is None else most
    return Batch(
        positions(points), given.new_tensor(added, dtype=torch.float64), sum(added), ranked
    )


def select(
    outputs: Any,
    batch_size: int,
    noise: Any,
    *,
    method: str | Method = "batchbald",
    seed: int | None = None,
    exclude: Any = None,
    given: Any = None,
    progress: bool = False,
) -> Batch:
    """Chooses the points to label next from `[N, T, ...]` outputs under shared masks.

    Args:
        noise: as in `moments`, but above 0. Noise that differs between samples is averaged.
        method: "batchbald" (greedy), "bald" (the highest gains alone), or one that samples.
        given: points that are out for labelling, which "batchbald" conditions on.
        seed: for the methods that sample; `None` draws one from torch's global generator.
    """
    batch_size, method = checks.count("batch_size", batch_size), resolve(method)
    checked = Outputs(outputs, noise, positive=True)
    known, rows = checks.members("given", checked.points, given), None
    if exclude is None and given is None:
        checks.room(checked.points, checked.points, batch_size)
    else:
        rows = checks.candidates(checked.points, exclude, batch_size, known)
        rows = rows[~torch.isin(rows, known)] if len(known) else rows
    return choose(checked, rows, batch_size, method, known, seeds.resolve(seed), progress)
