"""Heuristics for baal, on `[N, C, T]` predictions."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from baal.active import heuristics
from scipy.special import expit

from flashbald.compat.hosted import GREEDY, Selection, read
from flashbald.selection.kinds import AmbiguousKind
from flashbald.selection.predictions import Predictions


def _run[R](work: Callable[[Predictions], R], predictions: np.ndarray) -> R:
    """Reads the values as baal does: all that are not probabilities are logits, and one class
    stands for two. Each place of a map is a point."""
    if predictions.ndim < 3:
        raise ValueError(
            f"predictions must be [points, classes, ..., samples], not {list(predictions.shape)}"
        )
    if predictions.shape[1] == 1:
        p = predictions if 0 <= predictions.min() <= predictions.max() <= 1 else expit(predictions)
        predictions = np.concatenate([1 - p, p], 1)
    values = np.moveaxis(predictions, 1, -1)
    values = values.reshape(-1, *values.shape[-2:])
    try:
        return work(read(values, None))
    except AmbiguousKind:
        return work(read(values, "logits"))


class BALD(heuristics.BALD):
    def compute_score(self, predictions: Any, target_predictions: Any = None) -> np.ndarray:
        values = np.asarray(predictions)
        scores: torch.Tensor = _run(lambda pool: pool.survey("bald", pool.precise), values)
        return scores.numpy().reshape(len(values), *values.shape[2:-1])


class BatchBALD(heuristics.BatchBALD):
    """`num_samples` is the batch size, and `num_draw` the configurations for each sample."""

    def get_ranks(
        self, predictions: Any, target_predictions: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The picks in order and then the other points; and the picks' running information."""
        chunks = isinstance(predictions, Iterator)
        values = np.concatenate(list(predictions)) if chunks else np.asarray(predictions)
        if values.ndim > 3:
            raise ValueError(
                f"BatchBALD needs [points, classes, samples], not {list(values.shape)}"
            )
        chosen = _run(
            lambda pool: Selection(pool, self.num_samples, GREEDY, self.num_draw * pool.samples),
            values,
        )
        picks = chosen.batch.indices.numpy()
        scores = np.zeros(len(values), np.promote_types(values.dtype, np.float32))
        scores[picks] = chosen.totals.numpy()
        return np.concatenate([picks, np.delete(np.arange(len(values)), picks)]), scores

    def compute_score(self, predictions: Any, target_predictions: Any = None) -> np.ndarray:
        return self.get_ranks(predictions)[1]
