"""Label configurations of the picks, and the gain of a candidate given them."""

from typing import NamedTuple

import torch

from flashbald.ops.backends import call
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
    rows = call("posteriors", picked, picked.shape, draws, key, most, mass, entropy)
    return Joint(mass[:rows], float(entropy[:rows].sum()))


def groups(
    mass: torch.Tensor, wanted: int, labels: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Merges similar rows into about `wanted`, refining the grouping `labels` if there is one.

    Returns the merged rows and each row's label.
    """
    rows, samples = mass.shape
    labels = mass.new_full((rows,), -1, dtype=torch.int32) if labels is None else labels.clone()
    merged = mass.new_empty(min(rows, max(wanted, samples, int(labels.max()) + 1)), samples)
    return merged[: call("groups", mass, mass.shape, labels, wanted, merged)], labels


def gains(points: Points, mass: torch.Tensor, tolerance: float, precise: bool) -> torch.Tensor:
    """Each point's gain, overstated by at most `tolerance`; a larger one is faster."""
    out = mass.new_empty(len(points.rows))
    call("gains", points.native(), mass, len(mass), tolerance, precise, out)
    return out
