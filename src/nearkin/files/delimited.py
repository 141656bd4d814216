"""Separated text, read a block at a time."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from nearkin.columns.cells import is_missing
from nearkin.columns.notes import TableError
from nearkin.columns.numbers import is_number
from nearkin.columns.table import Table
from nearkin.files.dialect import SPACES, find_separator
from nearkin.files.layout import Row, is_blank
from nearkin.files.options import ReadOptions
from nearkin.files.rows import FIRST_ROWS, first_piece, with_rows

_BLOCK_CHARACTERS = 1 << 22
_SNIFFED_CHARACTERS = 1 << 20
MAX_ROW_CHARACTERS = 10_000_000


def _parse(lines: Any, sep: str, **options: Any) -> Any:
    if sep == SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, **options)


def _split_plainly(line: str, sep: str) -> Row:
    return line.split() if sep == SPACES else line.rstrip("\r\n").split(sep)


def _is_like(cells: Row, first: Row, row: Row) -> bool:
    """Whether a line's cells could be a row of their own, as wide as the ``first`` line's."""
    if not len(cells) == len(first) >= len(row) > 1:
        return False
    pairs = zip(cells, row, strict=True) if len(cells) == len(row) else ()
    return all(is_number(cell) or is_missing(cell) for cell, other in pairs if is_number(other))


class DelimitedReader:
    def __init__(self, source: str, stream: IO[str], options: ReadOptions) -> None:
        csv.field_size_limit(MAX_ROW_CHARACTERS)
        self._source, self._stream = source, stream
        self._lines = self._block()  # read but not yet parsed
        self._line_number = 1
        if self._lines:
            self._lines[0] = self._lines[0].removeprefix("\ufeff")
        if "\0" in (text := "".join(self._lines)):
            raise UnicodeError
        self.sep = options.sep or find_separator(text[:_SNIFFED_CHARACTERS], options)

    def _line(self) -> str:
        if len(line := self._stream.readline(MAX_ROW_CHARACTERS)) == MAX_ROW_CHARACTERS:
            raise ValueError(f"{self._source} has a line of over {MAX_ROW_CHARACTERS:,} characters")
        return line

    def _block(self) -> list[str]:
        text = self._stream.read(_BLOCK_CHARACTERS) + self._line()
        # Old DOS files end with Ctrl-Z.
        return io.StringIO(text.removesuffix("\x1a"), newline="").readlines()

    def _more_lines(self) -> Iterator[str]:
        while line := self._line():
            self._lines.append(line)
            yield line

    def _record(self, position: int) -> tuple[Row, int]:
        """The row that starts at this line, and how many lines it takes. A stray quote is text."""
        line, lines = self._lines[position], self._lines
        plain = _split_plainly(line, self.sep)
        if '"' not in line:
            return plain, 1
        following = chain(map(lines.__getitem__, range(position, len(lines))), self._more_lines())
        reader = _parse(following, self.sep, strict=True)
        try:
            row = next(reader)
        except csv.Error:
            padded = re.sub(rf'" +(?={re.escape(self.sep)}|\s*$)', '"', line)
            try:
                return next(_parse([padded], self.sep, strict=True)), 1
            except csv.Error:
                return plain, 1
        spanned = lines[position : position + reader.line_num]
        if len(spanned) > 1 and all(
            _is_like(_split_plainly(one, self.sep), plain, row) for one in spanned
        ):
            return plain, 1  # two stray quotes, with whole rows between them
        return row, reader.line_num

    def rows(self, most: int | None = None) -> tuple[list[Row], list[int]]:
        """The next ``most`` rows, or a block, with their line numbers. A blank line is no row."""
        rows, numbers, position, stop = list[Row](), list[int](), 0, len(self._lines)
        while position < stop and len(rows) != most:
            row, taken = self._record(position)
            if not is_blank([self._lines[position]]) or (len(row) > 1 and self.sep == "\t"):
                rows.append(row)
                numbers.append(self._line_number + position)
            position += taken
        self._advance(position)
        return rows, numbers

    def _advance(self, count: int) -> None:
        self._lines = self._lines[count:] or self._block()
        self._line_number += count

    @property
    def is_done(self) -> bool:
        return not self._lines

    def tidy_block(self, width: int) -> tuple[list[Any], Any] | None:
        """The next block as columns and line numbers, if Arrow can be trusted with it."""
        text, names = "".join(self._lines), [str(column) for column in range(width)]
        if self.sep == SPACES or not self.sep.isascii() or '"' in text:
            return None
        try:
            block = arrow_csv.read_csv(
                io.BytesIO(text.encode()),
                arrow_csv.ReadOptions(column_names=names, block_size=1 << 21),
                arrow_csv.ParseOptions(delimiter=self.sep, quote_char=False),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            )
        except pa.ArrowInvalid:
            return None
        if len(block) != len(self._lines) or (width == 1 and any(map(str.isspace, self._lines))):
            return None
        lines = self._line_number + np.arange(len(block))
        self._advance(len(block))
        return [column.combine_chunks() for column in block.columns], lines


def text_pieces(source: str, file: IO[bytes], options: ReadOptions) -> Iterator[Table]:
    try:
        stream = io.TextIOWrapper(file, options.encoding, newline="")
    except LookupError:
        raise ValueError(f"there is no encoding {options.encoding!r}") from None
    try:
        reader = DelimitedReader(source, stream, options)
        first = first_piece(source, *reader.rows(FIRST_ROWS), options, "line")
        yield (first := replace(first, sep=reader.sep))
        while not reader.is_done:
            if block := reader.tidy_block(len(first.names)):
                yield replace(first, columns=block[0], lines=block[1])
            else:
                yield with_rows(first, *reader.rows())
    except UnicodeError:
        raise TableError(f"{source} is not {options.encoding} text", "encoding") from None
