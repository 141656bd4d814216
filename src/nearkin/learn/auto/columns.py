"""Arrays and data frames as plain columns: float64 with NaN, or objects that are text or None."""

import datetime
import re
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from nearkin.arrays import Array

_MISSING_WORDS = {"", "?", "na", "n/a", "#n/a", "null", "none"}


class Columns(list[Array]):
    """Columns that are already plain, which the Auto estimators take as they are."""

    def __init__(self, columns: list[Array], names: list[str] | None = None) -> None:
        super().__init__(columns)
        self.names = names

    def take(self, rows: Any) -> "Columns":
        return Columns([column[rows] for column in self], self.names)


def as_text(value: Any) -> str:
    """A category's name: the same for 3 and 3.0, and for True and 1."""
    if isinstance(value, bool | np.bool_) or value in ("True", "False"):
        return str(int(value in (True, "True")))
    if isinstance(value, float | np.floating):
        return str(int(value)) if float(value).is_integer() else f"{value:.7g}"
    return str(value)


def is_missing(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        raise ValueError("X has an array in a cell; give each of its values a column")
    is_unequal = value != value
    return value is None or is_unequal is value or bool(is_unequal)  # pandas' NA compares as itself


def _from_objects(values: Any, are_categories: bool = False) -> Array:
    known = [None if type(value) is not str and is_missing(value) else value for value in values]
    kinds = set(map(type, known)) - {type(None)}
    are_numbers = all(
        issubclass(kind, Real | np.bool_) or kind.__name__ == "Decimal" for kind in kinds
    )
    if are_numbers and not are_categories:
        return np.array([np.nan if value is None else value for value in known], np.float64)
    if all(issubclass(kind, datetime.date) for kind in kinds) and not are_categories:
        return _from_array(np.array(known, "datetime64[us]"))
    return np.array([None if value is None else as_text(value) for value in known], object)


def _from_array(values: Array) -> Array:
    if values.dtype.kind in "mM":
        elapsed = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
        return elapsed / np.timedelta64(1, "D")
    if (
        values.dtype.kind in "iu"
        and len(values)
        and max(int(values.max()), -int(values.min())) > 2**53
    ):
        return values.astype(str).astype(object)  # as floats, such codes would merge
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    return (
        values.astype(np.float64) if values.dtype.kind in "biuf" else _from_objects(values.tolist())
    )


def _from_series(series: Any) -> Array:
    if series.dtype == nw.Datetime and series.dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    if series.dtype in (nw.Categorical, nw.Enum):
        return _from_objects(series.to_list(), are_categories=True)
    return _from_array(series.to_numpy())


def to_texts(column: Array) -> Array:
    if column.dtype == object:
        return column
    distinct, places = np.unique(column, return_inverse=True)
    texts = [None if np.isnan(value) else as_text(value) for value in distinct]
    return np.array(texts, object)[places]


def _number(text: str) -> float:
    is_date = re.match(r"\d{4}-\d\d-", text)
    return float(_from_array(np.array([text], "datetime64[us]"))[0] if is_date else text)


def to_numbers(column: Array, name: str) -> Array:
    if column.dtype == object:
        numbers = np.empty(len(column))
        for row, text in enumerate(column):
            try:
                numbers[row] = (
                    np.nan
                    if text is None or text.strip().lower() in _MISSING_WORDS
                    else _number(text)
                )
            except ValueError:
                raise ValueError(
                    f"X: {text!r} at row {row}, column {name} is not a number; if the column "
                    "holds categories, name it in `categorical`"
                ) from None
        column = numbers
    if (is_infinite := np.isinf(column)).any():
        raise ValueError(f"X contains infinity at row {is_infinite.argmax()}, column {name}")
    return column


def read_columns(X: Any) -> Columns:
    if isinstance(X, Columns):
        return X
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and min(frame.shape):
        names = frame.columns if all(isinstance(name, str) for name in frame.columns) else None
        return Columns([_from_series(series) for series in frame.iter_columns()], names)
    from sklearn.utils import check_array

    # A list may mix numbers and text, which NumPy would all make text.
    values = np.array(X, object) if isinstance(X, list | tuple) else X
    values = check_array(values, dtype=None, ensure_all_finite=False, input_name="X")
    columns = [_from_array(column) for column in values.T]
    for column, is_masked in zip(
        columns, np.ma.getmaskarray(X).T if np.ma.is_masked(X) else (), strict=False
    ):
        column[is_masked] = None
    return Columns(columns)
