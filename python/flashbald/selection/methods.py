"""The selection methods and their settings."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from flashbald import checks, seeds

SCORE_NAMES = ("bald", "entropy", "expected_entropy", "variation_ratio", "mean_std", "margin")

# Greedy picking stops at gains below this, which float64 cannot rank reliably.
NEGLIGIBLE_GAIN = 1e-10
# Sampling counts lower scores as this, so that it is uniform where all of them are zero.
NEGLIGIBLE_SCORE = 1e-12


@dataclass(frozen=True, eq=False)
class EPIG:
    """A score: the mean information that a point's label gives about a target's label.

    `targets` are inputs for `acquire`. For `select` they are `[J, T, C]` predictions, by the same
    T functions as the pool's.
    """

    targets: Any = field(repr=False)


type Score = str | EPIG


def _check(score: Score) -> None:
    if not (isinstance(score, EPIG) or (isinstance(score, str) and score in SCORE_NAMES)):
        raise ValueError(
            f"score must be one of {', '.join(SCORE_NAMES)} or EPIG(...), not {score!r}"
        )


@dataclass(frozen=True)
class TopK:
    """The points with the highest `score`."""

    score: Score


@dataclass(frozen=True)
class Sampling:
    """Sampling without replacement, in proportion to a weight raised to `exponent`."""

    exponent: float = 1.0
    score: Score = "bald"

    def __post_init__(self) -> None:
        if not 0 <= self.exponent < math.inf:
            raise ValueError(f"exponent must be finite and not negative, not {self.exponent}")
        _check(self.score)


class Power(Sampling):
    """Sampling by weight ** exponent, where the weight is the score."""


class Softmax(Sampling):
    """Sampling by weight ** exponent, where the weight is exp(score)."""


class SoftRank(Sampling):
    """Sampling by weight ** exponent, where the weight is 1 / the score's rank."""


# Of the rules in docs/results/campaigns.md, this one trains the best models.
FILL = Power(4, "margin")


@dataclass(frozen=True)
class BatchBALD:
    """Greedy on joint mutual information for at most `max_greedy` picks, and then `fill`."""

    max_greedy: int | None = 20
    fill: Sampling = FILL

    def __post_init__(self) -> None:
        if self.max_greedy is not None:
            checks.count("max_greedy", self.max_greedy, least=0)
        if not isinstance(self.fill, Sampling):
            raise TypeError(f"fill must be Power, Softmax or SoftRank, not {self.fill!r}")

    def greedy_picks(self, batch_size: int, given: int) -> int:
        """The most that a batch may have. Points that are given count as earlier picks."""
        if self.max_greedy is None:
            return batch_size
        return max(0, min(batch_size, self.max_greedy - given))


type Method = BatchBALD | Sampling | TopK
type Choice = str | EPIG | Method

_NAMED: dict[str, Method] = {
    "batchbald": BatchBALD(),
    "power": Power(),
    "softmax": Softmax(),
    "softrank": SoftRank(),
    "random": Power(0),
    **{name: TopK(name) for name in SCORE_NAMES},
}
METHOD_NAMES = tuple(_NAMED)


def resolve(method: Choice) -> Method:
    match method:
        case BatchBALD() | Sampling() | TopK():
            return method
        case EPIG():
            return TopK(method)
        case str() if method in _NAMED:
            return _NAMED[method]
    raise ValueError(
        f"method must be one of {', '.join(METHOD_NAMES)}, or a BatchBALD, Power, Softmax, "
        f"SoftRank or EPIG object, not {method!r}"
    )


def seed_for(method: Method, seed: int | None) -> int:
    """Top-k picks need no random number, so they leave torch's generator alone."""
    return 0 if seed is None and isinstance(method, TopK) else seeds.resolve(seed)


def ranking(method: Method) -> Sampling | TopK:
    """What picks the points that are not greedy."""
    return method.fill if isinstance(method, BatchBALD) else method


def with_score(method: Method, score: Score) -> Method:
    ranked = replace(ranking(method), score=score)
    return replace(method, fill=ranked) if isinstance(method, BatchBALD) else ranked  # type: ignore[arg-type]
