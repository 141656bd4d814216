"""scikit-learn's checks of parameters and rows, skipped where they would only cost time."""

from functools import cache
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from nearkin.search.checks import is_finite

_SIMPLE = frozenset({type(None), bool, int, float, str})
_MOST_REMEMBERED = 1000
_accepted: set[tuple[Any, ...]] = set()


@cache
def _parameter_names(kind: Any) -> list[str]:
    return kind._get_param_names()


class Estimator(BaseEstimator):
    def _validate_params(self) -> None:
        """Checking takes longer than a small fit, so accepted sets of simple values are kept."""
        kind: Any = type(self)
        values = [getattr(self, name) for name in _parameter_names(kind)]
        kinds = list(map(type, values))
        key = (kind, *kinds, *values) if _SIMPLE.issuperset(kinds) else None
        if key not in _accepted:
            super()._validate_params()
            if key and len(_accepted) < _MOST_REMEMBERED:
                _accepted.add(key)

    def _takes_as_is(self, X: Any, is_fitting: bool) -> bool:
        """Whether ``validate_data`` would do nothing but note or compare the number of columns."""
        return (
            type(X) is np.ndarray
            and X.ndim == 2
            and X.dtype in (np.float64, np.float32)
            and X.size > 0
            and "feature_names_in_" not in vars(self)
            and (is_fitting or X.shape[1] == self.n_features_in_)
            and is_finite(X, self.n_jobs)
        )
