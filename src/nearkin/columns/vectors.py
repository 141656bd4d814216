"""Cells that hold a list of numbers, such as an embedding."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.arrays import Array
from nearkin.columns.cells import NO_VALUE, is_among, matches
from nearkin.columns.table import Table
from nearkin.columns.typed import as_text, is_vector

_NUMBER = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|NaN|\.\.\.)"
# Not (1, 2], which is an interval.
_LIST = (
    "^(?:"
    + "|".join(
        rf"\{ends[0]}\s*{_NUMBER}(?:[\s,;]+{_NUMBER})+[\s,]*\{ends[1]}"
        for ends in ("[]", "()", "{}")
    )
    + ")$"
)
_MIN_SHARE_ALIKE = 0.9  # of lists with one length; lists of many lengths are tags, and no vectors


def _lists(cells: Any) -> Any:
    """Lists of numbers or of their texts, with null for any other cell."""
    if is_vector(cells.type):
        return cells
    texts = pc.utf8_trim_whitespace(as_text(cells))
    inner = pc.utf8_slice_codeunits(pc.if_else(matches(texts, _LIST), texts, None), 1, -1)
    for separator in ",;":
        inner = pc.replace_substring(inner, separator, " ")
    return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(inner))


def _lengths(lists: Any) -> Array:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _has_value(cells: Any) -> Array:
    if is_vector(cells.type):
        return _lengths(cells) > 0
    return ~is_among(pc.utf8_trim_whitespace(as_text(cells)), (*NO_VALUE, "[]"))


def vector_size(cells: Any) -> int:
    """The length of the vectors that a column holds, or 0 if it holds none."""
    if not is_vector(cells.type) and not matches(cells, r"^\s*[\[({]").any():
        return 0
    lengths = _lengths(_lists(cells))[_has_value(cells)]
    counts = np.bincount(lengths, minlength=1)
    return (
        int(counts.argmax())
        if counts.max() >= min(_MIN_SHARE_ALIKE * len(lengths), len(lengths) - 1)
        else 0
    )


def read_vectors(table: Table, column: int, size: int) -> Array:
    """An array of shape (rows, size), with NaN for what is missing."""
    cells = table.columns[column]
    lists, has_value = _lists(cells), _has_value(cells)
    if not is_vector(cells.type):
        is_cut = matches(as_text(cells), r"\.\.\.")
        table.refuse(is_cut, column, "was cut short when it was saved; save the table as Parquet")
    table.refuse(
        has_value & (_lengths(lists) != size), column, f"is not a list of {size:,} numbers"
    )
    numbers = pc.list_flatten(lists.filter(has_value)).cast(pa.float64(), safe=False)
    values = np.full((len(cells), size), np.nan)
    values[has_value] = numbers.to_numpy(zero_copy_only=False).reshape(-1, size)
    table.refuse(np.isinf(values).any(axis=1), column, "has too large a number")
    return values
