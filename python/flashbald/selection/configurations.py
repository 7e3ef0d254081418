"""Which label configurations stand for a set of picks."""

from typing import NamedTuple

from flashbald import checks, seeds

# The most configurations times samples: 2 GB of posteriors.
MAX_POSTERIOR_ENTRIES = 2**28


class Configurations(NamedTuple):
    budget: int
    samples: int
    seed: int
    # With less entropy than this left, the best pick of one draw is poor under another.
    resolution: float

    @classmethod
    def checked(cls, budget: int, samples: int, seed: int) -> "Configurations":
        budget = checks.count("configurations", budget)
        if max(budget, samples) * samples > MAX_POSTERIOR_ENTRIES:
            raise ValueError(
                f"configurations={budget:,} with {samples:,} samples is past the limit: "
                f"max(configurations, T) * T must be at most {MAX_POSTERIOR_ENTRIES:,}"
            )
        return cls(budget, samples, seed, 100 / budget)

    @property
    def key(self) -> int:
        return seeds.key(self.seed, "configurations")

    def draws(self, picks: int, classes: int) -> int:
        """How many to draw from each sample, or 0 while all of them fit the budget."""
        if picks < 64 and classes**picks <= self.budget:
            return 0
        return -(-self.budget // self.samples)  # An uneven split would bias the gain.
