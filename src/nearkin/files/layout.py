"""Finding the table in the first rows of a file: its width, any title above it, and its header."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np

from nearkin.columns.cells import is_missing
from nearkin.columns.dates import is_date
from nearkin.columns.notes import Note
from nearkin.columns.numbers import is_number
from nearkin.columns.table import name_key
from nearkin.files.options import ReadOptions

Row = list[str]
_MAX_TITLE_ROWS = 30
_BODY_ROWS = 100
_LONGEST_NAME = 40
_YEAR, _LIST = re.compile("(?:19|20)[0-9][0-9]"), re.compile(r"\s*\[\s*-?[\d.]+[^]]*[\s,]-?[\d.]")
_MIN_SURE_COUNT = 6  # a first row that counts from 0 this far is no data
_USUAL_NAMES = {
    "text",
    "message",
    "label",
    "class",
    "category",
    "name",
    "target",
    "review",
    "comment",
}
_TYPE_NAMES = {"c", "d", "s", "t", "continuous", "discrete", "string", "time", "numeric", "nominal"}


class Layout(NamedTuple):
    start: int  # the header's row or, without one, the first row of data
    header: Row | None
    width: int


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _reach(row: Row) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell.strip()), default=0)


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell) or bool(_LIST.match(cell))


def _value_columns(body: list[Row], width: int) -> list[int]:
    known = (
        [row[c] for row in body if c < len(row) and not is_missing(row[c])] for c in range(width)
    )
    return [
        column for column, cells in enumerate(known) if 2 * sum(map(_is_value, cells)) > len(cells)
    ]


def _recurring(row: Row, below: list[Row]) -> list[bool]:
    """For each word in the row, whether it comes again in its column, as a name seldom does."""
    words = (
        (c, head.strip()) for c, head in enumerate(row) if not (is_missing(head) or _is_value(head))
    )
    return [
        any(c < len(other) and other[c].strip() == word for other in below) for c, word in words
    ]


def _recurs(row: Row, below: list[Row]) -> bool:
    recurring = _recurring(row, below)
    return any(recurring) and 2 * sum(recurring) >= len(recurring)


def _has_usual_name(row: Row) -> bool:
    return not _USUAL_NAMES.isdisjoint(map(name_key, row))


def _names_texts(row: Row, below: list[Row]) -> bool:
    if _has_usual_name(row):
        return True
    columns = [[other[c] for other in below if c < len(other)] for c in range(len(row))]
    has_categories = any(2 * len(set(cells)) <= len(cells) for cells in columns)
    is_name_like = has_categories or all(len(cell) <= _LONGEST_NAME for cell in row)
    return is_name_like and len(set(map(name_key, row))) >= len(row) - 1 and not _recurs(row, below)


def _width(rows: list[Row], body: list[Row], expected: tuple[int, ...]) -> int:
    """The usual row's, less the separators that end every row."""
    usual = Counter(map(len, reversed(body))).most_common(1)[0][0]
    reach = max(_reach(row) for row in rows if len(row) == usual)
    is_just_empty = usual in expected and (reach not in expected or len(rows) <= 3)
    return usual if is_just_empty else reach


class _Top:
    """The first rows of a file, and the rules that tell titles, a header and data apart."""

    def __init__(self, rows: list[Row], body: list[Row], width: int) -> None:
        self.rows, self.width = rows, width
        self.indices = range(min(len(rows), _MAX_TITLE_ROWS))
        self.value_columns = _value_columns(body[:: len(body) * width // 20_000 + 1], width)

    def heads(self, row: Row) -> list[str]:
        """What a row has in the columns that hold numbers or dates."""
        cells = (row[column].strip() for column in self.value_columns if column < len(row))
        return [cell for cell in cells if not is_missing(cell)]

    def is_wide(self, index: int) -> bool:
        """Whether a row has about as many cells as the table, and most are filled."""
        row = self.rows[index]
        return len(row) >= self.width - (self.width > 2) and 2 * _filled(row) > self.width

    def is_worded(self, index: int) -> bool:
        """Whether a row has mostly words where the table has values."""
        heads = self.heads(self.rows[index])
        words = sum(not _is_value(head) for head in heads)
        return 2 * words > len(heads) or 2 * words == len(heads) > 2

    def names_with_numbers(self, index: int) -> bool:
        """Whether a row names its columns by years or by 0, 1, 2, ..., unlike the rows below."""
        numbers = [head for head in self.heads(self.rows[index]) if _is_value(head)]
        if len(numbers) < 2 or not all(re.fullmatch("[0-9]{1,5}", head) for head in numbers):
            return False
        steps = set(np.diff(list(map(int, numbers))))
        below = [head for row in self.rows[index + 1 :][:10] for head in self.heads(row)]
        if numbers[0] == "0":  # as a data frame without names is saved
            is_unlike = not self.rows[index][0].strip() or not all(map(str.isdecimal, below))
            is_long_enough = len(numbers) >= (3 if is_unlike else _MIN_SURE_COUNT)
            return steps == {1} and is_long_enough
        is_regular = max(map(abs, steps)) <= 10 and min(steps) * max(steps) > 0
        are_years = all(map(_YEAR.fullmatch, numbers)) and is_regular
        return are_years and 2 * sum(bool(_YEAR.fullmatch(cell)) for cell in below) < len(below)

    def is_naming(self, index: int) -> bool:
        return self.is_worded(index) or self.names_with_numbers(index)

    def is_data(self, index: int) -> bool:
        row, is_full = self.rows[index], len(self.rows[index]) >= self.width
        has_values = _is_value(row[0]) or (is_full and any(map(_is_value, self.heads(row))))
        if has_values and not self.is_naming(index):
            return True
        return is_full and _recurs(row, self.rows[index + 1 : index + _BODY_ROWS])

    def with_names(self, names: list[str]) -> int | None:
        """The first row that has most of these names."""
        keys = set(map(name_key, names))
        enough = min(len(keys), max(self.width - 1, 1))
        found = (
            i for i in self.indices if 2 * len(keys & set(map(name_key, self.rows[i]))) > enough
        )
        return next(found, None) if keys else None

    def start_above_values(self) -> tuple[int, bool]:
        """The header is the fullest row of names above the data."""
        data = list(filter(self.is_data, self.indices))
        # A title may hold a year or a date, and so look like one row of data.
        may_be_title = (
            data
            and not _is_value(self.rows[data[0]][0])
            and _filled(self.rows[data[0]]) < self.width
        )
        first = [*data[bool(may_be_title) :], len(self.indices)][0]
        naming = [index for index in range(first) if index not in data and self.is_naming(index)]
        if wide := list(filter(self.is_wide, naming)):
            return max(wide, key=self._fitness), True
        if naming and first == 1 and len(self.rows[0]) == self.width > 2:  # most names are blank
            return 0, True
        return min([*data[:1], *islice(filter(self.is_wide, self.indices), 1)], default=0), False

    def _fitness(self, index: int) -> tuple[int, bool, int]:
        row = self.rows[index]
        return min(_filled(row), self.width), len(row) == self.width, index

    def start_above_texts(self, is_matched: bool) -> tuple[int, bool]:
        """With no values to go by, a header has a usual name, or short names that do not recur."""
        rows = self.rows
        start = next((i for i in self.indices if self.is_wide(i) and len(rows[i]) >= self.width), 0)
        below = rows[start + 1 :]
        if len(below) > 3 and not _recurs(rows[start], below) and _names_texts(below[0], below[1:]):
            start += len(rows[start]) != len(rows[-1]) or _has_usual_name(below[0])  # past a title
        if _has_usual_name(rows[start]):
            return start, True
        # In a file that is matched to another, only that one's names would be a header.
        return start, not is_matched and bool(below) and _names_texts(
            rows[start], rows[start + 1 :]
        )

    def types_row(self) -> int | None:
        """A row below the first that gives the columns' types, as in Orange's files."""
        for index in self.indices[1:3]:
            heads = self.heads(self.rows[index])
            if heads and _TYPE_NAMES.issuperset(heads) and len(set(heads)) < max(len(heads), 2):
                return index if self.is_wide(index - 1) else None
        return None


def _header(row: Row, width: int, below: list[Row]) -> Row:
    header = [cell.strip() for cell in row]
    if header[0].startswith("# "):  # as NumPy writes it
        header[0] = header[0][2:]
    elif header[0] == "#" and len(header) > width:
        del header[0]
    if len(header) == width - 1 and _has_row_names(below):
        header.insert(0, "")  # as R writes them
    return header


def find_layout(
    rows: list[Row], options: ReadOptions, place: Callable[[int], str]
) -> tuple[Layout, list[Note]]:
    """``rows`` are the first that are not blank, and ``place`` says where one of them is."""
    body = rows[min(len(rows) // 2, _MAX_TITLE_ROWS) :][:_BODY_ROWS]
    top = _Top(rows, body, _width(rows, body, options.expected_widths))
    if (types := top.types_row()) is not None:
        raise ValueError(
            f"{place(types)} holds the columns' types, so the header has several rows; "
            "keep only the row of names"
        )
    if (named := top.with_names(options.expected_names)) is not None:
        start, has_header = named, True
    elif top.value_columns:
        start, has_header = top.start_above_values()
    else:
        start, has_header = top.start_above_texts(is_matched=bool(options.expected_widths))
    notes = [Note(f"{place(start)} starts the table; what is above it was skipped")] * (start > 0)
    if not (has_header if options.header is None else options.header):
        return Layout(start, None, top.width), notes
    if options.header is None and named is None and top.value_columns and not top.is_worded(start):
        notes.append(Note(f"{place(start)} has numbers, and was read as a header", "no_header"))
    header = _header(rows[start], top.width, rows[start + 1 :])
    width = max(min(_width(rows[start + 1 :] or rows, body, ()), len(header)), _reach(header))
    return Layout(start, header[:width], width), notes


def _has_row_names(body: list[Row]) -> bool:
    return len(body) > 1 and [row[0].strip() for row in body] == [
        str(n + 1) for n in range(len(body))
    ]
