"""Other libraries' BatchBALD. Each is timed on a slice of the pool and scaled by N."""

import contextlib
import gc
import io
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from unittest import mock

import torch

from bench.timer import Entry

Tensor = torch.Tensor
CONFIGURATIONS = 10_000


def quietly[R](run: Callable[[], R]) -> R:
    """Without progress bars, or the collections that can swamp batchbald_redux's time."""
    with (
        mock.patch.object(gc, "collect", return_value=0),
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        return run()


def redux(logits: Tensor, batch_size: int) -> list[int]:
    from batchbald_redux.batchbald import get_batchbald_batch

    options = {"dtype": torch.float32, "device": logits.device}
    return get_batchbald_batch(
        logits.log_softmax(-1), batch_size, CONFIGURATIONS, **options
    ).indices


def baal(logits: Tensor, batch_size: int) -> list[int]:
    from baal.active.heuristics import BatchBALD

    heuristic = BatchBALD(batch_size, num_draw=CONFIGURATIONS // logits.shape[1])
    ranks, _ = heuristic.get_ranks(logits.softmax(-1).transpose(1, 2).cpu().numpy())
    return ranks.tolist()


def skactiveml(logits: Tensor, batch_size: int) -> list[int]:
    from skactiveml.pool import batch_bald

    p = logits.softmax(-1).transpose(0, 1).cpu().numpy()
    utilities = batch_bald(p, batch_size, CONFIGURATIONS, random_state=0)
    return torch.tensor(utilities).nan_to_num(-1).argmax(1).tolist()


PEERS = {
    "batchbald_redux": (redux, "batchbald_redux"),
    "baal": (baal, "baal"),
    "scikit-activeml": (skactiveml, "skactiveml"),
}


def entries(
    logits: Tensor, batch_size: int, first_pick: Callable[[Tensor], int]
) -> dict[str, Entry]:
    """The installed peers, once each has made the first pick that `first_pick` makes."""
    some, found = logits[: min(len(logits), 10_000 // logits.shape[2])], {}
    note = f"timed on {len(some):,} points and scaled by N"
    for name, (peer, module) in PEERS.items():
        if find_spec(module):

            def run(values: Tensor = some, size: int = batch_size, peer: Callable = peer) -> object:
                return quietly(lambda: peer(values, size))

            assert first_pick(some[:50]) in run(some[:50], 2), name
            found[name] = Entry(run, len(logits) / len(some), note)
    return found
