"""Batches for regression: greedy on ½ log det(I + K / σ²), with K the covariance over samples."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch

from flashbald import checks, seeds
from flashbald.progress import bar
from flashbald.regression.outputs import Outputs
from flashbald.regression.posterior import Posterior, gains
from flashbald.selection import methods
from flashbald.selection.batch import Batch
from flashbald.selection.methods import BatchBALD, Method, TopK
from flashbald.selection.ranking import gumbel_noise, log_weights

Tensor = torch.Tensor

# Gains within this share of the best count as tied.
TIE = 1e-11
# The posterior has T * T values, and a pool's bounds take T * T products for each output.
MAX_SAMPLES = 4096
# Values of the leaders, which follow every pick in float64.
_HELD = 2**18


def _first_best(values: Tensor) -> int:
    return int((values >= values.max() * (1 - TIE)).nonzero()[0])


def _greedy(posterior: Posterior, device: torch.device) -> Iterator[tuple[int, float]]:
    """Gains only fall, so an old gain is a bound. Picks come from some leaders, for as long as
    their best beats the bounds of all other points."""
    bounds = torch.full((len(posterior),), math.inf, dtype=torch.float64, device=device)
    room, cut = max(8, _HELD // posterior.point_size()), 0.0
    stride = math.ceil(len(bounds) / room)
    scouts = torch.arange(0, len(bounds), stride, device=device)
    while True:
        stale = (bounds >= cut).nonzero()[:, 0]
        bounds[stale] = fresh = posterior.bounds(stale)
        highest, order = fresh.topk(min(room, len(fresh)), sorted=False)
        others = max(cut, float(highest.min())) if len(fresh) > room else cut
        leaders = stale[order].sort().values
        held = posterior.features(leaders)
        found = gains(held)
        if not found.max() * (1 - TIE) > others:  # The best may be elsewhere.
            rivals = (bounds >= found.max() * (1 - TIE)).nonzero()[:, 0]
            bounds[rivals] = exact = posterior.gains(rivals)
            leaders = rivals[_first_best(exact)][None]
            held, others = posterior.features(leaders), math.inf
            found = gains(held)
        while True:
            best = _first_best(found)
            point = int(leaders[best])
            yield point, float(found[best])
            posterior.observe(point, held)
            bounds[point] = -math.inf
            found = gains(held).masked_fill_(bounds[leaders] < 0, -math.inf)
            if not found.max() * (1 - TIE) > others:
                break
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
    rows: Tensor,
    batch_size: int,
    method: Method,
    given: Tensor,
    seed: int,
    progress: bool,
) -> Batch:
    """`select`, once its arguments are checked. `rows` and `given` have no row in common."""
    samples = outputs.values.shape[1]
    if not 2 <= samples <= MAX_SAMPLES:
        raise ValueError(f"outputs have T={samples} samples; selection needs 2 to {MAX_SAMPLES:,}")
    positions = rows if outputs.positions is None else outputs.positions[rows]
    posterior, everyone = Posterior(outputs, rows), torch.arange(len(rows), device=outputs.home)
    if isinstance(method, BatchBALD) and len(given):
        posterior.start_from(Posterior(outputs, given))
    if isinstance(method, TopK):
        scores, order = posterior.gains(everyone).sort(descending=True, stable=True)
        top = order[:batch_size]
        return Batch(
            positions[top.cpu()], scores[:batch_size].cpu(), _together(posterior, top), None
        )

    most = method.greedy_picks(batch_size, len(given)) if isinstance(method, BatchBALD) else 0
    alone = posterior.gains(everyone) if most < batch_size else None
    points, added = torch.empty(batch_size, dtype=torch.int64), [0.0] * batch_size
    with bar(progress, "picking", most, "pick") as advance:
        for i, pick in enumerate(islice(_greedy(posterior, outputs.home), most)):
            points[i], added[i] = pick
            advance(1)
    if alone is not None:
        alone[points[:most]] = -math.inf
        keys = log_weights(method.fill if isinstance(method, BatchBALD) else method, alone)
        keys += gumbel_noise(seed, positions, outputs.home)
        keys[points[:most]] = -math.inf
        points[most:] = keys.topk(batch_size - most).indices
    ranked = None if alone is None else most
    return Batch(positions[points], torch.tensor(added, dtype=torch.float64), sum(added), ranked)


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
    rows = checks.candidates(len(checked.values), exclude, batch_size, given)
    known = checks.members("given", len(checked.values), given)
    rows = rows[~torch.isin(rows, known)] if len(known) else rows
    return choose(checked, rows, batch_size, method, known, seeds.resolve(seed), progress)
