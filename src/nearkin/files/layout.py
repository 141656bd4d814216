"""Finding the table in the first rows of a file: its width, any title above it, and its header."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from nearkin.files.cells import is_date, is_missing, is_number
from nearkin.files.table import ReadOptions, name_key

Row = list[str]
_MAX_TITLE_ROWS = 30
_BODY_ROWS = 100
_LONGEST_NAME = 40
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


class Layout(NamedTuple):
    title_rows: int
    header: Row | None
    width: int


def is_blank(row: Row) -> bool:
    return not "".join(row).strip().removesuffix("\x1a")  # old DOS files end with Ctrl-Z


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _reach(row: Row) -> int:
    return max((index + 1 for index, cell in enumerate(row) if cell.strip()), default=0)


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _value_columns(body: list[Row], width: int) -> list[int]:
    known = (
        [row[c] for row in body if c < len(row) and not is_missing(row[c])] for c in range(width)
    )
    return [
        column for column, cells in enumerate(known) if 2 * sum(map(_is_value, cells)) > len(cells)
    ]


def _is_counting(row: Row) -> bool:
    """A data frame without column names is saved with 0, 1, 2, ... for a header."""
    cells = [cell.strip() for cell in row[: _reach(row)]]
    cells = cells[1:] if cells[:1] == [""] else cells
    return len(cells) > 2 and cells == [str(number) for number in range(len(cells))]


def _names_values(row: Row, value_columns: list[int]) -> bool:
    heads = [row[c].strip() for c in value_columns if c < len(row) and not is_missing(row[c])]
    words = sum(not _is_value(head) for head in heads)
    years = [int(head) for head in heads if re.fullmatch(r"(?:19|20)\d\d", head, re.ASCII)]
    if len(years) > 1 and words + len(years) == len(heads) and len(set(np.diff(years))) == 1:
        return 0 < abs(years[1] - years[0]) <= 10 and (len(years) > 2 or len(heads) < len(row))
    return 2 * words > len(heads) or (2 * words == len(heads) > 2)


def _recurs(row: Row, below: list[Row]) -> bool:
    """Whether a word in the row comes again in its column, as a name would not."""
    words = [
        (c, head.strip()) for c, head in enumerate(row) if not (is_missing(head) or _is_value(head))
    ]
    return any(c < len(other) and other[c].strip() == word for c, word in words for other in below)


def _names_texts(row: Row, below: list[Row]) -> bool:
    if _USUAL_NAMES & set(map(name_key, row)):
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


def _find_start(
    rows: list[Row], width: int, value_columns: list[int], options: ReadOptions
) -> tuple[int, bool]:
    """The table's first row, and whether it is a header."""
    top, expected = rows[:_MAX_TITLE_ROWS], set(map(name_key, options.expected_names))
    for index, row in enumerate(top if expected else ()):
        if 2 * len(expected & set(map(name_key, row))) > min(len(expected), max(width - 1, 1)):
            return index, True

    def is_data(index: int) -> bool:
        row = top[index]
        if _is_value(row[0]) and not _names_values(row, value_columns):
            return True
        has_values = any(_is_value(row[c]) for c in value_columns if c < len(row))
        is_like_others = has_values and not _names_values(row, value_columns)
        return len(row) >= width and (
            is_like_others or _recurs(row, rows[index + 1 : index + _BODY_ROWS])
        )

    wide = [
        i
        for i, row in enumerate(top)
        if len(row) >= width - (width > 2) and 2 * _filled(row) > width
    ]
    if not value_columns:
        start = next((i for i in wide if len(top[i]) >= width), 0)
        below = rows[start + 1 :]
        if len(below) > 3 and not _recurs(rows[start], below) and _names_texts(below[0], below[1:]):
            start += len(rows[start]) != len(rows[-1]) or bool(
                _USUAL_NAMES & set(map(name_key, below[0]))
            )
        is_matched = bool(options.expected_widths)  # then only its own names would be a header
        is_named = bool(_USUAL_NAMES & set(map(name_key, rows[start])))
        return start, is_named or (
            not is_matched and bool(below) and _names_texts(rows[start], rows[start + 1 :])
        )
    data = [index for index in range(len(top)) if is_data(index)]
    # A title may hold a year or a date, and so look like one row of data.
    titles = {
        index for index in data[:1] if not _is_value(top[index][0]) and _filled(top[index]) < width
    }
    first = next((index for index in data if index not in titles), len(top))
    worded = [
        index
        for index in range(first)
        if index not in data and _names_values(top[index], value_columns)
    ]
    worded = [
        index
        for index in worded
        if index in wide or len(top[index]) == width > 2 == first + 1 - index
    ]
    if worded and (set(worded) & set(wide) or first == 1):
        return max(
            worded,
            key=lambda index: (
                min(_filled(top[index]), width),
                index in wide,
                len(top[index]) == width,
                index,
            ),
        ), True
    start = min([*data[:1], *wide[:1]], default=0)
    return start, _is_counting(rows[start])


def find_layout(rows: list[Row], options: ReadOptions) -> Layout:
    """``rows`` are the first that are not blank."""
    body = rows[min(len(rows) // 2, _MAX_TITLE_ROWS) :][:_BODY_ROWS]
    width = _width(rows, body, options.expected_widths)
    value_columns = _value_columns(body[:: len(body) * width // 20_000 + 1], width)
    start, has_header = _find_start(rows, width, value_columns, options)
    if not (has_header if options.header is None else options.header):
        return Layout(start, None, width)
    header = [cell.strip() for cell in rows[start]]
    if header[0].startswith("# ") or (
        header[0] == "#" and len(header) > width
    ):  # as NumPy writes it
        header = [header[0][2:], *header[1:]] if header[0] != "#" else header[1:]
    if len(header) == width - 1 and _has_row_names(rows[start + 1 :]):
        header = ["", *header]  # as R writes them
    below = _width(rows[start + 1 :] or rows, body, ())
    width = max(min(below, len(header)), _reach(header))
    return Layout(start, header[:width], width)


def _has_row_names(body: list[Row]) -> bool:
    return len(body) > 1 and [row[0].strip() for row in body] == [
        str(n + 1) for n in range(len(body))
    ]
