"""Finding the table in the first rows of a file: its width, any title above it, and its header."""

from collections import Counter
from typing import NamedTuple

from nearkin.files.cells import is_date, is_missing, is_number
from nearkin.files.table import ReadOptions, name_key

Row = list[str]
_MOST_TITLE_ROWS = 30
_BODY_ROWS = 100


class Layout(NamedTuple):
    title_rows: int
    header: Row | None
    width: int


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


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
    heads = [
        row[column] for column in value_columns if column < len(row) and not is_missing(row[column])
    ]
    words = sum(not _is_value(head) for head in heads)
    return 2 * words > len(heads) or (2 * words == len(heads) > 2)


def _names_texts(row: Row, below: list[Row]) -> bool:
    """Among texts, a name is short and does not come again in its column."""
    if len(set(map(name_key, row))) < len(row) - 1 or any(len(cell) > 40 for cell in row):
        return False
    return not any(
        head.strip() and head.strip() == cell.strip()
        for other in below
        for head, cell in zip(row, other, strict=False)
    )


def find_layout(rows: list[Row], options: ReadOptions) -> Layout:
    """``rows`` are the first that are not blank."""
    body = rows[min(len(rows) // 2, _MOST_TITLE_ROWS) :][:_BODY_ROWS]
    usual = Counter(map(len, reversed(body))).most_common(1)[0][0]
    width = max(_reach(row) for row in rows[len(rows) // 2 :] + body if len(row) == usual)
    value_columns = _value_columns(body[:: len(body) * width // 20_000 + 1], width)
    expected = set(map(name_key, options.expected_names))

    def is_data(row: Row) -> bool:
        values = sum(_is_value(row[column]) for column in value_columns if column < len(row))
        return (
            values > 0
            and (values > 1 or len(row) >= width)
            and 2 * values >= _filled(row) - (width - len(value_columns))
        )

    def is_wide(row: Row) -> bool:
        return len(row) >= width - (width > 2) and 2 * _filled(row) > width

    top = rows[:_MOST_TITLE_ROWS]
    first_data = next(
        (i for i, row in enumerate(top) if is_data(row) and not _names_values(row, value_columns)),
        len(top),
    )
    wide = [index for index, row in enumerate(top[:first_data]) if is_wide(row)]
    start = wide[0] if wide else first_data if first_data < len(top) else 0
    named = [
        i
        for i, row in enumerate(top)
        if 2 * len(expected & set(map(name_key, row))) > min(len(expected), width - 1) > 0
    ]
    worded = [index for index in wide if _names_values(rows[index], value_columns)]
    if named or (worded and first_data < len(top)):
        start, has_header = (
            (named or [max(worded, key=lambda index: (_filled(rows[index]), -index))])[0],
            True,
        )
    elif value_columns:
        has_header = _is_counting(rows[start]) or _names_values(rows[start], value_columns)
    else:
        has_header = not expected and len(rows) > 1 and _names_texts(rows[start], rows[start + 1 :])
    if not (has_header if options.header is None else options.header):
        return Layout(start, None, width)
    header = [cell.strip() for cell in rows[start]]
    if len(header) == width - 1 and _has_row_names(rows[start + 1 :]):
        header = ["", *header]  # as R writes them
    width = _reach(header) if len(header) < width else max(width, _reach(header))
    return Layout(start, header[:width], width)


def _has_row_names(body: list[Row]) -> bool:
    return len(body) > 1 and [row[0].strip() for row in body] == [
        str(n + 1) for n in range(len(body))
    ]
