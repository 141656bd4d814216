"""The array types that every layer speaks of."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Matrix: TypeAlias = Any  # a 2-D float32 or float64 array, or a canonical scipy.sparse.csr_array


def is_sparse(data: Any) -> bool:
    # Whoever has a sparse matrix has imported its module.
    module = None if type(data) is np.ndarray else sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(data)


def is_pandas_frame(data: Any) -> bool:
    return type(data) is getattr(sys.modules.get("pandas"), "DataFrame", None)


# What a kernel is given for an array that is absent.
NO_INT32, NO_INT64, NO_FLOATS = np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0)
