"""The selection methods and their settings."""

import math
from dataclasses import dataclass

from flashbald import checks

SCORE_NAMES = ("bald", "entropy", "expected_entropy", "variation_ratio", "mean_std", "margin")
METHOD_NAMES = ("batchbald", "power", "random", *SCORE_NAMES)

# Greedy picking stops at gains below this, which float64 cannot rank reliably.
NEGLIGIBLE_GAIN = 1e-10
# Sampling counts lower scores as this, so that it is uniform where all of them are zero.
NEGLIGIBLE_SCORE = 1e-12


@dataclass(frozen=True)
class BatchBALD:
    """Greedy on joint mutual information for at most `max_greedy` picks, then `Power()`."""

    max_greedy: int | None = 20

    def __post_init__(self) -> None:
        if self.max_greedy is not None:
            checks.count("max_greedy", self.max_greedy, least=0)


@dataclass(frozen=True)
class Power:
    """Sampling without replacement, in proportion to BALD raised to `exponent`."""

    exponent: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.exponent < math.inf:
            raise ValueError(f"exponent must be finite and not negative, not {self.exponent}")


@dataclass(frozen=True)
class TopK:
    """The points with the highest `score`."""

    score: str


type Method = BatchBALD | Power | TopK


def resolve(method: str | Method) -> Method:
    match method:
        case BatchBALD() | Power() | TopK():
            return method
        case "batchbald":
            return BatchBALD()
        case "power":
            return Power()
        case "random":
            return Power(0)
        case str() if method in SCORE_NAMES:
            return TopK(method)
    raise ValueError(
        f"method must be one of {', '.join(METHOD_NAMES)}, BatchBALD(...) or Power(...), "
        f"not {method!r}"
    )
