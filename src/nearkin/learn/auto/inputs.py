"""Reading and checking what the Auto estimators are given."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.utils import column_or_1d

from nearkin.arrays import Array
from nearkin.columns.frames import is_null, table_of
from nearkin.columns.meanings import CATEGORY, NUMBER, TEXT, Columns, Meaning, decide
from nearkin.columns.notes import TableError
from nearkin.columns.numbers import NumberReader
from nearkin.columns.table import Table
from nearkin.learn.auto.features import Feature, usual_decimal
from nearkin.search.checks import check_unmasked

_PLAIN = Meaning(NUMBER)
_REMEDIES = {
    "categorical": "If the column holds categories, name it in `categorical`",
    "decimal": "Convert the column to numbers first",
    "day_first": "Convert the column to dates first",
}


@contextmanager
def _advising() -> Iterator[None]:
    try:
        yield
    except TableError as error:
        advice = _REMEDIES.get(error.note.remedy or "")
        raise ValueError(f"{error}. {advice}" if advice else str(error)) from None


def feature_names(columns: Columns) -> list[str]:
    return columns.names or [f"x{index}" for index in range(len(columns))]


def _stated_kinds(names: list[str], categorical: Any, text: Any) -> dict[int, str]:
    """What the parameters say, by name, position or mask."""
    kinds: dict[int, str] = {}
    for kind, parameter, given in ((CATEGORY, "categorical", categorical), (TEXT, "text", text)):
        if given is None:
            continue
        for column in np.flatnonzero(given) if np.asarray(given).dtype == bool else given:
            if column not in (names if isinstance(column, str) else range(len(names))):
                raise ValueError(f"{parameter} names the column {column!r}, which X does not have")
            kinds[names.index(column) if isinstance(column, str) else int(column)] = kind
    return kinds


def training_columns(X: Any, categorical: Any, text: Any) -> tuple[Columns, list[str]]:
    """The columns of ``X`` with their meanings, and notes on what was decided."""
    if isinstance(X, Columns):
        return X, []
    table = table_of(X)
    names = table.names if table.has_names else [f"x{index}" for index in range(len(table.names))]
    kinds, reader = _stated_kinds(names, categorical, text), NumberReader(table)
    with _advising():
        decided = [decide(reader, position, kinds.get(position)) for position in range(len(names))]
    meanings, values, notes = zip(*decided, strict=True)
    columns = Columns(values, list(meanings), names if table.has_names else None)
    return columns, [note.text for some in notes for note in some]


def _are_plain(X: Any, features: list[Feature]) -> bool:
    """Whether ``X`` is floats that need no reading."""
    is_floats = type(X) is np.ndarray and X.dtype.kind == "f" and X.shape[1:] == (len(features),)
    return (
        is_floats
        and len(X) > 0
        and all(one.meaning == _PLAIN for one in features)
        and not np.isinf(X).any()
    )


def new_columns(X: Any, model: Any) -> Columns:
    """The columns of ``X`` as a fitted model means them."""
    features, meanings = model.features_, [feature.meaning for feature in model.features_]
    if isinstance(X, Columns):
        return X
    if _are_plain(X, features):
        return Columns(X.T.astype(np.float64), meanings)
    table = table_of(X)
    positions = (
        model.table_.match(table) if hasattr(model, "table_") else _same_columns(table, model)
    )
    reader = NumberReader(table, usual=usual_decimal(features))
    readers = [feature.reader() for feature in features]
    with _advising():
        values = [
            one.read(reader, position) for one, position in zip(readers, positions, strict=True)
        ]
    for notice in filter(None, (one.units.notice for one in readers)):
        warnings.warn(notice, stacklevel=2)
    return Columns(values, meanings)


def _same_columns(table: Table, model: Any) -> range:
    """A model that was fitted in Python keeps scikit-learn's rule: the same columns, in order."""
    fitted = list(getattr(model, "feature_names_in_", table.names))
    if table.has_names and table.names != fitted:
        _refuse_names(table.names, fitted)
    if len(table.names) != model.n_features_in_:
        raise ValueError(
            f"X has {len(table.names)} features, but {type(model).__name__} is expecting "
            f"{model.n_features_in_} features as input"
        )
    return range(len(table.names))


def complete_target(y: Any, estimator: str) -> Array:
    if y is None:
        raise ValueError(f"{estimator} requires y to be passed, but the target y is None")
    check_unmasked(y, "y")
    given = np.array(y, object) if isinstance(y, list) else np.asarray(y)
    for row, value in enumerate(given.flat if given.dtype == object else ()):
        if is_null(value):
            raise ValueError(f"y is missing (NaN or None) at row {row}; leave such rows out")
    return column_or_1d(y, warn=True)


def _refuse_names(given: list[str], fitted: list[str]) -> None:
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


def group_codes(groups: Any, count: int) -> Array:
    """A number for each row's group. A row with none is a group of its own."""
    labels = np.asarray(groups, object)
    if labels.shape != (count,):
        raise ValueError(
            f"groups must have a label for each of the {count:,} rows, not shape {labels.shape}"
        )
    codes: dict[Any, int] = {}
    return np.array(
        [
            -1 - row if is_null(label) else codes.setdefault(label, len(codes))
            for row, label in enumerate(labels)
        ]
    )
