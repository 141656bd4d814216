"""The array types that every layer speaks of."""

import mmap
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Matrix = Any  # a 2-D array of floats or a narrow type, or a canonical csr_array


def is_sparse(data: Any) -> bool:
    # Whoever has a sparse matrix has imported its module.
    module = None if type(data) is np.ndarray else sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(data)


def is_pandas_frame(data: Any) -> bool:
    return type(data) is getattr(sys.modules.get("pandas"), "DataFrame", None)


# What a kernel is given for an array that is absent.
NO_INT32, NO_INT64, NO_FLOATS = np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0)
NO_FLAGS = np.empty(0, bool)

# Rows of these types are stored as they come. Each widens to float32 exactly.
NARROW_TYPES = np.dtype(np.float16), np.dtype(np.int8), np.dtype(np.uint8)


def widened(rows: Matrix) -> Matrix:
    """Stored rows as float32 or float64, which is what queries and NumPy's arithmetic need."""
    return rows.astype(np.float32) if rows.dtype.itemsize < 4 else rows


def as_stored(rows: Matrix) -> Matrix:
    """Rows as kernels read them. Numba has no float16, so uint16 stands for it."""
    return rows.view(np.uint16) if rows.dtype.char == "e" else rows


def is_mapped(rows: Matrix) -> bool:
    return isinstance(getattr(rows, "base", None), mmap.mmap)
