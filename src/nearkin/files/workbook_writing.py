"""Writing a workbook in which each cell has its type, and text is never a formula."""

import datetime
import math
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from functools import cache
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa

from nearkin.columns.typed import as_text, is_numeric
from nearkin.files.pieces import Passed, Piece, as_arrow

_MAX_ROWS, _MAX_COLUMNS, _MAX_CHARACTERS = 1_048_576, 16_384, 32_767
# Only what a spreadsheet would show unchanged as a number: not 007, nor 16 digits.
_NUMBER = re.compile(
    r"-?(?:0|[1-9]\d{0,14}|(?:0|[1-9]\d*)\.\d+(?:e[+-]?\d\d?)?|\de[+-]?\d\d?)", re.ASCII
)
_TIME_FORMATS = {
    datetime.date: "yyyy-mm-dd",
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_FIRST_DAY = datetime.date(1900, 3, 1)  # Excel's calendar is wrong before this


class _Number(str):
    """Text that a workbook can hold as a number without changing it."""

    __slots__ = ()


def _numbers_in(texts: list[str], may_have_exponents: bool) -> list[str]:
    def is_kept(text: str) -> bool:
        is_code = "e" in text and "." not in text and not may_have_exponents  # such as 3e5
        return (
            bool(_NUMBER.fullmatch(text))
            and not is_code
            and Decimal(repr(float(text))) == Decimal(text)
        )

    numbers = {text: _Number(text) for text in set(texts) if is_kept(text)}
    are_codes = len(set(map(float, numbers))) < len(numbers)  # such as 1.1 and 1.10
    return texts if are_codes else list(map(numbers.get, texts, texts, strict=False))


def _is_storable(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, datetime.date):
        return value.toordinal() >= _FIRST_DAY.toordinal() and not getattr(value, "tzinfo", None)
    return type(value) in (bool, *_TIME_FORMATS)


def _cells(column: Any) -> list[Any]:
    if isinstance(column, Passed) and isinstance(column.values, np.ndarray):
        return column.values.tolist()
    values = as_arrow(column)
    kind, texts = values.type, as_text(values).to_pylist()
    if pa.types.is_float64(kind) or pa.types.is_boolean(kind) or pa.types.is_temporal(kind):
        with suppress(pa.ArrowException, ValueError, OverflowError):  # too fine or too far a time
            if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
                values = values.cast(
                    pa.duration("us") if pa.types.is_duration(kind) else pa.timestamp("us", kind.tz)
                )
            pairs = zip(values.to_pylist(), texts, strict=True)
            return [
                value if _is_storable(value) else "" if text == "nan" else text
                for value, text in pairs
            ]
    are_numbers = is_numeric(kind) or pa.types.is_decimal(kind)
    is_stored_text = isinstance(column, Passed) and column.has_types and not are_numbers
    return texts if is_stored_text else _numbers_in(texts, are_numbers)


def _write_cell(sheet: Any, place: tuple[int, int], cell: Any, style: Callable[[str], Any]) -> None:
    if isinstance(cell, _Number):
        fraction = cell.partition(".")[2]
        is_padded = fraction.endswith("0") and "e" not in fraction
        sheet.write_number(
            *place, float(cell), style("0." + "0" * len(fraction)) if is_padded else None
        )
    elif type(cell) in _TIME_FORMATS:
        sheet.write_datetime(*place, cell, style(_TIME_FORMATS[type(cell)]))
    elif not isinstance(cell, str):
        sheet.write(*place, cell)
    elif cell.startswith("<r>") and cell.endswith("</r>"):
        # The library would take this for its own rich-text markup, unescaped.
        sheet.write_rich_string(*place, cell[0], cell[1], cell[2:])
    elif cell:
        sheet.write_string(*place, cell)


def write_workbook(file: IO[bytes], names: list[str], pieces: Iterable[Piece]) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    rows = (row for piece in pieces for row in zip(*map(_cells, piece), strict=True))
    try:
        with Workbook(file, {"constant_memory": True, "use_zip64": True}) as book:
            sheet, style = (
                book.add_worksheet(),
                cache(lambda form: book.add_format({"num_format": form})),
            )
            for number, row in enumerate(chain([names], rows)):
                is_long = any(isinstance(cell, str) and len(cell) > _MAX_CHARACTERS for cell in row)
                if number >= _MAX_ROWS or len(row) > _MAX_COLUMNS or is_long:
                    raise ValueError(
                        f"row {number + 1:,} does not fit in a workbook; write to a .csv file"
                    )
                for column, cell in enumerate(row):
                    _write_cell(sheet, (number, column), cell, style)
    except FileCreateError as error:
        raise error.args[0] from None
