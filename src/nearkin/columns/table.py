"""A table as it was typed, with enough of its origin to point at a cell."""

import unicodedata
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.arrays import Array
from nearkin.columns.notes import Note, Remedy, TableError
from nearkin.columns.typed import as_cells

MAX_COLUMNS = 20_000
IN_MEMORY = "X"  # the source of an array or a data frame


def name_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def position_name(position: int) -> str:
    return f"column {position + 1}"


@dataclass(frozen=True)
class Table:
    source: str
    names: list[str]  # "" for an unnamed column of a table that has a header
    has_names: bool
    columns: list[Any]  # Arrow arrays of text, of numbers, or of lists of numbers
    lines: Any  # each row's line in the file
    notices: tuple[Note, ...] = ()
    line_word: str = "line"
    stores_numbers: bool = False  # which were then written with a point, and not by the user
    sep: str | None = None
    # A typed format's own columns, to be written back: Arrow arrays, or objects of mixed types.
    originals: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def name(self, column: int) -> str:
        return self.names[column] or position_name(column)

    def where(self, row: int, column: int) -> str:
        name = self.name(column)
        if self.source == IN_MEMORY:
            return f"X, row {row}, column {self.names[column] if self.has_names else column}"
        named = "" if name == position_name(column) else f" ({name})"
        return f"{self.source}, {self.line_word} {self.lines[row]}, {position_name(column)}{named}"

    def refuse(
        self, is_bad: Array, column: int, problem: str, remedy: Remedy | None = None
    ) -> None:
        """Name the first of these cells in an error, if there is any."""
        if is_bad.any():
            row = int(is_bad.argmax())
            cell = str(self.columns[column][row].as_py())[:60]
            raise TableError(
                f"{self.where(row, column)}: {cell!r} {problem}", remedy, str(column + 1)
            )

    def original_type(self, column: int) -> Any:
        """The Arrow type that the column came in."""
        return getattr((self.originals or self.columns)[column], "type", pa.null())

    def take(self, rows: Any) -> Table:
        columns = [column.take(rows) for column in self.columns]
        originals = self.originals and [column.take(rows) for column in self.originals]
        return replace(self, columns=columns, lines=self.lines[rows], originals=originals)

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for index in range(len(self.names)):
            positions.setdefault(name_key(self.name(index)), []).append(index)
        return positions

    def named(self, name: str) -> int | None:
        """The column with this name, in any letter case."""
        alike = self._by_key.get(name_key(name), [])
        loose = [index for index in alike if self.name(index) == name] or alike
        if len(loose) > 1:
            numbers = " and ".join(str(index + 1) for index in loose[:2])
            raise ValueError(
                f"{self.source}: columns {numbers} are both named {name!r}; rename one"
            )
        return loose[0] if loose else None

    def missing(self, name: str) -> str:
        keys = {name_key(self.name(index)): self.name(index) for index in range(len(self.names))}
        closest = keys[get_close_matches(name_key(name), keys, 1, 0)[0]]
        return f"{self.source} has no column {name!r}; the closest is {closest!r}"

    def find(self, column: str) -> int:
        """A column given by name or by 1-based number."""
        if (index := self.named(column)) is not None:
            return index
        if column.strip().isdecimal():
            if not 1 <= int(column) <= len(self.names):
                raise ValueError(
                    f"{self.source} has no column {column}: they run from 1 to {len(self.names)}"
                )
            return int(column) - 1
        raise TableError(self.missing(column), None if self.has_names else "names")

    def find_all(self, columns: list[str]) -> list[int]:
        """Each entry is a column, or several with commas between them."""
        parts = (
            p
            for entry in columns
            for p in ([entry] if self.named(entry) is not None else entry.split(","))
        )
        return [self.find(part) for part in parts]


def typed_table(
    source: str, names: list[str] | None, columns: list[Any], first_row: int = 0
) -> Table:
    """Arrow arrays of any types. ``first_row`` counts from 0."""
    if not columns:
        raise ValueError(f"{source} is empty")
    return Table(
        source,
        names or list(map(position_name, range(len(columns)))),
        has_names=bool(names),
        columns=list(map(as_cells, columns)),
        lines=first_row + 1 + np.arange(len(columns[0])),
        line_word="row",
        stores_numbers=True,
        originals=columns,
    )
