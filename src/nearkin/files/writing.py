"""Writing rows as CSV, TSV, a workbook or Parquet, to a file or to standard output."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cache
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from pyarrow import csv as arrow_csv

from nearkin.files.cells import as_cells
from nearkin.files.safe_output import replacing
from nearkin.files.terminal import printable

Piece = list[Any]  # columns: Arrow or NumPy arrays, or lists
_MAX_SHEET_ROWS, _MAX_SHEET_COLUMNS, _MAX_CELL_CHARACTERS = 1_048_576, 16_384, 32_767
# Only what a spreadsheet would show unchanged as a number: not 007, nor 16 digits.
_SHEET_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14}|(?:0|[1-9]\d*)\.\d+(?:e[+-]?\d\d?)?)", re.ASCII)


def _as_arrow(piece: Piece) -> list[Any]:
    return [c if isinstance(c, pa.Array | pa.ChunkedArray) else pa.array(c) for c in piece]


def _as_strings(piece: Piece) -> list[Any]:
    return [as_cells(column).cast(pa.large_string()).fill_null("") for column in _as_arrow(piece)]


def _rows(columns: list[Any]) -> Iterator[tuple[str, ...]]:
    return zip(*(column.to_pylist() for column in columns), strict=True)


def _separated(columns: list[Any], sep: str) -> bytes:
    try:
        # Arrow is quick, but either quotes every string or refuses any that needs it.
        options = arrow_csv.WriteOptions(include_header=False, delimiter=sep, quoting_style="none")
        output = io.BytesIO()
        arrow_csv.write_csv(
            pa.table(columns, names=list(map(str, range(len(columns))))), output, options
        )
        return output.getvalue()
    except pa.ArrowInvalid:
        lines: list[str] = []
        # With \r\n as the line end, the csv module quotes both characters wherever they occur.
        csv.writer(_Lines(lines), delimiter=sep).writerows(_rows(columns))
        return "".join(lines).encode()


class _Lines:
    def __init__(self, lines: list[str]) -> None:
        self.write = lambda line: lines.append(line[:-2] + "\n")


def _write_text(
    file: IO[bytes], names: list[str], pieces: Iterable[Piece], sep: str, is_terminal: bool = False
) -> None:
    for piece in chain([[[name] for name in names]], pieces):
        columns = _as_strings(piece)
        if is_terminal:
            columns = _as_strings([list(map(printable, column.to_pylist())) for column in columns])
        file.write(_separated(columns, sep))
    file.flush()


class _Number(str):
    """A cell that a workbook can hold as a number without changing it."""

    __slots__ = ()


def _is_sheet_number(cell: str) -> bool:
    return bool(_SHEET_NUMBER.fullmatch(cell)) and Decimal(repr(float(cell))) == Decimal(cell)


def _sheet_rows(piece: Piece) -> Iterator[tuple[str, ...]]:
    columns = []
    for column in _as_strings(piece):
        cells = column.to_pylist()
        numbers = {cell: _Number(cell) for cell in set(cells) if _is_sheet_number(cell)}
        are_codes = len(set(map(float, numbers))) < len(numbers)  # such as 1.1 and 1.10
        columns.append(cells if are_codes else list(map(numbers.get, cells, cells)))
    return zip(*columns, strict=True)


def _write_workbook(file: IO[bytes], names: list[str], pieces: Iterable[Piece]) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    rows = chain([tuple(names)], chain.from_iterable(map(_sheet_rows, pieces)))
    try:
        with Workbook(file, {"constant_memory": True, "use_zip64": True}) as book:
            sheet = book.add_worksheet()
            with_places = cache(lambda count: book.add_format({"num_format": "0." + "0" * count}))
            for number, row in enumerate(rows):
                if (
                    number >= _MAX_SHEET_ROWS
                    or len(row) > _MAX_SHEET_COLUMNS
                    or max(map(len, row)) > _MAX_CELL_CHARACTERS
                ):
                    raise ValueError(
                        f"row {number + 1:,} does not fit in a workbook; write to a .csv file"
                    )
                for column, cell in enumerate(row):
                    if isinstance(cell, _Number):
                        places = len(fraction := cell.partition(".")[2])
                        is_padded = fraction.endswith("0") and "e" not in fraction
                        style = with_places(places) if is_padded else None
                        sheet.write_number(number, column, float(cell), style)
                    elif cell.startswith("<r>") and cell.endswith("</r>"):
                        # The library would take this for its own rich-text markup, unescaped.
                        sheet.write_rich_string(number, column, cell[0], cell[1], cell[2:])
                    elif cell:
                        sheet.write_string(number, column, cell)  # never a formula or a link
    except FileCreateError as error:
        raise error.args[0] from None


def _write_parquet(file: IO[bytes], names: list[str], pieces: Iterable[Piece]) -> None:
    from pyarrow.parquet import ParquetWriter

    tables = (pa.table(_as_arrow(piece), names=names) for piece in pieces if len(piece[0]))
    first = next(tables, None) or pa.table([pa.array([], pa.string())] * len(names), names=names)
    with ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def unused_name(name: str, taken: list[str]) -> str:
    """``name``, numbered if a column already has it."""
    candidates = chain([name], (f"{name}_{number}" for number in range(2, len(taken) + 3)))
    return next(
        candidate
        for candidate in candidates
        if candidate.casefold() not in map(str.casefold, taken)
    )


def write_table(path: Path | None, names: list[str], pieces: Iterable[Piece]) -> None:
    """The format follows the file's ending, and is CSV for any other."""
    if path is None or str(path) == "-":
        sys.stdout.flush()
        _write_text(sys.stdout.buffer, names, pieces, ",", sys.stdout.isatty())
        return
    ending = path.suffix.lower()
    if ending in (".xls", ".npy", ".ods"):
        raise ValueError(f"cannot write {ending} files; use .csv, .tsv, .xlsx or .parquet")
    with replacing(path) as file:
        if ending == ".xlsx":
            _write_workbook(file, names, pieces)
        elif ending == ".parquet":
            _write_parquet(file, names, pieces)
        else:
            _write_text(file, names, pieces, "\t" if ending == ".tsv" else ",")
