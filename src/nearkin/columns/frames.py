"""Arrays, lists and data frames as tables."""

from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.arrays import Array
from nearkin.columns.table import IN_MEMORY, Table, typed_table


def is_null(value: Any) -> bool:
    if isinstance(value, str | np.ndarray):
        return False
    is_unequal = value != value
    return value is None or is_unequal is value or bool(is_unequal)  # pandas' NA compares as itself


def _from_objects(values: Any) -> Any:
    known = [None if is_null(value) else value for value in values]
    kinds = set(map(type, known)) - {type(None)}
    if len(kinds) > 1 and all(
        issubclass(kind, int | float | np.number | np.bool_) for kind in kinds
    ):
        # Arrow would not mix truth values with numbers.
        known = [int(value) if isinstance(value, bool | np.bool_) else value for value in known]
    try:
        return pa.array(known)
    except pa.ArrowException, OverflowError, TypeError:  # values of several types
        return pa.array([None if value is None else str(value) for value in known])


def _from_array(values: Array) -> Any:
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if values.dtype.kind in "biuf":
        return pa.array(
            values.astype(
                values.dtype if values.dtype.kind in "iu" and values.dtype.isnative else np.float64
            )
        )
    if values.dtype.kind in "mM":
        unit = "ns" if np.datetime_data(values.dtype)[0] == "ns" else "us"
        return pa.array(values.astype(f"{values.dtype.kind}8[{unit}]"))
    return _from_objects(values.tolist())


def _from_series(series: Any) -> Any:
    if series.dtype.is_float() or series.dtype in (nw.Object, nw.Unknown):
        with suppress(pa.ArrowException, TypeError, OverflowError):
            if series.dtype == nw.Unknown:  # such as pandas' periods
                return series.to_arrow()
        return _from_array(series.to_numpy())
    try:
        cells = series.to_arrow()
    except pa.ArrowException, TypeError, OverflowError:
        return _from_objects(series.to_list())
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def table_of(X: Any) -> Table:
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and min(frame.shape):
        names = frame.columns if all(isinstance(name, str) for name in frame.columns) else None
        return typed_table(IN_MEMORY, names, list(map(_from_series, frame.iter_columns())))
    from sklearn.utils import check_array

    # A list may mix numbers and text, which NumPy would all make text.
    values = np.array(X, object) if isinstance(X, list | tuple) else X
    values = check_array(values, dtype=None, ensure_all_finite=False, input_name="X")
    columns = list(map(_from_array, values.T))
    if np.ma.is_masked(X):
        columns = [
            pc.if_else(mask, None, cells) for mask, cells in zip(X.mask.T, columns, strict=True)
        ]
    return typed_table(IN_MEMORY, None, columns)
