"""Label configurations of the picks, and the gain of a candidate given them."""

from typing import NamedTuple

import torch

from flashbald import formulas
from flashbald.ops.kernels import call, has_kernels
from flashbald.ops.points import Points


class Joint(NamedTuple):
    # [M, T] float64, P(configuration, sample). A row's sum is the configuration's weight, and the
    # row over its sum is the posterior over samples. Repeated configurations may be merged.
    mass: torch.Tensor
    # The weighted mean entropy of the posteriors: ln T less the information in the picks.
    entropy: float


def posteriors(picked: torch.Tensor, draws: int, key: int) -> Joint:
    """For [picks, T, C] probabilities: `draws` configurations from each sample, or all if 0."""
    picked = picked.double().contiguous()
    picks, samples, classes = picked.shape
    most = draws * samples or classes**picks
    mass, entropy = picked.new_empty(most, samples), picked.new_empty(most)
    rows = call("posteriors", mass.device, picked, picked.shape, draws, key, most, mass, entropy)
    return Joint(mass[:rows], float(entropy[:rows].sum()))


def groups(
    mass: torch.Tensor, wanted: int, labels: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Merges similar rows into about `wanted`, starting from the grouping `labels` if there is one.

    Returns the merged rows and each row's label.
    """
    labels = (
        mass.new_full((len(mass),), -1, dtype=torch.int32) if labels is None else labels.clone()
    )
    merged = torch.empty_like(mass)
    return merged[: call("groups", mass.device, mass, mass.shape, labels, wanted, merged)], labels


def gains(points: Points, mass: torch.Tensor, tolerance: float, precise: bool) -> torch.Tensor:
    """Each point's gain, overstated by at most `tolerance`; a larger one is faster."""
    if not has_kernels(points.values.device):
        if precise or points.values.dtype == torch.float64:
            return gains(points.on_cpu(), mass, tolerance, precise)
        weights = mass.sum(1)
        given = weights, mass / weights[:, None].clamp_min(1e-300)
        w, r = (x.float().to(points.values.device) for x in given)
        p = formulas.normalised(points.taken().float(), points.probabilities)
        return formulas.gains(p, w, r).cpu().double()
    out = mass.new_empty(points.size)
    call("gains", mass.device, points.native(), mass, len(mass), tolerance, precise, out)
    return out
