"""Reading a table from separated text, a workbook, Parquet or .npy."""

import datetime
import io
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from nearkin.files.cells import as_cells, is_number, is_typed
from nearkin.files.delimited import DelimitedReader
from nearkin.files.layout import Row, find_layout, is_blank
from nearkin.files.table import (
    MAX_COLUMNS,
    ReadOptions,
    Table,
    concatenate,
    counted,
    position_name,
)

MAX_UNPACKED_BYTES = 2 << 30
MAX_SHEET_CELLS = 100_000_000
_FIRST_ROWS = 300
_TOTAL = re.compile("(?:(?:grand )?totals?|sum|合计|总计):?", re.IGNORECASE)
_MAX_FOOTER_ROWS = 30
_CELLS_PER_PIECE = 1 << 19


def _check_width(source: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"{source} has {width:,} columns; the limit is {MAX_COLUMNS:,}")


def _is_note(row: Row) -> bool:
    """Words in the first cell, and nothing else."""
    return is_blank(row[1:]) and len(row[0].split()) > 1 and not is_number(row[0])


def _filled(empty: Table, rows: list[Row], lines: list[int]) -> Table:
    width = len(empty.names)
    for row, line in zip(rows, lines, strict=True):
        if len(row) != width and (len(row) < width or not is_blank(row[width:])):
            raise ValueError(
                f"{empty.source}, {empty.line_word} {line}, "
                f"{position_name(min(len(row), width))}: this row "
                f"has {counted(len(row), 'value')}, but the table has {counted(width, 'column')}"
                + (". If it is a note, remove it" if _is_note(row) else "")
            )
    columns = [
        pa.array(cells, pa.large_string())
        for _, cells in zip(range(width), zip(*rows, strict=False), strict=False)
    ]
    return replace(
        empty,
        columns=columns or [pa.array([], pa.large_string())] * width,
        lines=np.array(lines, np.int64),
    )


def _first_piece(
    source: str, rows: list[Row], lines: list[int], options: ReadOptions, word: str
) -> Table:
    if not rows:
        raise ValueError(f"{source} is empty")
    _check_width(source, max(map(len, rows[:_FIRST_ROWS])))
    titles, header, width = find_layout(rows[:_FIRST_ROWS], options)
    skipped = f"{source}: the table starts at {word} {lines[titles]}; what is above it was skipped"
    notices = (skipped,) if titles else ()
    names, start = header or list(map(position_name, range(width))), titles + (header is not None)
    return _filled(
        Table(source, names, header is not None, [], [], notices, word), rows[start:], lines[start:]
    )


def _text_pieces(source: str, file: IO[bytes], options: ReadOptions) -> Iterator[Table]:
    try:
        stream = io.TextIOWrapper(file, options.encoding, newline="")
    except LookupError:
        raise ValueError(f"--encoding: there is no encoding {options.encoding!r}") from None
    try:
        reader = DelimitedReader(stream, options)
        first = _first_piece(source, *reader.rows(_FIRST_ROWS), options, "line")
        yield (first := replace(first, sep=reader.sep))
        while not reader.is_done:
            if block := reader.tidy_block(len(first.names)):
                yield replace(first, columns=block[0], lines=block[1])
            else:
                yield _filled(first, *reader.rows())
    except UnicodeError:
        raise ValueError(
            f"{source} is not {options.encoding} text. Name its encoding; Excel's are usually "
            "--encoding gb18030 (Chinese), --encoding cp1252 (Western) or --encoding utf-16"
        ) from None


@contextmanager
def _damaged(source: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, GeneratorExit, MemoryError):
        raise
    except BaseException as error:  # the libraries raise many kinds, Rust's panics among them
        raise ValueError(
            f"{source} is damaged, or is not {kind}: {str(error).partition(chr(10))[0]}"
        ) from None


def _cell_text(value: Any) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(value)
    if isinstance(value, bool):
        return str(value).upper()
    return value.isoformat(" ") if isinstance(value, datetime.datetime) else str(value)


def _workbook_pieces(source: str, file: IO[bytes], options: ReadOptions) -> Iterator[Table]:
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with _damaged(source, "an .xlsx workbook"):
        entries = zipfile.ZipFile(file).infolist()
    if not any(entry.filename.lower().startswith(("xl/", "content.xml")) for entry in entries):
        raise ValueError(f"{source} is a zip file, such as a model or .npz, and not a table")
    unpacked = sum(entry.file_size for entry in entries)
    if unpacked > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"{source} unpacks to {unpacked / 1e9:.1f} GB; the limit is 2 GB. Save it as CSV"
        )
    file.seek(0)
    with _damaged(source, "an .xlsx workbook"):
        book = CalamineWorkbook.from_filelike(file)
    names = book.sheet_names
    visible = [
        sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
    ]
    if (wanted := options.sheet) is not None:
        visible = [name for name in names if name.casefold() == wanted.casefold()]
        visible = visible or [name for number, name in enumerate(names, 1) if str(number) == wanted]
        if not visible:
            raise ValueError(
                f"{source} has no sheet {wanted!r}; it has {', '.join(map(repr, names))}"
            )
    for name in visible:
        with _damaged(source, "an .xlsx workbook"):
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.height * sheet.width > MAX_SHEET_CELLS:
            raise ValueError(
                f"{source}: sheet {name!r} has more than {MAX_SHEET_CELLS:,} cells. Save it as CSV"
            )
        with _damaged(source, "an .xlsx workbook"):
            cells = [list(map(_cell_text, row)) for row in sheet.to_python()]
        if kept := [index for index, row in enumerate(cells) if not is_blank(row)]:
            lines = [index + 1 + (sheet.start or (0,))[0] for index in kept]
            table = _first_piece(source, [cells[index] for index in kept], lines, options, "row")
            others = f"{source}: read sheet {name!r} of {len(visible)}; --sheet chooses another"
            yield replace(
                table, notices=table.notices + (others,) * (len(visible) > 1), stores_numbers=True
            )
            return
    raise ValueError(f"{source} is empty")


def typed_piece(source: str, names: list[str] | None, columns: list[Any], first_row: int) -> Table:
    """Rows from a format that has types. ``first_row`` counts from 0."""
    if not columns:
        raise ValueError(f"{source} is empty")
    try:
        cells = list(map(as_cells, columns))
    except pa.ArrowException:
        raise ValueError(f"{source} has a column that is not numbers, text or dates") from None
    return Table(
        source,
        names or list(map(position_name, range(len(columns)))),
        bool(names),
        cells,
        first_row + 1 + np.arange(len(columns[0])),
        line_word="row",
        stores_numbers=True,
        originals=None if all(map(is_typed, columns)) else columns,
    )


def _parquet_pieces(source: str, file: IO[bytes], options: ReadOptions) -> Iterator[Table]:
    from pyarrow.parquet import ParquetFile

    with _damaged(source, "a Parquet file"):
        parquet = ParquetFile(file)
        names, done = parquet.schema_arrow.names, 0
        index = (parquet.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    _check_width(source, len(names))
    order = sorted(
        range(len(names)), key=lambda column: names[column] not in index
    )  # pandas stores it last
    names, types = [names[column] for column in order], parquet.schema_arrow.types
    yield typed_piece(source, names, [pa.array([], types[column]) for column in order], 0)
    batches = parquet.iter_batches(_CELLS_PER_PIECE // len(names))
    while True:
        with _damaged(source, "a Parquet file"):
            if (batch := next(batches, None)) is None:
                return
            batch.validate(full=True)
        yield typed_piece(source, names, [batch.column(column) for column in order], done)
        done += len(batch)


def _array_pieces(source: str, file: IO[bytes], options: ReadOptions) -> Iterator[Table]:
    with _damaged(source, "a .npy file of numbers"):
        values = np.load(file) if isinstance(file, io.BytesIO) else np.load(source, "r")
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or values.dtype.kind not in "biufU" or not values.size:
        raise ValueError(
            f"{source} must hold rows and columns of numbers, not {values.dtype} of shape "
            f"{values.shape}"
        )
    _check_width(source, values.shape[1])
    step = max(_CELLS_PER_PIECE // values.shape[1], 1024)
    dtype = {"b": np.uint8, "f": np.float32 if values.itemsize <= 4 else np.float64}.get(
        values.dtype.kind
    )
    for start in range(0, len(values), step):
        block = np.array(
            values[start : start + step].T, dtype or values.dtype.newbyteorder("="), order="C"
        )
        yield typed_piece(source, None, list(map(pa.array, block)), start)


_READERS = {b"PK\x03\x04": _workbook_pieces, b"PAR1": _parquet_pieces, b"\x93NUM": _array_pieces}


def read_pieces(path: Path, options: ReadOptions) -> Iterator[Table]:
    """A table in pieces of bounded size, at least one. "-" is standard input."""
    source = "standard input" if str(path) == "-" else str(path)
    if path.is_dir():
        raise ValueError(f"{path} is a folder; only `search --scheduler` reads folders of Parquet")
    with open(
        sys.stdin.fileno() if str(path) == "-" else path, "rb", closefd=str(path) != "-"
    ) as file:
        start = file.peek(4)[:4]
        if start == b"\xd0\xcf\x11\xe0":
            raise ValueError(
                f"{source} is an old or a password-protected Excel file; save it as .xlsx or CSV"
            )
        read = _READERS.get(start, _text_pieces)
        if options.sheet is not None and read is not _workbook_pieces:
            raise ValueError(f"--sheet is for workbooks, and {source} is not one")
        is_streamed = read is _text_pieces or (str(path) != "-" and file.seekable())
        for piece in read(source, file if is_streamed else io.BytesIO(file.read()), options):
            if options.names is None:
                yield piece
            elif len(options.names) == len(piece.names):
                yield replace(piece, names=options.names, has_names=True)
            else:
                raise ValueError(
                    f"--names gives {len(options.names)} names, but {source} has "
                    f"{len(piece.names)} columns"
                )


def read_table(path: Path, options: ReadOptions) -> Table:
    table = concatenate(list(read_pieces(path, options)))
    if not len(table):
        raise ValueError(
            f"{table.source} has no rows below its header; if that line is data, add --no-header"
        )
    return _without_footer(table)


def _without_footer(table: Table) -> Table:
    """Notes, and a row of totals above them, are not data."""
    last = (column[-_MAX_FOOTER_ROWS:].to_pylist() for column in table.columns)
    rows = [
        [str("" if cell is None else cell).strip() for cell in row]
        for row in zip(*last, strict=True)
    ]
    left_out = []
    while len(rows) > 2 and len(table.names) > 2 and _is_note(rows[-1]) and not _is_note(rows[0]):
        left_out.append("a note")
        rows.pop()
    if len(rows) > 1 and _TOTAL.fullmatch(rows[-1][0]) and not _TOTAL.fullmatch(rows[-2][0]):
        left_out.append("totals")
    notices = (
        f"{table.source}: left out {table.line_word} {table.lines[-1 - index]}, which holds {what}"
        for index, what in enumerate(left_out)
    )
    kept = table.take(np.arange(len(table) - len(left_out))) if left_out else table
    return replace(kept, notices=(*table.notices, *notices))
