"""Writing rows as CSV, TSV, a workbook or Parquet, to a file or to standard output."""

import bz2
import csv
import gzip
import io
import lzma
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from pyarrow import csv as arrow_csv

from nearkin.files.pieces import Passed, Piece, as_arrow, as_csv_cells, name_text
from nearkin.files.safe_output import check_output, replacing
from nearkin.files.terminal import printable
from nearkin.files.workbook_writing import write_workbook

_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t", ".tab": "\t"}
_PACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file, mtime=0),
    ".bz2": partial(bz2.open, mode="wb"),
    ".xz": partial(lzma.open, mode="wb"),
}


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
    file: IO[bytes], names: list[Any], pieces: Iterable[Piece], sep: str, is_terminal: bool = False
) -> None:
    for piece in chain([[name if isinstance(name, Passed) else [name] for name in names]], pieces):
        columns = list(map(as_csv_cells, piece))
        if is_terminal:
            columns = [
                pa.array(map(printable, column.to_pylist()), pa.string()) for column in columns
            ]
        file.write(_separated(columns, sep))


def _write_parquet(file: IO[bytes], names: list[str], pieces: Iterable[Piece]) -> None:
    from pyarrow.parquet import ParquetWriter

    tables = (pa.table(list(map(as_arrow, piece)), names=names) for piece in pieces)
    tables = (table for table in tables if len(table))
    first = next(tables, None) or pa.table([pa.array([], pa.string())] * len(names), names=names)
    with ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _endings(path: Path) -> tuple[str, str]:
    """Those of the format and of any compression."""
    name = Path(path.name.lower())
    packing = name.suffix if name.suffix in _PACKERS else ""
    ending = Path(name.stem).suffix if packing else name.suffix
    if ending not in _SEPARATORS and (packing or ending not in (".xlsx", ".parquet")):
        raise ValueError(
            f"cannot write {ending}{packing} files; use .csv, .tsv, .xlsx or .parquet, and after "
            "the first two .gz, .bz2 or .xz to compress"
        )
    return ending, packing


def check_table_output(path: Path | None, inputs: Iterable[Path | None]) -> None:
    check_output(path, inputs)
    if path is not None:
        _endings(path)


def write_table(path: Path | None, names: list[Any], pieces: Iterable[Piece]) -> None:
    """In the format that the file's name asks for. A name is text, or from ``passed_names``."""
    if path is None or str(path) == "-":
        sys.stdout.flush()
        _write_text(sys.stdout.buffer, names, pieces, ",", sys.stdout.isatty())
        sys.stdout.buffer.flush()
        return
    (ending, packing), texts = _endings(path), list(map(name_text, names))
    with replacing(path) as file:
        if ending == ".xlsx":
            write_workbook(file, texts, pieces)
        elif ending == ".parquet":
            _write_parquet(file, texts, pieces)
        else:
            with _PACKERS.get(packing, nullcontext)(file) as stream:
                _write_text(stream, names, pieces, _SEPARATORS[ending])
