"""Making a table of the rows of text that a file holds."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa

from nearkin.columns.notes import counted
from nearkin.columns.numbers import is_number
from nearkin.columns.table import Table, position_name
from nearkin.files.errors import check_width
from nearkin.files.layout import Row, find_layout, is_blank
from nearkin.files.options import ReadOptions

FIRST_ROWS = 300  # in which the layout is found


def is_note(row: Row) -> bool:
    """Words in the first cell, and nothing else."""
    return is_blank(row[1:]) and len(row[0].split()) > 1 and not is_number(row[0])


def with_rows(empty: Table, rows: list[Row], lines: list[int]) -> Table:
    """A table like ``empty``, with these rows."""
    width = len(empty.names)
    for row, line in zip(rows, lines, strict=True):
        if len(row) != width and is_blank(row):
            row[:] = [""] * width
        elif len(row) != width and (len(row) < width or not is_blank(row[width:])):
            raise ValueError(
                f"{empty.source}, {empty.line_word} {line}, "
                f"{position_name(min(len(row), width))}: this row "
                f"has {counted(len(row), 'value')}, but the table has {counted(width, 'column')}"
                + (". If it is a note, remove it" if is_note(row) else "")
            )
    cells = list(zip(*rows, strict=False))[:width] or [()] * width
    columns = [pa.array(column, pa.large_string()) for column in cells]
    return replace(empty, columns=columns, lines=np.array(lines, np.int64))


def first_piece(
    source: str, rows: list[Row], lines: list[int], options: ReadOptions, word: str
) -> Table:
    """The table that starts among these rows. ``word`` is what the format calls a line."""
    filled = list(
        islice((index for index, row in enumerate(rows) if not is_blank(row)), FIRST_ROWS)
    )
    if not filled:
        raise ValueError(f"{source} is empty")
    top = [rows[index] for index in filled]
    check_width(source, max(map(len, top)))
    layout, notes = find_layout(
        top, options, lambda index: f"{source}, {word} {lines[filled[index]]}"
    )
    has_names = layout.header is not None
    start = filled[layout.start] + has_names if has_names or layout.start else 0
    names = layout.header or list(map(position_name, range(layout.width)))
    empty = Table(
        source, names, has_names, columns=[], lines=[], notices=tuple(notes), line_word=word
    )
    return with_rows(empty, rows[start:], lines[start:])
