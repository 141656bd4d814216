"""The columns that are written out: a table's own, which pass through, and those that are added."""

from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.columns.cells import matches
from nearkin.columns.table import Table
from nearkin.columns.typed import as_text, is_numeric
from nearkin.files.workbooks import cell_text

# A spreadsheet would run these. A number with a sign, or a sign alone, is harmless.
_FORMULA = r"^\s*[-+=@]."
_SIGNED_NUMBER = r"^[-+]?[\d.]+(?:[eE][-+]?\d+)?$|^-inf$|^-\d+ days [\d:.]+$"


class Passed(NamedTuple):
    """A column of an input table."""

    values: Any
    has_types: bool  # False if the file was text, whose cells are as the user typed them

    def take(self, rows: Any) -> Passed:
        taken = self.values[rows] if isinstance(rows, slice) else self.values.take(rows)
        return Passed(taken, self.has_types)


Piece = list[Any]  # columns: Passed ones, or Arrow or NumPy arrays, or lists


def passed_columns(table: Table) -> list[Passed]:
    return [
        Passed(column, table.originals is not None) for column in table.originals or table.columns
    ]


def passed_names(table: Table, added: list[str]) -> list[Any]:
    """The table's own names, and then the added ones, numbered if a column already has them."""
    names: list[Any] = [
        Passed(pa.array([name]), table.originals is not None) for name in table.names
    ]
    taken = set(map(str.casefold, table.names))
    for name in added:
        candidates = chain([name], (f"{name}_{number}" for number in count(2)))
        names.append(next(one for one in candidates if one.casefold() not in taken))
    return names


def name_text(name: Any) -> str:
    return name.values[0].as_py() if isinstance(name, Passed) else name


def as_arrow(column: Any) -> Any:
    values = column.values if isinstance(column, Passed) else column
    if isinstance(values, pa.ChunkedArray):
        return values.combine_chunks()
    if isinstance(column, Passed) and isinstance(values, np.ndarray):  # of mixed types
        return pa.array(
            [None if value is None else cell_text(value) for value in values], pa.string()
        )
    return values if isinstance(values, pa.Array) else pa.array(values)


def as_csv_cells(column: Any) -> Any:
    """Text, with an apostrophe before any that only a text file would turn into a formula."""
    values = as_arrow(column)
    texts = as_text(values)
    if is_numeric(values.type) or (isinstance(column, Passed) and not column.has_types):
        return texts
    is_formula = matches(texts, _FORMULA) & ~matches(texts, _SIGNED_NUMBER)
    return (
        pc.if_else(is_formula, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)
        if is_formula.any()
        else texts
    )
