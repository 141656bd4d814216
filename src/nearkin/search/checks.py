"""Turning what callers pass into what the engines take, or into a clear error."""

import sys
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a 2-D float32 or float64 array, or a canonical scipy.sparse.csr_array

MOST_ROWS = 2**31 - 64
MOST_DENSE_COLUMNS = 2**20
MOST_SPARSE_COLUMNS = 2**28
_CHECKED_AT_ONCE = 1 << 18
_ALWAYS_FITS = 1 << 28


def is_sparse(data: Any) -> bool:
    # Whoever has a sparse matrix has imported its module.
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data)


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
    kind, size = values.dtype.kind, values.dtype.itemsize
    if kind in "OUS":
        return _objects_as_floats(values, name)
    if kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}")
    with np.errstate(over="ignore", invalid="ignore"):
        floats = values.astype(
            np.float32 if size <= (4 if kind == "f" else 2) else float, copy=False
        )
        if size > (8 if kind == "f" else 4):
            changed = (floats.astype(values.dtype) != values) & (values == values)
            if changed.any():
                index = int(changed.argmax())
                where = _cell(values, index, sparse)
                raise ValueError(f"{name}: {values.flat[index]} {where} does not fit float64")
    return floats


def _check_finite(values: Array, name: str, allow_nan: bool, sparse: Any = None) -> None:
    step = max(_CHECKED_AT_ONCE * len(values) // max(values.size, 1), 1)
    for start in range(0, len(values), step):
        block = values[start : start + step]
        good = ~np.isinf(block) if allow_nan else np.isfinite(block)
        if not good.all():
            index = int(good.argmin()) + start * (values.size // len(values))
            what = "NaN" if np.isnan(values.flat[index]) else "infinity"
            raise ValueError(f"{name} contains {what} {_cell(values, index, sparse)}")


def _check_shape(shape: tuple[int, ...], name: str, width: int | None, most_columns: int) -> None:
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
    if shape[0] > MOST_ROWS or shape[1] > most_columns:
        limits = f"{MOST_ROWS} rows and {most_columns} columns"
        raise ValueError(f"{name} has shape {shape}; the limit is {limits}")


def _as_sparse(data: Any, name: str, width: int | None, allow_nan: bool) -> Matrix:
    from scipy.sparse import csr_array

    _check_shape(data.shape, name, width, MOST_SPARSE_COLUMNS)
    rows = csr_array(data, copy=True)
    try:
        rows.check_format()
    except ValueError as error:
        raise ValueError(f"{name} is a damaged sparse matrix: {error}") from None
    rows.sum_duplicates()
    rows.data = _as_floats(rows.data, name, rows)
    _check_finite(rows.data, name, allow_nan, rows)
    rows.eliminate_zeros()
    return rows


def as_matrix(data: Any, name: str, width: int | None = None, allow_nan: bool = False) -> Matrix:
    """Check rows of numbers. A dense result may share memory with ``data``."""
    if is_sparse(data):
        return _as_sparse(data, name, width, allow_nan)
    try:
        values = np.asarray(data)
    except ValueError:
        raise ValueError(f"{name} must have the same number of columns in every row") from None
    _check_shape(values.shape, name, width, MOST_DENSE_COLUMNS)
    if values.dtype.kind in "US" and not isinstance(data, np.ndarray):
        values = np.asarray(data, dtype=object)  # to blame the word, not the numbers around it
    if (mask := getattr(data, "_mask", None)) is not None and np.any(mask):
        raise ValueError(f"{name} has a masked value {_cell(values, int(np.argmax(mask)))}")
    values = _as_floats(values, name)
    _check_finite(values, name, allow_nan)
    return values


def check_count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, got {value!r}")
    return int(value)


def as_radii(radius: Any, name: str, queries: int, allow_negative: bool = False) -> Array:
    """One float64 for all queries, or one each."""
    radii = np.asarray(radius)
    if radii.dtype.kind not in "iuf" or radii.ndim > 1 or radii.size not in (1, queries):
        raise ValueError(f"{name} must be a number, or one for each of the {queries} queries")
    radii = radii.astype(np.float64).reshape(-1)
    if not (radii >= (-np.inf if allow_negative else 0)).all():
        raise ValueError(f"{name} must not be negative or NaN")
    return radii


def free_memory() -> int:
    import psutil

    free = psutil.virtual_memory().available
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free = min(free, cap - process.memory_info().vms)
    return free


def check_fits(size: int, what: str, advice: str) -> None:
    """Refuse a result of ``size`` bytes that would exhaust the memory."""
    if size > _ALWAYS_FITS and size > (free := free_memory()):
        raise ValueError(
            f"{what} would need {size / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB are free; {advice}"
        )
