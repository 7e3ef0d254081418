"""Batches for regression: greedy on ½ log det(I + K / σ²), with K the covariance over samples."""

import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import torch

from flashbald import checks, ops, seeds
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


def _search(posterior: Posterior) -> Iterator[tuple[int, float]]:
    """Where the kernel does not fit. Gains only fall, so an old gain is a bound. Picks come from
    some leaders, for as long as their best beats the bounds of all other points."""
    device = posterior.home
    room = max(8, _HELD[device.type] // posterior.point_size())
    if len(posterior) <= room:
        yield from posterior.pick(torch.arange(len(posterior), device=device), -math.inf)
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
        picks = posterior.pick(leaders, others)
        if (first := next(picks, None)) is None:  # The best may be elsewhere.
            least = posterior.gains(leaders).nan_to_num_(0).max() * (1 - TIE)
            rivals = (bounds >= least).nonzero()[:, 0]
            bounds[rivals] = exact = posterior.gains(rivals).nan_to_num_(math.inf, math.inf)
            picks = posterior.pick(rivals[first_best(exact)][None], -math.inf)
            if (first := next(picks, None)) is None:
                return
        for point, gain in chain([first], picks):
            bounds[point] = -math.inf
            yield point, gain
        # Only bounds that could be a leader's are worked out again. Some scouts show their level.
        scouted = posterior.bounds(scouts[bounds[scouts] >= 0])
        rank = math.ceil(2 * room / stride)
        cut = float(scouted.topk(rank).values[-1]) if rank < len(scouted) else 0.0
        cut = min(cut, float(bounds.max()))


def _greedy(posterior: Posterior, count: int, progress: bool) -> tuple[Tensor, Tensor]:
    """Points and their gains, on the CPU."""
    with bar(progress, "picking", count, "pick") as advance:
        if posterior.fits_the_kernel():
            points, added = posterior.pivots(count, advance)
        else:
            points = torch.full((count,), -1, device="cpu")
            added = points.double()
            for i, pick in enumerate(islice(_search(posterior), count)):
                points[i], added[i] = pick
                advance(1)
    if points.tolist()[-1] < 0:
        posterior.gains(torch.arange(len(posterior), device=posterior.home))  # It names a NaN.
        raise ValueError("the outputs' variance over the noise is too large for float64")
    return points, added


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
        scores, top = ops.descending(posterior.gains(everyone()), batch_size)
        return Batch(positions(top), scores.cpu(), _together(posterior, top), None)

    most = method.greedy_picks(batch_size, len(given)) if isinstance(method, BatchBALD) else 0
    alone = posterior.gains(everyone()) if most < batch_size else None
    points, added = _greedy(posterior, most, progress) if most else (given[:0], given[:0].double())
    if alone is not None:
        alone[points] = -math.inf
        keys = log_weights(method.fill if isinstance(method, BatchBALD) else method, alone)
        keys += gumbel_noise(seed, positions(everyone()), outputs.home)
        keys[points] = -math.inf
        points = torch.cat([points, keys.topk(batch_size - most).indices.cpu()])
        added = torch.cat([added, added.new_zeros(batch_size - most)])
    return Batch(positions(points), added, sum(added.tolist()), None if alone is None else most)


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
