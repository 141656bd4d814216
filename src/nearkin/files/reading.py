"""Reading a table from a file of any format, which its first bytes decide."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from nearkin.arrays import Array
from nearkin.columns.cells import matches
from nearkin.columns.notes import Note, TableError, counted
from nearkin.columns.table import Table
from nearkin.columns.typed import as_text, flags
from nearkin.files.binary import npy_pieces, npz_pieces, parquet_pieces
from nearkin.files.delimited import text_pieces
from nearkin.files.errors import blaming_damage
from nearkin.files.learning_formats import arff_pieces, is_arff, is_libsvm, libsvm_pieces
from nearkin.files.options import ReadOptions
from nearkin.files.rows import is_note
from nearkin.files.workbooks import workbook_pieces
from nearkin.search.checks import check_fits

Reader = Callable[[str, IO[bytes], ReadOptions], Iterator[Table]]

_PEEKED_BYTES = 1 << 16
_TOTAL = re.compile("(?:(?:grand )?totals?|sum|合计|总计):?", re.IGNORECASE)
_MAX_FOOTER_ROWS = 30
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}


def _text(source: str, file: Any, options: ReadOptions) -> Iterator[Table]:
    start = file.peek(_PEEKED_BYTES).decode("utf-8-sig", "replace")
    if options.sep is None and is_arff(start):
        return arff_pieces(source, file, options)
    is_sparse = options.sep is None and is_libsvm(start)
    return (libsvm_pieces if is_sparse else text_pieces)(source, file, options)


def _compressed(
    unpack: Callable[[IO[bytes]], Any], source: str, file: IO[bytes], options: ReadOptions
) -> Iterator[Table]:
    try:
        yield from _text(source, io.BufferedReader(unpack(file), _PEEKED_BYTES), options)
    except (
        OSError,
        EOFError,
        RuntimeError,
        zlib.error,
        lzma.LZMAError,
        zipfile.BadZipFile,
    ) as error:
        raise ValueError(f"{source} is damaged or cut short: {error}") from None


def _zipped(source: str, file: IO[bytes], options: ReadOptions) -> Iterator[Table]:
    with blaming_damage(source, "a workbook or a zip file"):
        archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not re.search("/$|^__MACOSX/", name)]
    if any(name.lower().startswith(("xl/", "content.xml")) for name in names):
        return workbook_pieces(source, file, options)
    if names and all(name.endswith(".npy") for name in names):
        return npz_pieces(source, file, options)
    if len(names) != 1:
        raise ValueError(f"{source} is a zip file of several files, as a model is, and not a table")
    return _compressed(lambda _: archive.open(names[0]), source, file, options)


_SEEKING_READERS: dict[bytes, Reader] = {
    b"PK\x03\x04": _zipped,
    b"PAR1": parquet_pieces,
    b"\x93NUM": npy_pieces,
}


def _pieces(source: str, file: Any, options: ReadOptions, has_path: bool) -> Iterator[Table]:
    start = file.peek(8)[:8]
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(
            f"{source} is an old or a password-protected Excel file; save it as .xlsx or CSV"
        )
    read = _SEEKING_READERS.get(start[:4])
    if options.sheet is not None and read is not _zipped:
        raise ValueError(f"{source} is not a workbook, so it has no sheet {options.sheet!r}")
    if read is not None:
        return read(
            source, file if has_path and file.seekable() else io.BytesIO(file.read()), options
        )
    for signature, unpack in _UNPACKERS.items():
        if re.match(signature, start):
            return _compressed(unpack, source, file, options)
    return _text(source, file, options)


def read_pieces(path: Path, options: ReadOptions) -> Iterator[Table]:
    """A table in pieces of bounded size, at least one. "-" is standard input."""
    has_path = str(path) != "-"
    source = str(path) if has_path else "standard input"
    if path.is_dir():
        raise TableError(f"{path} is a folder", "folder")
    with open(path if has_path else 0, "rb", _PEEKED_BYTES, closefd=has_path) as file:
        for piece in _pieces(source, file, options, has_path):
            if options.names is None:
                yield piece
            elif len(options.names) == len(piece.names):
                yield replace(piece, names=options.names, has_names=True)
            else:
                raise ValueError(
                    f"{source} has {len(piece.names)} columns, but {len(options.names)} names"
                )


def _joined(pieces: list[Table]) -> Table:
    if len(pieces) == 1:
        return pieces[0]
    columns = [
        pa.concat_arrays(parts) for parts in zip(*(piece.columns for piece in pieces), strict=True)
    ]
    by_piece = [piece.originals for piece in pieces if piece.originals]
    originals = [pa.chunked_array(parts) for parts in zip(*by_piece, strict=True)]
    lines = np.concatenate([piece.lines for piece in pieces])
    return replace(pieces[0], columns=columns, lines=lines, originals=originals or None)


def read_whole(path: Path, options: ReadOptions) -> Table:
    """Every row below the header, empty ones and totals included."""
    pieces, size = [], 0
    for piece in read_pieces(path, options):
        pieces.append(piece)
        size += sum(column.nbytes for column in piece.columns)
        check_fits(4 * size, f"the rows of {piece.source}", "use a part of the table")
    return _joined(pieces)


def _is_empty(table: Table) -> Array:
    rows = np.arange(len(table))
    for column in table.columns:
        if len(rows):
            cells = column.take(rows) if len(rows) < len(table) else column
            is_text = pa.types.is_large_string(cells.type)
            rows = rows[matches(cells, r"^\s*$") if is_text else flags(cells.is_null())]
    return np.isin(np.arange(len(table)), rows)


def _footer(table: Table) -> list[str]:
    """What the last rows hold, from the end, if they are notes and a row of totals above those."""
    last = (as_text(column).to_pylist() for column in table.columns)
    rows, found = [list(map(str.strip, row)) for row in zip(*last, strict=True)], []
    while len(rows) > 2 and len(table.names) > 2 and is_note(rows[-1]) and not is_note(rows[0]):
        found.append("a note")
        rows.pop()
    if len(rows) > 1 and _TOTAL.fullmatch(rows[-1][0]) and not _TOTAL.fullmatch(rows[-2][0]):
        found.append("totals")
    return found


def data_rows(whole: Table) -> tuple[Table, Array]:
    """The table without empty rows, totals and notes, and the numbers of the rows that are left."""
    numbers, notes = np.flatnonzero(~_is_empty(whole)), []
    if not len(numbers):
        raise TableError(f"{whole.source} has no rows below its header", "no_header")
    if len(numbers) < len(whole):
        notes.append(f"left out {counted(len(whole) - len(numbers), 'empty row')}")
    for what in _footer(whole.take(numbers[-_MAX_FOOTER_ROWS:])):
        notes.append(f"left out {whole.line_word} {whole.lines[numbers[-1]]}, which holds {what}")
        numbers = numbers[:-1]
    table = whole if len(numbers) == len(whole) else whole.take(numbers)
    notices = (*whole.notices, *(Note(f"{whole.source}: {text}") for text in notes))
    return replace(table, notices=notices), numbers


def read_table(path: Path, options: ReadOptions) -> tuple[Table, Array]:
    return data_rows(read_whole(path, options))
