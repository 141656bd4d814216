"""scikit-learn's checks of parameters and rows, skipped where they would only cost time."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from nearkin.arrays import Array, is_pandas_frame
from nearkin.search import fast_paths
from nearkin.search.checks import check_unmasked, check_unrounded, from_lists, is_finite
from nearkin.sklearn_internals import check_constraints, parameter_names

NO_TARGET = "no_validation"
_SIMPLE = frozenset({type(None), bool, int, float, str})
_NUMBERS = frozenset(map(np.dtype, np.typecodes["AllInteger"] + "fd"))
_MAX_REMEMBERED = 1000
_accepted: set[tuple[Any, ...]] = set()


def check_fitted(estimator: Any, attribute: str) -> None:
    if attribute not in vars(estimator):
        check_is_fitted(estimator, attribute)


def is_finite_array(values: Any, n_jobs: int | None = 1) -> bool:
    if type(values) is not np.ndarray or values.dtype not in _NUMBERS:
        return False
    return values.dtype.kind != "f" or is_finite(values, n_jobs)


def validated(estimator: Any, X: Any, y: Any = NO_TARGET, **options: Any) -> Any:
    """scikit-learn's ``validate_data``, which would drop masks and round large integers."""
    check_unmasked(X, "X")
    check_unmasked(y, "y")
    result = validate_data(estimator, X, y, **options)
    check_unrounded(X, result if y is NO_TARGET else result[0], "X")
    return result


class Estimator(BaseEstimator):
    def _check_parameters(self) -> None:
        """Checking takes longer than a small fit, so accepted sets of simple values are kept."""
        kind: Any = type(self)
        values = [getattr(self, name) for name in parameter_names(kind)]
        kinds = list(map(type, values))
        key = (kind, *kinds, *values) if _SIMPLE.issuperset(kinds) else None
        if key not in _accepted or not fast_paths.takes("remembered_parameters"):
            check_constraints(self)
            if key and len(_accepted) < _MAX_REMEMBERED:
                _accepted.add(key)

    def _plain_rows(self, X: Any, is_fitting: bool) -> Array | None:
        """Do what ``validate_data`` would, if it would neither object nor warn. Else None."""
        if not fast_paths.takes("plain_rows"):
            return None
        given, names = X, None
        if is_pandas_frame(X):
            labels = X.columns.tolist()
            kinds = set(map(type, labels))
            is_plain = kinds in ({str}, {int}) and len(set(labels)) == len(labels)
            if not (is_plain and _NUMBERS.issuperset(X.dtypes.tolist())):
                return None
            X, names = X.to_numpy(), labels if str in kinds else None
        elif (packed := from_lists(X)) is not None:
            X = packed
        if not (is_finite_array(X, self.n_jobs) and X.ndim == 2 and X.size):
            return None
        check_unrounded(given, X, "X")
        state = self.__dict__
        if is_fitting:
            state["n_features_in_"] = X.shape[1]
            state.pop("feature_names_in_", None)
            if names:
                state["feature_names_in_"] = np.array(names, object)
            return X
        fitted = list(state["feature_names_in_"]) if "feature_names_in_" in state else None
        return X if names == fitted and X.shape[1] == self.n_features_in_ else None
