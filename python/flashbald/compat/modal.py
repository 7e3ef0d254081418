"""Query strategies for modAL, on a skorch network with dropout or on a committee."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from flashbald.compat.hosted import GREEDY, TOP_K, Selection, read
from flashbald.sampling.sample import sample
from flashbald.selection.methods import BatchBALD, TopK

type Adaptor = Callable[[Any, Any], torch.Tensor]
type Query = tuple[np.ndarray, np.ndarray]


class _Adapted(nn.Module):
    def __init__(self, network: nn.Module, adaptor: Adaptor) -> None:
        super().__init__()
        self.network, self._adaptor = network, adaptor

    def forward(self, x: Any = None, /, **named: Any) -> torch.Tensor:
        return self._adaptor(self.network(**named) if named else self.network(x), named or x)


def _logits(learner: Any, X: Any, layers: Sequence[int], T: int, adaptor: Adaptor | None) -> Any:
    if not isinstance(network := getattr(learner.estimator, "module_", None), nn.Module):
        raise TypeError("the learner must be a committee, or have an initialised skorch network")
    sites = [name for name, _ in network.named_modules(prefix="network" if adaptor else "")]
    model = _Adapted(network, adaptor) if adaptor else network
    inputs = X if isinstance(X, (torch.Tensor, Mapping)) else np.asarray(X)
    return sample(model, inputs, T, sites=[sites[i] for i in layers] or None)


def _strategy(name: str, method: BatchBALD | TopK) -> Callable[..., Query]:
    def strategy(
        classifier: Any,
        X: Any,
        n_instances: int = 1,
        random_tie_break: bool = False,
        dropout_layer_indexes: Sequence[int] = (),
        num_cycles: int = 50,
        sample_per_forward_pass: int = 1000,
        logits_adaptor: Adaptor | None = None,
    ) -> Query:
        """The picks and their gains. Chunks are sized by the cache, not by the argument."""
        if hasattr(classifier, "vote_proba"):
            values, kind = classifier.vote_proba(X), "probs"
        else:
            values = _logits(classifier, X, dropout_layer_indexes, num_cycles, logits_adaptor)
            kind = None
        order = np.random.permutation(len(values)) if random_tie_break else slice(None)
        batch = Selection(read(values[order], kind), n_instances, method).batch
        return np.arange(len(values))[order][batch.indices.numpy()], batch.gains.numpy()

    strategy.__name__ = strategy.__qualname__ = name  # so that a learner can be pickled
    return strategy


mc_dropout_bald = _strategy("mc_dropout_bald", TOP_K)
mc_dropout_batchbald = _strategy("mc_dropout_batchbald", GREEDY)
