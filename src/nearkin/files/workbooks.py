"""Reading a sheet of a workbook."""

import datetime
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pyarrow as pa

from nearkin.columns.notes import Note
from nearkin.columns.table import Table
from nearkin.files.errors import blaming_damage
from nearkin.files.layout import is_blank
from nearkin.files.options import ReadOptions
from nearkin.files.rows import first_piece

MAX_UNPACKED_BYTES = 2 << 30
MAX_SHEET_CELLS = 100_000_000
_KIND = "an .xlsx workbook"


def cell_text(value: Any) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(value)
    if isinstance(value, bool):
        return str(value).upper()
    return value.isoformat(" ") if isinstance(value, datetime.datetime) else str(value)


def _original(values: list[Any]) -> Any:
    """A column as an Arrow array or, if its cells are of several types, as objects."""
    known = [None if value == "" else value for value in values]
    kinds = set(map(type, known)) - {type(None)}
    if kinds == {datetime.date, datetime.datetime}:  # a time at midnight is read as a date
        return pa.array(np.array(known, "datetime64[us]"))
    if len(kinds) > 1 and kinds != {int, float}:
        return np.array(known, object)
    return pa.array(known, None if kinds else pa.string())


def _wanted_sheets(source: str, book: Any, wanted: str | None) -> list[str]:
    from python_calamine import SheetVisibleEnum

    if wanted is None:
        return [one.name for one in book.sheets_metadata if one.visible == SheetVisibleEnum.Visible]
    names = book.sheet_names
    found = [name for name in names if name.casefold() == wanted.casefold()]
    found = found or [name for number, name in enumerate(names, 1) if str(number) == wanted]
    if not found:
        raise ValueError(f"{source} has no sheet {wanted!r}; it has {', '.join(map(repr, names))}")
    return found


def workbook_pieces(source: str, file: IO[bytes], options: ReadOptions) -> Iterator[Table]:
    from python_calamine import CalamineWorkbook

    unpacked = sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
    if unpacked > MAX_UNPACKED_BYTES:
        raise ValueError(
            f"{source} unpacks to {unpacked / 1e9:.1f} GB; the limit is 2 GB. Save it as CSV"
        )
    file.seek(0)
    with blaming_damage(source, _KIND):
        book = CalamineWorkbook.from_filelike(file)
    for name in (sheets := _wanted_sheets(source, book, options.sheet)):
        with blaming_damage(source, _KIND):
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.height * sheet.width > MAX_SHEET_CELLS:
            raise ValueError(
                f"{source}: sheet {name!r} has more than {MAX_SHEET_CELLS:,} cells. Save it as CSV"
            )
        with blaming_damage(source, _KIND):
            values = sheet.to_python()
        rows, first = [list(map(cell_text, row)) for row in values], 1 + (sheet.start or (0,))[0]
        if not all(map(is_blank, rows)):
            table = first_piece(source, rows, list(range(first, first + len(rows))), options, "row")
            body = values[len(values) - len(table) :]
            originals = [
                _original([row[column] for row in body]) for column in range(len(table.names))
            ]
            others = (Note(f"{source}: read sheet {name!r} of {len(sheets)}", "sheet"),) * (
                len(sheets) > 1
            )
            yield replace(
                table, notices=table.notices + others, stores_numbers=True, originals=originals
            )
            return
    raise ValueError(f"{source} is empty")
