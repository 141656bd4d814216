"""Numbers as people write them: with units, thousands separators and either decimal mark."""

import re
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.arrays import Array
from nearkin.columns.cells import NO_VALUE, Distinct, is_among, matches
from nearkin.columns.notes import Remedy
from nearkin.columns.table import Table
from nearkin.columns.typed import as_text, flags, is_numeric, is_vector

_MONEY = r"(?:US|R|A|C)?\$|[€£¥₹₩₽￥元]|USD|EUR|GBP|CHF|RMB|CNY|Rs\.?|kr\.?|zł|Kč"
_UNIT = rf"(?:%|{_MONEY}|kg|km|cm|mm|ml|lbs?|°[CF]?)"
_SPACE = "[\\s\u00a0\u202f]*"
_GAP = "[ '’\u00a0\u202f]"
# What makes a cell a bare number, in order. A unit may stand only at either end.
_BARING = (
    ("^'|'$", ""),
    (rf"^([(+−-]?){_SPACE}{_UNIT}{_SPACE}", r"\1"),
    (rf"{_SPACE}{_UNIT}(\)?)$", r"\1"),
    ("^-$", "0"),  # an accountant's "$ -"
    (r"^\((.*)\)$", r"-\1"),
    ("^−", "-"),
)
_SPLIT_BY_UNIT = rf"^\d+{_SPACE}{_UNIT}{_SPACE}\d+$"  # such as 12€50, which is refused
_TOO_LONG = "has too many digits to be measured exactly; subtract an offset from the column"
_TRIED_CELLS = 200


def _number_pattern(point: str, group: str) -> str:
    thousands = rf"[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:{_GAP}\d{{3}})+)"
    lakhs = rf"[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    whole = rf"\d+|{thousands}|{lakhs}"
    return rf"^[+-]?(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?$"


_STYLES = {".": _number_pattern(r"\.", ","), ",": _number_pattern(",", r"\.")}
_ANY_NUMBER = re.compile("|".join(_STYLES.values()), re.ASCII)


def is_number(cell: str) -> bool:
    cell = cell.strip()
    if _ANY_NUMBER.match(cell) or len(cell) > 100:
        return len(cell) <= 100
    if cell != "-":
        for pattern, replacement in _BARING:
            cell = re.sub(pattern, replacement, cell)
    return bool(_ANY_NUMBER.match(cell))


class Survey(NamedTuple):
    """What a column's different texts look like."""

    distinct: Distinct
    bare: Any  # without their units
    has_value: Array
    fits: dict[str, Array]  # for each decimal mark, the texts that are numbers with it

    @classmethod
    def of(cls, distinct: Distinct) -> Survey:
        bare, has_value = distinct.texts, distinct.has_value()
        for pattern, replacement in _BARING:
            bare = pc.replace_substring_regex(bare, pattern, replacement)
        fits = {mark: matches(bare, pattern) & has_value for mark, pattern in _STYLES.items()}
        return cls(distinct, bare, has_value, fits)

    @property
    def is_number(self) -> Array:
        return self.fits["."] | self.fits[","]

    @property
    def is_word(self) -> Array:
        return self.has_value & ~self.is_number & ~matches(self.distinct.texts, _SPLIT_BY_UNIT)


def _plain_numbers(cells: Any) -> Array | None:
    """The quick way, for a column with nothing but digits, points and exponents."""

    def cleaned(cells: Any) -> Any:
        trimmed = pc.utf8_trim_whitespace(cells)
        return pc.if_else(is_among(trimmed, NO_VALUE), None, trimmed)

    if is_numeric(cells.type):
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    for clean in () if is_vector(cells.type) else (lambda cells: cells, cleaned):
        with suppress(pa.ArrowInvalid):
            clean(cells[:_TRIED_CELLS]).cast(pa.float64())  # fail early if at all
            return clean(cells).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return None


class NumberReader:
    """Reads a table's number columns. One that cannot tell its decimal mark asks the others."""

    def __init__(self, table: Table, decimal: str | None = None, usual: str | None = None) -> None:
        """``decimal`` is what the user insists on, and ``usual`` what their other file had."""
        self._usual = usual if usual == "," else None  # a point is assumed anyway, unless in doubt
        self.table, self.decimal, self._insisted = table, decimal, decimal
        self.plain = cache(lambda column: _plain_numbers(table.columns[column]))
        self.distinct = cache(lambda column: Distinct.of(table.columns[column]))
        self.survey = cache(lambda column: Survey.of(self.distinct(column)))
        self.table_mark = cache(self._table_mark)

    def moved_to(self, table: Table) -> NumberReader:
        """A reader for the file's next piece, which keeps what this one has learned."""
        reader = NumberReader(table, self._insisted, self._usual)
        reader.decimal = self.table_mark()
        return reader

    def _has_stored_fractions(self, column: int) -> bool:
        cells = self.table.columns[column]
        return self.table.stores_numbers and bool(matches(cells, r"^-?\d+\.\d+$").any())

    def _evidence(self, column: int) -> str | None:
        """The decimal mark, if some cell can be read in only one way."""
        cells = self.table.columns[column]
        if not pa.types.is_large_string(cells.type) or self._has_stored_fractions(column):
            return None
        if self.plain(column) is not None:
            return "." if matches(cells, r"\.(\d?\d?|\d{4,})\s*$|^\s*-?0\.").any() else None
        distinct, _, _, fits = survey = self.survey(column)
        points, commas = (
            distinct.share(fits["."] & ~fits[","]),
            distinct.share(fits[","] & ~fits["."]),
        )
        if not points + commas or distinct.share(survey.is_number) < 0.5:
            return None
        return "." if points >= commas else ","

    def _table_mark(self) -> str | None:
        marks = (
            set(map(self._evidence, range(len(self.table.columns)))) if not self.decimal else set()
        )
        marks.discard(None)
        return self.decimal or (marks.pop() if len(marks) == 1 else None)

    def read(self, column: int, remedy: Remedy | None = None) -> Array:
        """A column as float64, with NaN for what is missing."""
        values = self.read_roughly(column, remedy)
        self.table.refuse(self.is_rounded(column, values), column, _TOO_LONG, remedy)
        return values

    def is_rounded(self, column: int, values: Array) -> Array:
        """Which cells are integers that float64 cannot hold, and so could merge with others."""
        is_rounded, cells = np.abs(values) >= 2**53, self.table.columns[column]
        if pa.types.is_floating(cells.type) or not is_rounded.any():
            return np.zeros_like(is_rounded)
        texts = map(str.strip, as_text(cells.filter(is_rounded)).to_pylist())
        is_rounded[is_rounded] = [
            text.lstrip("+-").isdecimal() and int(text) != float(text) for text in texts
        ]
        return is_rounded

    def read_roughly(self, column: int, remedy: Remedy | None = None) -> Array:
        """``read``, but long integers are rounded."""
        values = self.plain(column)
        if values is None or not self._is_point_decimal(column):
            values = self._read_styled(column, remedy)
        self.table.refuse(np.isinf(values), column, "is not a number, or is too large")
        return values

    def _is_continental(self) -> bool:
        """Semicolons come from countries that write a thousand as 1.000."""
        return self.table.sep == ";" or self._usual == ","

    def _is_point_decimal(self, column: int) -> bool:
        """Whether any point in a plain column is a decimal mark."""
        if self.table.stores_numbers or self.decimal == ".":
            return True
        if not pc.any(pc.match_substring(self.table.columns[column], ".")).as_py():
            return True
        mark = self._insisted or self._evidence(column) or self.table_mark()
        return mark == "." or (mark is None and not self._is_continental())

    def _mark(self, column: int, unit: str | None) -> str | None:
        """A column's decimal mark, from the strongest evidence that there is."""
        if self._has_stored_fractions(column):
            return "."
        mark = self._insisted or self._evidence(column) or self.table_mark()
        # Commas between the cells speak against the other file's decimal comma.
        if mark is None and (self.plain(column) is None or self.table.sep != ","):
            mark = self._usual
        return mark or ("." if unit in ("$", "£", "¥") else None)

    def _read_styled(self, column: int, remedy: Remedy | None) -> Array:
        (distinct, bare, has_value, fits), unit = self.survey(column), self.unit(column, remedy)
        if (mark := self._mark(column, unit)) is None:
            doubtful = "[.,]" if self._is_continental() or unit == "€" else ","
            is_doubtful = (matches(bare, doubtful) & fits["."])[distinct.codes]
            problem = "could have a decimal mark or a thousands separator"
            self.table.refuse(is_doubtful, column, problem, "decimal")
        is_number = fits[mark or "."]
        self.table.refuse(
            (has_value & ~is_number)[distinct.codes], column, "is not a number", remedy
        )
        separators = rf"{_GAP}|\{'.' if mark == ',' else ','}"
        digits = pc.replace_substring_regex(pc.if_else(is_number, bare, None), separators, "")
        values = pc.replace_substring(digits, ",", ".").cast(pa.float64())
        return values.to_numpy(zero_copy_only=False)[distinct.codes]

    def unit(self, column: int, remedy: Remedy | None = None) -> str | None:
        """A number column's one unit, if it has any."""
        if self.plain(column) is not None:
            return None
        survey = self.survey(column)
        texts = survey.distinct.texts
        found = pc.struct_field(pc.extract_regex(texts, f"(?P<unit>{_UNIT})"), 0)
        if not (units := found.filter(survey.is_number).drop_null().unique().to_pylist()):
            return None
        is_other = flags(pc.not_equal(found, units[0]))
        if units[0] == "%":  # 0.5 among percentages could be 0.5% or 50%
            is_other |= flags(found.is_null()) & matches(texts, "[1-9]")
        is_bad = (is_other & survey.is_number)[survey.distinct.codes]
        self.table.refuse(is_bad, column, f"is not in {units[0]}, as others there are", remedy)
        return units[0]
