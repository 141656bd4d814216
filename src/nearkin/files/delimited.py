"""Separated text, read a block at a time."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from nearkin.files.cells import is_number
from nearkin.files.layout import Row, is_blank
from nearkin.files.table import ReadOptions, name_key

SPACES = " "
_SEPARATORS = [",", ";", "\t", "|"]
_BLOCK_CHARACTERS = 1 << 22
_SNIFFED_LINES, _SNIFFED_CHARACTERS = 60, 20_000
_MAX_LINES_IN_A_CELL = 1000


def _parse(lines: Any, sep: str, **options: Any) -> Any:
    if sep == SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, **options)


def _split_plainly(line: str, sep: str) -> Row:
    return line.split() if sep == SPACES else line.rstrip("\r\n").split(sep)


def _numbers_per_line(lines: list[str], sep: str) -> tuple[int, float]:
    """How many cells of a usual line are numbers, and the share of lines that are as wide."""
    rows: list[Row] = [next(_parse([line[:100_000]], sep), []) for line in lines]
    width, count = Counter(map(len, rows)).most_common(1)[0]
    numbers = [sum(map(is_number, row[:50])) for row in rows if len(row) == width]
    return int(np.median(numbers)), count / len(rows)


def _library_separator(lines: list[str], options: ReadOptions) -> str:
    # Quoted text says nothing about the separator, and single quotes are not quotes here.
    text = re.sub(r'"(?:[^"]|"")*"(?=[,;\t|\r\n]|$)', "a", "".join(lines))
    cut = [line[:2000] for line in re.sub("['\"~\\\\]", "", text).splitlines()]
    # Beside another separator, commas are more likely to be in numbers or sentences.
    others = [sep for sep in _SEPARATORS[1:] if 2 * sum(sep in line for line in cut) > len(lines)]
    if options.decimal == "," and '"' not in "".join(lines):
        return (others or ["\t"])[0]
    sample = "\n".join(cut)[:_SNIFFED_CHARACTERS]
    candidates = others or [sep for sep in _SEPARATORS if sep in sample] or [","]
    sep = candidates[0]
    if len(candidates) > 1:
        from clevercsv import Detector  # slow to import

        dialect = Detector().detect(sample, delimiters=candidates, method="consistency")
        sep = (dialect and dialect.delimiter) or sep
    elif sep not in cut[-1] and sum(sep in line for line in cut) < len(cut) / 2:
        sep = "\t" if sep == "," else ","  # one column, with a stray separator in it
    is_uneven = (
        sep != "," and _numbers_per_line(lines, sep)[1] < 0.8 <= _numbers_per_line(lines, ",")[1]
    )
    return "," if is_uneven and "," in lines[-1] else sep


def _is_spaced(lines: list[str], sep: str) -> bool:
    """The library does not know runs of spaces."""
    numbers, evenness = _numbers_per_line(lines, SPACES)
    if len(lines[-1].split()) < 2 or evenness <= 0.7:
        return False
    if not any(sep in line for line in lines[-3:]):
        return numbers > 0 or (evenness == 1 and len(lines) > 3)
    padded = rf"{re.escape(sep)}\s|\s{re.escape(sep)}"
    if sep != "\t" and any(re.search(padded, line.strip()) for line in lines[-3:]):
        return False
    is_wider = numbers > (_numbers_per_line(lines, sep)[0] if sep != "," else 0)
    return is_wider and _splits_numbers(lines[-1], sep)


def find_separator(lines: list[str], options: ReadOptions) -> str:
    lines = [line for line in lines[:1000] if line.strip()][:_SNIFFED_LINES]
    if not lines or [name_key(lines[0])] == list(map(name_key, options.expected_names)):
        return "\t"  # one column
    sep = _library_separator(lines, options)
    if (
        1 in options.expected_widths
        and sep not in lines[-1]
        and not all(map(is_number, lines[-1].split()))
    ):
        return "\t"
    return SPACES if _is_spaced(lines, sep) else sep


def _splits_numbers(line: str, sep: str) -> bool:
    """Whether spaces, more than ``sep``, are what stands between this line's values."""
    cells: Row = next(_parse([line[:100_000]], sep), [])
    return any(
        not is_number(cell) and len(words := cell.split()) > 1 and all(map(is_number, words))
        for cell in cells
    )


class DelimitedReader:
    def __init__(self, stream: IO[str], options: ReadOptions) -> None:
        self._stream = stream
        self._lines = stream.readlines(_BLOCK_CHARACTERS)  # read but not yet parsed
        self._line_number = 1
        if self._lines:
            self._lines[0] = self._lines[0].removeprefix("\ufeff")
            if "\0" in "".join(self._lines):
                raise UnicodeError
        self.sep = options.sep or find_separator(self._lines, options)

    def _more_lines(self) -> Iterator[str]:
        while line := self._stream.readline():
            self._lines.append(line)
            yield line

    def _record(self, position: int) -> tuple[Row, int]:
        """The row that starts at this line, and how many lines it takes. A stray quote is text."""
        line, lines = self._lines[position], self._lines
        plain = _split_plainly(line, self.sep)
        if '"' not in line:
            return plain, 1
        following = chain(map(lines.__getitem__, range(position, len(lines))), self._more_lines())
        reader = _parse(islice(following, _MAX_LINES_IN_A_CELL), self.sep, strict=True)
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
            len(_split_plainly(one, self.sep)) == len(plain) >= len(row) > 1 for one in spanned
        ):
            return plain, 1  # two stray quotes, with whole rows between them
        return row, reader.line_num

    def rows(self, most: int | None = None) -> tuple[list[Row], list[int]]:
        """The next ``most`` rows that are not blank, or a block, with their line numbers."""
        rows, numbers, position, stop = list[Row](), list[int](), 0, len(self._lines)
        while position < stop and len(rows) != most:
            row, taken = self._record(position)
            if not is_blank(row):
                rows.append(row)
                numbers.append(self._line_number + position)
            position += taken
        self._advance(position)
        return rows, numbers

    def _advance(self, count: int) -> None:
        self._lines = self._lines[count:] or self._stream.readlines(_BLOCK_CHARACTERS)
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
        blank = re.compile(rf"[\s{re.escape(self.sep)}]*")
        if len(block) != len(self._lines) or any(map(blank.fullmatch, self._lines)):
            return None
        lines = self._line_number + np.arange(len(block))
        self._advance(len(block))
        return [column.combine_chunks() for column in block.columns], lines
