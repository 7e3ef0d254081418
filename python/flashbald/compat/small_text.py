"""Query strategies for small-text."""

import inspect
from typing import Any
from unittest import mock

import numpy as np
from small_text.query_strategies import QueryStrategy
from torch import nn

from flashbald import checks
from flashbald.compat.hosted import GREEDY, TOP_K, Selection, read
from flashbald.sampling.sample import sample
from flashbald.selection.methods import BatchBALD as Greedy
from flashbald.selection.methods import TopK
from flashbald.selection.predictions import Predictions


def _predict(clf: Any, dataset: Any, samples: int) -> Predictions:
    """The host's dropout gives each text masks of its own, which hides what texts have in common.
    So one ordinary pass shows what it feeds its network, and we sample the network on that."""
    if not isinstance(model := getattr(clf, "model", None), nn.Module):
        return read(np.asarray(clf.predict_proba(dataset, dropout_sampling=samples)), "probs")
    batches, forward = [], model.forward
    names = list(inspect.signature(forward).parameters)

    def noted(*args: Any, **kwargs: Any) -> Any:
        batches.append(dict(zip(names, args, strict=False)) | kwargs)
        return forward(*args, **kwargs)

    with mock.patch.object(model, "forward", noted):  # The host's calls skip hooks.
        clf.predict_proba(dataset)
    return read(sample(model, iter(batches), samples), "logits")


class BALD(QueryStrategy):
    _method: Greedy | TopK = TOP_K

    def __init__(self, dropout_samples: int = 10) -> None:
        self.dropout_samples = checks.count("dropout_samples", dropout_samples, least=2)

    def query(
        self,
        clf: Any,
        dataset: Any,
        indices_unlabeled: Any,
        indices_labeled: Any,
        y: Any,
        n: int = 10,
    ) -> np.ndarray:
        self._validate_query_input(indices_unlabeled, n)
        if getattr(clf, "multi_label", False):
            raise ValueError(
                f"{self} needs one label for each text, but the classifier is multi-label"
            )
        indices = np.asarray(indices_unlabeled)
        pool = _predict(clf, dataset[indices], self.dropout_samples)
        picks: np.ndarray = indices[Selection(pool, n, self._method).batch.indices.numpy()]
        return picks

    def __str__(self) -> str:
        return f"{type(self).__name__}(dropout_samples={self.dropout_samples})"


class BatchBALD(BALD):
    _method = GREEDY

    def __init__(self, dropout_samples: int = 100) -> None:
        super().__init__(dropout_samples)
