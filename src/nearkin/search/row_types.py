"""Giving a user's metric the kind of rows that it was written for.

A function gets float64, in which no difference wraps around. One that refuses floats, as ``a ^ b``
does, gets the integers that the rows came as. Rows of a sparse matrix stay matrices, for which
``*`` is the matrix product.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.arrays import Matrix, is_sparse


@dataclass(frozen=True)
class _Converting:
    function: Callable[..., float]
    dtype: Any
    sparse_type: type | None

    def _converted(self, row: Matrix) -> Matrix:
        with np.errstate(invalid="ignore"):
            converted = row.astype(self.dtype)
        if (converted != row).sum():  # a query that the type cannot hold is never rounded
            converted = row
        return self.sparse_type(converted) if self.sparse_type else converted

    def __call__(self, query: Matrix, row: Matrix, /, **keywords: Any) -> float:
        return self.function(self._converted(query), self._converted(row), **keywords)


def for_given_rows(
    function: Callable[..., float], keywords: dict[str, Any], given: Any, first: Matrix
) -> Callable[..., float]:
    """``function`` for float64 rows. ``first`` is the first of the ``given`` ones, as a table."""
    module = sys.modules.get("scipy.sparse")
    sparse_type = module.csr_matrix if module and isinstance(given, module.spmatrix) else None
    on_floats = _Converting(function, np.float64, sparse_type) if sparse_type else function
    dtype = (given if is_sparse(given) else np.asarray(given)).dtype
    if dtype.kind not in "biu":
        return on_floats
    row = first if is_sparse(first) else first[0]
    for candidate in (on_floats, _Converting(function, dtype, sparse_type)):
        with suppress(Exception):  # if both fail, the search raises the error
            candidate(row.astype(np.float64), row.astype(np.float64), **keywords)
            return candidate
    return on_floats
