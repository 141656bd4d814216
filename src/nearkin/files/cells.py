"""What typed cells mean: missing values, numbers as people write them, and dates."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.files.table import Table

MISSING = (
    "",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "?",
    "NaN",
    "nan",
    "NULL",
    "null",
    "<NA>",
    "N/a",
    "Null",
    "NAN",
)
# Among numbers these can mean nothing else, though they could name a category.
_ALSO_MISSING = ("na", "None", "none", "-", "--", "–", "—", ".", "NaT", "#NULL!", "#DIV/0!")
_MONEY = r"(?:US|R|A|C)?\$|[€£¥₹₩₽￥元]|USD|EUR|GBP|CHF|RMB|CNY|Rs\.?|kr\.?|zł|Kč"
_UNIT = rf"%|{_MONEY}|kg|km|cm|mm|ml|lbs?|°[CF]?"
_DECORATION = rf"\s*(?:{_UNIT})\s*|^'|'$"
_GAP = "[ '’\u00a0\u202f]"


def _number_pattern(point: str, group: str) -> str:
    thousands = rf"[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:{_GAP}\d{{3}})+)"
    lakhs = rf"[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    whole = rf"\d+|{thousands}|{lakhs}"
    return rf"^[+-]?(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?$"


_STYLES = {".": _number_pattern(r"\.", ","), ",": _number_pattern(",", r"\.")}
_ISO_DATE = r"^\d{4}[-/]\d\d?[-/]\d\d?(?:[ T]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?$"
_OTHER_DATE = r"^\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?(?: .*)?$"
_ANY_NUMBER = re.compile("|".join(_STYLES.values()), re.ASCII)
_TOO_LONG = "has too many digits to be measured exactly; subtract an offset from the column"
_SECONDS_PER_DAY = 86_400


def is_missing(cell: str) -> bool:
    return cell.strip() in MISSING or cell.strip() in _ALSO_MISSING


def is_number(cell: str) -> bool:
    return bool(
        _ANY_NUMBER.match(re.sub(_DECORATION, "", cell.strip()).strip("()").replace("−", "-"))
    )


def is_date(cell: str) -> bool:
    return bool(re.match(_ISO_DATE, cell.strip()))


def is_typed(column: Any) -> bool:
    return pa.types.is_integer(column.type) or pa.types.is_floating(column.type)


def as_cells(column: Any) -> Any:
    """Any Arrow array as numbers, or else as text that leaves nothing out."""
    column = column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
    if pa.types.is_timestamp(column.type):
        # In UTC, since Arrow does not know every zone on every system.
        zone, column = "Z" if column.type.tz else "", column.cast(pa.timestamp(column.type.unit))
        with suppress(pa.ArrowInvalid):  # a fraction of a second
            column = column.cast(pa.timestamp("s"))
        column = pc.binary_join_element_wise(column.cast(pa.string()), zone, "")
    if pa.types.is_nested(column.type) or "binary" in str(column.type):
        texts = [None if value is None else str(value) for value in column.to_pylist()]
        column = pa.array(texts, pa.string())
    return column if is_typed(column) else column.cast(pa.large_string()).fill_null("")


def _flags(mask: Any) -> Any:
    return pc.fill_null(mask, False).to_numpy(zero_copy_only=False)


def as_strings(column: Any, missing: tuple[str, ...] = MISSING) -> Any:
    """Trimmed text, with nulls for what is missing."""
    trimmed = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    return pc.if_else(pc.is_in(trimmed, pa.array(missing, pa.large_string())), None, trimmed)


def as_texts(column: Any, missing: tuple[str, ...] = MISSING) -> Any:
    """An object array of text or None, in which equal texts are one object."""
    coded = as_strings(column, missing).dictionary_encode()
    levels = np.array([*coded.dictionary.to_pylist(), None], object)
    return levels[pc.fill_null(coded.indices, -1).to_numpy()]


def _matches(strings: Any, pattern: str) -> Any:
    return _flags(pc.match_substring_regex(strings, pattern))


class _Survey(NamedTuple):
    bare: Any  # the cells without their units
    known: Any
    fits: dict[str, Any]  # for each decimal mark, the cells that are numbers with it


class NumberReader:
    """Reads number columns. One that cannot tell its decimal mark asks the others."""

    def __init__(self, table: Table, decimal: str | None, usual: str | None = None) -> None:
        """``decimal`` is what the user insists on, and ``usual`` what their other file had."""
        self._usual = usual if usual == "," else None  # a point is assumed anyway, unless in doubt
        self.table, self.decimal, self._insisted = table, decimal, decimal
        self._plain: dict[int, Any] = {}
        self._surveys: dict[int, _Survey] = {}
        self._units: dict[int, str | None] = {}

    def moved_to(self, table: Table) -> "NumberReader":
        """A reader for the file's next piece, which keeps what this one has learned."""
        reader = NumberReader(table, self._insisted, self._usual)
        reader.decimal = self.table_mark()
        return reader

    def _as_plain(self, column: int) -> Any:
        """The quick way, for a column with nothing but digits, points and exponents."""
        if column not in self._plain:
            cells = self.table.columns[column]
            self._plain[column] = None
            for clean in (
                lambda cells: cells,
                lambda cells: as_strings(cells, MISSING + _ALSO_MISSING),
            ):
                try:
                    clean(cells[:200]).cast(pa.float64(), safe=False)  # fail early if at all
                    values = (
                        clean(cells).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
                    )
                except pa.ArrowInvalid:
                    continue
                self._plain[column] = None if np.isinf(values).any() else values
                break
        return self._plain[column]

    def _survey(self, column: int) -> _Survey:
        if column not in self._surveys:
            strings = as_strings(self.table.columns[column], MISSING + _ALSO_MISSING)
            bare = pc.replace_substring_regex(strings, _DECORATION, "")
            bare = pc.replace_substring_regex(bare, "^-$", "0")  # an accountant's "$ -"
            bare = pc.replace_substring_regex(bare, r"^(?:\((.*)\)|−(.*))$", r"-\1\2")
            fits = {mark: _matches(bare, pattern) for mark, pattern in _STYLES.items()}
            self._surveys[column] = _Survey(bare, _flags(strings.is_valid()), fits)
        return self._surveys[column]

    def share(self, column: int) -> float:
        """The share of the cells that are there which are numbers."""
        if self._as_plain(column) is not None:
            return 1.0
        _, known, fits = self._survey(column)
        return (fits["."] | fits[","]).sum() / max(known.sum(), 1)

    def _has_stored_fractions(self, column: int) -> bool:
        cells = self.table.columns[column]
        return self.table.stores_numbers and bool(_matches(cells, r"^-?\d+\.\d+$").any())

    def _evidence(self, column: int) -> str | None:
        """The decimal mark, if some cell can be read in only one way."""
        cells = self.table.columns[column]
        if is_typed(cells) or self.share(column) < 0.5:
            return None
        if self._has_stored_fractions(column):
            return None
        if self._as_plain(column) is not None:
            is_telling = pc.match_substring_regex(cells[:5000], r"\.(\d?\d?|\d{4,})\s*$|^\s*-?0\.")
            return "." if pc.any(is_telling).as_py() else None
        fits = self._survey(column).fits
        points, commas = (fits["."] & ~fits[","]).sum(), (fits[","] & ~fits["."]).sum()
        return None if not points + commas else "." if points >= commas else ","

    def table_mark(self) -> str | None:
        if self.decimal is None:
            marks = {self._evidence(column) for column in range(len(self.table.columns))} - {None}
            self.decimal = marks.pop() if len(marks) == 1 else None
        return self.decimal

    def read(self, column: int, advice: str = "") -> Any:
        """A column as float64, with NaN for what is missing."""
        values = self._read(column, advice)
        self._refuse(self.is_rounded(column, values), column, f"{_TOO_LONG}{advice}")
        return values

    def is_rounded(self, column: int, values: Any) -> Any:
        """Which cells are integers that float64 cannot hold, and so could merge with others."""
        is_rounded = np.abs(values) >= 2**53
        if is_rounded.any() and not pa.types.is_floating(self.table.columns[column].type):
            cells = as_strings(self.table.columns[column].filter(is_rounded)).to_pylist()
            is_rounded[is_rounded] = [
                cell.lstrip("+-").isdecimal() and int(cell) != float(cell) for cell in cells
            ]
            return is_rounded
        return np.zeros_like(is_rounded)

    def _read(self, column: int, advice: str) -> Any:
        cells, plain = self.table.columns[column], self._as_plain(column)
        if plain is not None and (
            self.table.stores_numbers or is_typed(cells) or self.decimal == "."
        ):
            return plain
        if plain is not None and not pc.any(pc.match_substring(cells, ".")).as_py():
            return plain
        mark = "." if self._has_stored_fractions(column) else self._insisted
        mark = mark or self._evidence(column) or self.table_mark()
        # Semicolons and euros come from countries that write a thousand as 1.000.
        is_continental = self.table.sep == ";" or self._usual == ","
        if plain is not None and (mark == "." or (mark is None and not is_continental)):
            return plain
        # Commas between the cells speak against the other file's decimal comma.
        mark = mark or (None if plain is not None and self.table.sep == "," else self._usual)
        bare, known, fits = self._survey(column)
        units = self.unit(column, advice)
        mark = mark or ("." if units in ("$", "£", "¥") else None)
        doubtful = "[.,]" if is_continental or units == "€" else ","
        if mark is None and (has_mark := _matches(bare, doubtful) & fits["."]).any():
            row = has_mark.argmax()
            raise ValueError(
                f"{self.table.where(row, column)}: {cells[row].as_py()!r} could have a decimal "
                "mark or a thousands separator; say which with --decimal , or --decimal ."
            )
        self._refuse(known & ~fits[mark or "."], column, f"is not a number{advice}")
        digits = pc.replace_substring_regex(bare, rf"{_GAP}|\{'.' if mark == ',' else ','}", "")
        values = (
            pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False)
        )
        self._refuse(np.isinf(values), column, "is too large a number")
        return values

    def unit(self, column: int, advice: str = "") -> str | None:
        """A number column's one unit, if it has any."""
        if column not in self._units:
            self._units[column] = self._find_unit(column, advice)
        return self._units[column]

    def _find_unit(self, column: int, advice: str) -> str | None:
        if self._as_plain(column) is not None:
            return None
        cells, (_, known, fits) = self.table.columns[column], self._survey(column)
        is_number = known & (fits["."] | fits[","])
        found = pc.struct_field(pc.extract_regex(cells, f"(?P<unit>{_UNIT})"), 0)
        if not (units := found.filter(is_number).drop_null().unique().to_pylist()):
            return None
        is_other = _flags(pc.not_equal(found, units[0]))
        if units[0] == "%":  # 0.5 among percentages could be 0.5% or 50%
            is_other |= _flags(found.is_null()) & _matches(cells, "[1-9]")
        self._refuse(
            is_other & is_number, column, f"is not in {units[0]}, as others there are{advice}"
        )
        return units[0]

    def is_numeric(self, column: int) -> bool:
        """Whether most cells are numbers, or there are many numbers and just a word or two."""
        if not 0 < (share := self.share(column)) < 0.5:
            return share > 0
        bare, known, fits = self._survey(column)
        is_number = fits["."] | fits[","]
        return (
            len(bare.filter(is_number).unique()) >= 8
            and len(bare.filter(known & ~is_number).unique()) <= 2
        )

    def _refuse(self, is_bad: Any, column: int, problem: str) -> None:
        if is_bad.any():
            cell = str(self.table.columns[column][is_bad.argmax()].as_py())
            raise ValueError(
                f"{self.table.where(is_bad.argmax(), column)}: {cell[:60]!r} {problem}"
            )

    def date_shares(self, column: int) -> tuple[float, float]:
        """The shares of year-first dates, and of dates that read either way round."""
        strings = as_strings(self.table.columns[column][:5000], MISSING + _ALSO_MISSING).drop_null()
        iso, other = (
            _matches(strings, pattern).sum() / max(len(strings), 1)
            for pattern in (_ISO_DATE, _OTHER_DATE)
        )
        return iso, other

    def read_dates(self, column: int) -> Any:
        """Days since 1970."""
        coded = as_strings(self.table.columns[column], MISSING + _ALSO_MISSING).dictionary_encode()
        days = np.array([*map(_days, coded.dictionary.to_pylist()), np.nan])
        values = days[pc.fill_null(coded.indices, -1).to_numpy()]
        self._refuse(np.isinf(values), column, "is not a date such as 2024-12-31")
        return values


def _days(text: str) -> float:
    try:
        if not is_date(text):
            return np.inf
        padded = re.sub(r"(?<=[-/ T])\d(?!\d)", r"0\g<0>", text).replace("/", "-")
        moment = datetime.fromisoformat(padded)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / _SECONDS_PER_DAY
    except ValueError:
        return np.inf
