"""Turning what callers pass into what the engines take, or into a clear error."""

import math
import struct
import sys
from functools import cache
from itertools import starmap
from numbers import Integral
from typing import Any

import numpy as np

from nearkin import forks
from nearkin.arrays import NARROW_TYPES, Array, Matrix, is_pandas_frame, is_sparse, widened
from nearkin.limits import free_memory
from nearkin.search import threads

MAX_ROWS = 2**31 - 64
MAX_DENSE_COLUMNS = 2**20
MAX_SPARSE_COLUMNS = 2**28
_CHECKED_AT_ONCE = 1 << 19
_MAX_SUMMED = 32
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
_ALWAYS_FITS = 1 << 26
_MIN_PACKED_ROWS = 20


def _cell(values: Array, index: int, sparse: Any = None) -> str:
    if sparse is None:
        row, column = divmod(index, values.shape[1])
    else:
        row, column = np.searchsorted(sparse.indptr, index, "right") - 1, sparse.indices[index]
    return f"at row {row}, column {column}"


def _objects_as_floats(values: Array, name: str) -> Array:
    floats = np.empty(values.size)
    for index, value in enumerate(values.flat):
        try:
            if isinstance(value, str | bytes | complex):
                raise TypeError
            floats[index] = number = float(value)
            if isinstance(value, Integral) and int(number) != int(value):
                raise OverflowError
        except (TypeError, ValueError, OverflowError) as error:
            problem = "does not fit float64" if type(error) is OverflowError else "is not a number"
            shown = repr(value.item() if isinstance(value, np.generic) else value)[:40]
            raise ValueError(f"{name}: {shown} {_cell(values, index)} {problem}") from None
    return floats.reshape(values.shape)


def _as_floats(values: Array, name: str, sparse: Any = None) -> Array:
    if values.dtype in _FLOATS:
        return values
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind in "OUS":
        return _objects_as_floats(values, name)
    if kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}")
    if size <= (4 if kind == "f" else 2):
        return values.astype(np.float32)
    if kind != "f":
        largest = max(-int(values.min(initial=0)), int(values.max(initial=0)))
        if largest <= 2**53:
            return values.astype(np.float32 if largest <= 2**24 else np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        floats = values.astype(np.float64)
        changed = (floats.astype(values.dtype) != values) & (values == values)
    if changed.any():
        index = int(changed.argmax())
        where = _cell(values, index, sparse)
        raise ValueError(f"{name}: {values.flat[index]} {where} does not fit float64")
    return floats


def is_finite(values: Array, n_jobs: int | None = 1) -> bool:
    if values.dtype.kind != "f":
        return True
    if values.size <= _MAX_SUMMED and math.isfinite(sum(values.ravel().tolist())):
        return True
    if values.size <= _CHECKED_AT_ONCE:
        return np.count_nonzero(np.isfinite(values)) == values.size
    values = values.T if values.flags.f_contiguous else values
    values = values.reshape(-1) if values.flags.c_contiguous else values
    blocks = threads.blocks(len(values), _CHECKED_AT_ONCE * len(values) // values.size)
    workers = threads.thread_count(n_jobs, values.size / 4)
    return all(threads.map_threads(lambda part: np.isfinite(values[part]).all(), blocks, workers))


def check_finite(
    values: Array, name: str, allow_nan: bool, n_jobs: int | None, sparse: Any = None
) -> None:
    if is_finite(values, n_jobs):
        return
    is_bad = np.isinf(values) if allow_nan else ~np.isfinite(values)
    if is_bad.any():
        index = int(is_bad.argmax())
        what = "NaN" if np.isnan(values.flat[index]) else "infinity"
        raise ValueError(f"{name} contains {what} {_cell(values, index, sparse)}")


def _check_shape(shape: tuple[int, ...], name: str, width: int | None, max_columns: int) -> None:
    if len(shape) != 2:
        hint = f"; use {name}.reshape(1, -1) for one row, or (-1, 1) for one column"
        raise ValueError(
            f"{name} must be a 2D array of rows and columns, got shape {shape}"
            + (hint if len(shape) == 1 else "")
        )
    if width is not None and shape[1] != width:
        raise ValueError(f"{name} has {shape[1]} columns, but the indexed rows have {width}")
    if shape[1] == 0:
        raise ValueError(f"{name} has no columns")
    if shape[0] > MAX_ROWS or shape[1] > max_columns:
        limits = f"{MAX_ROWS} rows and {max_columns} columns"
        raise ValueError(f"{name} has shape {shape}; the limit is {limits}")


def _as_sparse(data: Any, name: str, width: int | None, allow_nan: bool) -> Matrix:
    from scipy.sparse import csr_array

    _check_shape(data.shape, name, width, MAX_SPARSE_COLUMNS)
    rows = csr_array(data, copy=True)
    try:
        rows.check_format()
    except ValueError as error:
        raise ValueError(f"{name} is a damaged sparse matrix: {error}") from None
    rows.sum_duplicates()
    rows.data = _as_floats(rows.data, name, rows)
    check_finite(rows.data, name, allow_nan, 1, rows)
    rows.eliminate_zeros()
    return rows


def check_unmasked(data: Any, name: str) -> None:
    """Refuse masked values, which NumPy would turn into whatever lies under the mask."""
    masked = sys.modules.get("numpy.ma")
    first = data[0] if isinstance(data, list | tuple) and data else data
    if masked and isinstance(first, masked.MaskedArray):
        mask = masked.getmaskarray(masked.asarray(data))
        if mask.any():
            where = _cell(mask.reshape(len(np.atleast_1d(mask)), -1), int(mask.argmax()))
            raise ValueError(f"{name} has a masked value {where}")


@cache
def _may_hold_large_integers(dtype: Any) -> bool:
    return not str(dtype).lower().startswith(("float", "double", "bool", "int8", "uint8"))


def check_unrounded(data: Any, rows: Matrix, name: str) -> None:
    """Refuse integers that were changed, or would be, on the way from ``data`` to float ``rows``.

    Rows that differ only in such integers would be at a distance of 0.
    """
    if is_sparse(data):
        if data.dtype.kind in "iu":
            _as_floats((compressed := data.tocsr()).data, name, compressed)
        return
    dtypes = [data.dtype] if isinstance(data, np.ndarray) else getattr(data, "dtypes", [object])
    if not rows.size or not any(map(_may_hold_large_integers, set(dtypes))):
        return
    if np.fmin.reduce(rows, axis=None) > -(2**53) and np.fmax.reduce(rows, axis=None) < 2**53:
        return
    with forks.postponed:
        import narwhals.stable.v2 as nw

    frame = nw.from_native(data, eager_only=True, pass_through=True)
    cells = np.array(frame.rows() if isinstance(frame, nw.DataFrame) else data, object)
    _objects_as_floats(np.where(np.abs(rows) >= 2**53, cells, 0), name)


def from_lists(data: Any) -> Array | None:
    """Rows that start with a float, two or three times as fast as NumPy reads them."""
    is_long = type(data) is list and len(data) >= _MIN_PACKED_ROWS
    if not (is_long and type(data[0]) in (list, tuple) and data[0] and type(data[0][0]) is float):
        return None
    if not set(map(type, data)) <= {list, tuple}:
        return None
    try:
        packed = bytearray().join(starmap(struct.Struct(f"{len(data[0])}d").pack, data))
    except struct.error, OverflowError:  # which NumPy's reading will explain
        return None
    return np.frombuffer(packed).reshape(len(data), -1)


def as_numbers(data: Any, name: str, width: int | None = None, allow_nan: bool = False) -> Matrix:
    """``as_matrix``, but narrow types stay, and dense values are not checked to be finite."""
    if is_sparse(data):
        return _as_sparse(data, name, width, allow_nan)
    try:
        values = data.to_numpy() if is_pandas_frame(data) else from_lists(data)  # much sooner
        values = np.asarray(data) if values is None else values
    except ValueError:
        raise ValueError(f"{name} must have the same number of columns in every row") from None
    _check_shape(values.shape, name, width, MAX_DENSE_COLUMNS)
    if values.dtype.kind in "US" and not isinstance(data, np.ndarray):
        values = np.asarray(data, dtype=object)  # to blame the word, not the numbers around it
    check_unmasked(data, name)
    if values.dtype in NARROW_TYPES:
        return values
    floats = _as_floats(values, name)
    if values.dtype.kind == "f" and values is not data:
        check_unrounded(data, floats, name)
    return floats


def as_matrix(
    data: Any, name: str, width: int | None = None, allow_nan: bool = False, n_jobs: int | None = 1
) -> Matrix:
    """Check rows of numbers. A dense result may share memory with ``data``."""
    rows = widened(as_numbers(data, name, width, allow_nan))
    if type(rows) is np.ndarray:
        check_finite(rows, name, allow_nan, n_jobs)
    return rows


def check_count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, got {value!r}")
    return int(value)


def as_radii(radius: Any, name: str, queries: int, allow_negative: bool = False) -> Array:
    """One float64 for all queries, or one each."""
    check_unmasked(radius, name)
    radii = np.asarray(radius)
    if radii.dtype.kind not in "iuf" or radii.ndim > 1 or radii.size not in (1, queries):
        raise ValueError(f"{name} must be a number, or one for each of the {queries} queries")
    radii = radii.astype(np.float64).reshape(-1)
    if not (radii >= (-np.inf if allow_negative else 0)).all():
        raise ValueError(f"{name} must not be negative or NaN")
    return radii


def check_fits(size: int, what: str, advice: str) -> None:
    """Refuse a result of ``size`` bytes that would exhaust the memory."""
    if size > _ALWAYS_FITS and size > (free := free_memory()):
        raise ValueError(
            f"{what} would need {size / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB are free; {advice}"
        )
