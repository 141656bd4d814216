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


def given_kind(given: Any) -> tuple[str | None, bool]:
    """The integer type of a caller's rows, if they have one, and whether they are an spmatrix."""
    module = sys.modules.get("scipy.sparse")
    dtype = (given if is_sparse(given) else np.asarray(given)).dtype
    return (
        dtype.name if dtype.kind in "biu" else None,
        module is not None and isinstance(given, module.spmatrix),
    )


def for_given_rows(
    function: Callable[..., float],
    keywords: dict[str, Any],
    first: Matrix,
    dtype: str | None,
    was_spmatrix: bool,
) -> Callable[..., float]:
    """``function`` for float64 rows. ``first`` is one of them, as a table."""
    sparse_type = sys.modules["scipy.sparse"].csr_matrix if was_spmatrix else None
    on_floats = _Converting(function, np.float64, sparse_type) if sparse_type else function
    if dtype is None:
        return on_floats
    row = first if is_sparse(first) else first[0]
    for candidate in (on_floats, _Converting(function, dtype, sparse_type)):
        with suppress(Exception):  # if both fail, the search raises the error
            candidate(row.astype(np.float64), row.astype(np.float64), **keywords)
            return candidate
    return on_floats
