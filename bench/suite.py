"""What a benchmark is given, and the list of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from bench.data import Data
from bench.timer import Row, Timer

OURS = "flashbald"


@dataclass
class Bench:
    data: Data
    timer: Timer
    thorough: bool  # whether to run torch.compile and the pretrained models too


type Case = Callable[[Bench, str], Iterable[Row]]
type Suite = dict[str, Case]
