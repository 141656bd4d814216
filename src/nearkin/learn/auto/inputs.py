"""Checking what the Auto estimators are given, in scikit-learn's words where it has any."""

from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from nearkin.arrays import Array
from nearkin.learn.auto import features
from nearkin.learn.auto.columns import Columns, is_missing
from nearkin.learn.auto.features import CATEGORY, TEXT
from nearkin.search.checks import check_unmasked


def column_roles(columns: Columns, names: list[str], categorical: Any, text: Any) -> list[str]:
    """As the parameters say, by name, position or mask; otherwise as the values suggest."""
    roles: dict[int, str] = {}
    for role, parameter, given in ((CATEGORY, "categorical", categorical), (TEXT, "text", text)):
        if given is None:
            continue
        for column in np.flatnonzero(given) if np.asarray(given).dtype == bool else given:
            if column not in (names if isinstance(column, str) else range(len(names))):
                raise ValueError(f"{parameter} names the column {column!r}, which X does not have")
            roles[names.index(column) if isinstance(column, str) else int(column)] = role
    return [roles.get(index) or features.infer_role(column) for index, column in enumerate(columns)]


def complete_target(y: Any, estimator: str) -> Array:
    if y is None:
        raise ValueError(f"{estimator} requires y to be passed, but the target y is None")
    check_unmasked(y, "y")
    given = np.array(y, object) if isinstance(y, list) else np.asarray(y)
    for row, value in enumerate(given.flat if given.dtype == object else ()):
        if is_missing(value):
            raise ValueError(f"y is missing (NaN or None) at row {row}; leave such rows out")
    return column_or_1d(y, warn=True)


def refuse_names(given: list[str], fitted: list[str]) -> None:
    message = "The feature names should match those that were passed during fit.\n"
    unseen, missing = sorted(set(given) - set(fitted)), sorted(set(fitted) - set(given))
    for title, names in (
        ("unseen at fit time", unseen),
        ("seen at fit time, yet now missing", missing),
    ):
        if names:
            message += f"Feature names {title}:\n" + "".join(f"- {name}\n" for name in names[:5])
    raise ValueError(
        message
        if unseen or missing
        else f"{message}Feature names must be in the same order as they were in fit.\n"
    )
