"""The private parts of scikit-learn that nearkin uses. pyproject.toml bounds their versions."""

from functools import cache
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils._param_validation import HasMethods, Interval, MissingValues, StrOptions
from sklearn.utils.validation import _check_sample_weight as check_sample_weight

__all__ = [
    "HasMethods",
    "Interval",
    "MissingValues",
    "StrOptions",
    "check_constraints",
    "check_sample_weight",
    "parameter_names",
]


@cache
def parameter_names(kind: Any) -> list[str]:
    return kind._get_param_names()


def check_constraints(estimator: BaseEstimator) -> None:
    """Check the parameters against the class's ``_parameter_constraints``."""
    BaseEstimator._validate_params(estimator)
