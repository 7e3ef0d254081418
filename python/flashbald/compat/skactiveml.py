"""BatchBALD for scikit-activeml."""

from typing import Any

import numpy as np
from skactiveml import pool
from sklearn.base import clone
from sklearn.utils import check_random_state

from flashbald.compat.hosted import GREEDY, Selection, read


def _select(probas: Any, size: int, configurations: int | None, random_state: Any) -> Selection:
    probas = np.asarray(probas)
    if probas.ndim != 3:
        raise ValueError(f"probas must be [members, points, classes], not {list(probas.shape)}")
    seed = int(check_random_state(random_state).randint(2**31))
    configurations = len(probas) if configurations is None else configurations
    return Selection(read(probas.swapaxes(0, 1), "probs"), size, GREEDY, configurations, seed)


def batch_bald(
    probas: Any,
    batch_size: int,
    n_MC_samples: int | None = None,
    random_state: Any = None,
    eps: float = 1e-7,
) -> np.ndarray:
    """`[b, N]` utilities from `[T, N, C]` probabilities. Zeros need no `eps`."""
    return _select(probas, batch_size, n_MC_samples, random_state).utilities().numpy()


class BatchBALD(pool.BatchBALD):
    def query(
        self,
        X: Any,
        y: Any,
        ensemble: Any,
        fit_ensemble: bool = True,
        sample_weight: Any = None,
        candidates: Any = None,
        batch_size: int = 1,
        return_utilities: bool = False,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Utilities take every point's gain, so a query is much faster without them."""
        X, y, candidates, batch_size, return_utilities = self._validate_data(
            X, y, candidates, batch_size, return_utilities
        )
        points, mapping = self._transform_candidates(candidates, X, y)
        listed = isinstance(ensemble, (list, tuple, np.ndarray))
        models = list(ensemble) if listed else [ensemble]
        if fit_ensemble:
            weights = {} if sample_weight is None else {"sample_weight": sample_weight}
            models = [clone(model).fit(X, y, **weights) for model in models]
        probas = self._predict(models if listed else models[0], points)
        chosen = _select(probas, batch_size, self.n_MC_samples, self.random_state_)
        picks = chosen.batch.indices.numpy()
        picks = picks if mapping is None else mapping[picks]
        if not return_utilities:
            return picks
        if mapping is None:
            return picks, chosen.utilities().numpy()
        utilities = np.full((len(picks), len(X)), np.nan)
        utilities[:, mapping] = chosen.utilities().numpy()
        return picks, utilities

    def _predict(self, ensemble: Any, points: np.ndarray) -> Any:
        if isinstance(ensemble, list):
            return self._aggregate_predict_probas(points, ensemble, ensemble)
        if (name := self.sample_predictions_method_name) is not None:
            return getattr(ensemble, name)(points, **self.sample_predictions_dict or {})
        if not hasattr(ensemble, "estimators_"):
            raise TypeError(
                "ensemble must be a list of classifiers, or one that has `estimators_` once it is "
                "fitted, unless sample_predictions_method_name is set"
            )
        return self._aggregate_predict_probas(points, ensemble, ensemble.estimators_)
