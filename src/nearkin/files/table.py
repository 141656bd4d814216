"""A table as it was typed, with enough of its origin to point at a cell."""

from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa

MAX_COLUMNS = 20_000


@dataclass(frozen=True)
class ReadOptions:
    sep: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    names: list[str] | None = None  # for the columns, in order
    expected_names: list[str] = field(default_factory=list)  # a row that has these is the header
    expected_widths: tuple[int, ...] = ()  # of a file that is matched to another


def name_key(name: str) -> str:
    return " ".join(name.split()).casefold()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def position_name(position: int) -> str:
    return f"column {position + 1}"


@dataclass(frozen=True)
class Table:
    source: str
    names: list[str]  # "" for an unnamed column of a table that has a header
    has_names: bool
    columns: list[Any]  # Arrow arrays: strings, or whatever a typed format holds
    lines: Any  # each row's line in the file
    notices: tuple[str, ...] = ()
    line_word: str = "line"
    stores_numbers: bool = False  # which were then written with a point, and not by the user
    sep: str | None = None
    originals: list[Any] | None = None  # a typed format's own columns, to be written back

    def __len__(self) -> int:
        return len(self.lines)

    def name(self, column: int) -> str:
        return self.names[column] or position_name(column)

    def where(self, row: int, column: int) -> str:
        name = self.name(column)
        named = "" if name == position_name(column) else f" ({name})"
        return f"{self.source}, {self.line_word} {self.lines[row]}, {position_name(column)}{named}"

    def take(self, rows: Any) -> "Table":
        columns = [column.take(rows) for column in self.columns]
        originals = self.originals and [column.take(rows) for column in self.originals]
        return replace(self, columns=columns, lines=self.lines[rows], originals=originals)

    def named(self, name: str) -> int | None:
        """The column with this name, in any letter case."""
        exact = [index for index in range(len(self.names)) if self.name(index) == name]
        loose = exact or [
            i for i in range(len(self.names)) if name_key(self.name(i)) == name_key(name)
        ]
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
        hint = "" if self.has_names else ". It has no header: use a number, or give --names"
        raise ValueError(self.missing(column) + hint)

    def find_all(self, columns: list[str]) -> list[int]:
        """Each entry is a column, or several with commas between them."""
        parts = (
            p
            for entry in columns
            for p in ([entry] if self.named(entry) is not None else entry.split(","))
        )
        return [self.find(part) for part in parts]


def _joined(pieces: list[Any]) -> list[Any]:
    return [pa.chunked_array(parts) for parts in zip(*pieces, strict=True)]


def concatenate(pieces: list[Table]) -> Table:
    first, chunked = pieces[0], _joined([piece.columns for piece in pieces])
    columns = [column.combine_chunks() for column in chunked]
    originals = first.originals and _joined([piece.originals for piece in pieces])
    lines = np.concatenate([piece.lines for piece in pieces])
    return replace(first, columns=columns, lines=lines, originals=originals)
