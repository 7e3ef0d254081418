"""What the adapters share: selection with a host's settings."""

import math
from typing import Any

import torch

from flashbald import checks, seeds
from flashbald.selection.batch import Batch
from flashbald.selection.configurations import MAX_POSTERIOR_ENTRIES, Configurations
from flashbald.selection.information import condition
from flashbald.selection.methods import BatchBALD, TopK
from flashbald.selection.predictions import Predictions
from flashbald.selection.select import choose

Tensor = torch.Tensor
GREEDY, TOP_K = BatchBALD(max_greedy=None), TopK("bald")


def read(values: Any, kind: str | None, device: Any = None) -> Predictions:
    """Hosts allow one sample, which two copies of it stand for."""
    if values.ndim == 3 and values.shape[1] == 1:
        values = values[:, [0, 0]]
    return Predictions(values, kind, device=device)


class Selection:
    """A batch of at most `size` points."""

    def __init__(
        self,
        pool: Predictions,
        size: int,
        method: BatchBALD | TopK,
        configurations: int = 10_000,
        seed: int | None = None,
    ) -> None:
        seed = seeds.resolve(seed) if method is GREEDY else 0
        most = MAX_POSTERIOR_ENTRIES // pool.samples
        budget = min(checks.count("the number of configurations", configurations), most)
        plan = Configurations.checked(budget, pool.samples, seed)
        # With a host's few configurations, the usual rule would stop at the first draw.
        self._pool, self._plan = pool, plan._replace(resolution=min(plan.resolution, 0.01))
        size, given = min(checks.count("batch size", size), len(pool)), checks.exclusions(None)
        self.batch: Batch = choose(pool, size, method, given.long(), self._plan, seed, False)

    @property
    def totals(self) -> Tensor:
        """The information in each pick and those before it."""
        return self.batch.gains.cumsum(0).clamp_max_(math.log(self._pool.samples))

    def utilities(self) -> Tensor:
        """`totals` for every point in each pick's place, or NaN once it is picked. The pick's is
        the highest in its row."""
        pool, picks = self._pool, self.batch.indices
        totals = self.totals
        out = totals[:, None].repeat(1, len(pool))
        for i, gain in enumerate(self.batch.gains[: self.batch.saturated_at].tolist()):
            mass = condition(pool.probabilities_at(picks[:i]), self._plan).mass
            out[i] += pool.gains(pool.everyone(), mass).cpu().clamp_(0, gain).sub_(gain)
        for i, point in enumerate(picks.tolist()):
            out[i, point] = math.nextafter(totals[i], math.inf)
            out[i + 1 :, point] = math.nan
        return out
