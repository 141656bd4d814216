"""Deciding what a column means, once and from all of its cells."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.arrays import Array
from nearkin.columns.categories import read_categories, read_texts
from nearkin.columns.cells import MISSING, NO_VALUE, Distinct, is_among, matches
from nearkin.columns.dates import Dates, duration_days
from nearkin.columns.notes import Note, Remedy
from nearkin.columns.numbers import NumberReader
from nearkin.columns.typed import is_numeric
from nearkin.columns.vectors import read_vectors, vector_size

NUMBER, BOOLEAN, DATE, DURATION = "number", "boolean", "date", "duration"
VECTOR, CATEGORY, TEXT = "vector", "category", "text"
UNCLEAR_DATE = "unclear date"  # read as a category, since the day may be first or second
KINDS = (NUMBER, BOOLEAN, DATE, DURATION, VECTOR, CATEGORY, TEXT, UNCLEAR_DATE)

MAX_GRADES = 20  # different whole numbers that can still be grades, or classes
_MAX_TYPOS = 3  # different words among numbers or dates; more make the column a code
_TYPO_SHARE = 0.02  # of the different values, where there are very many
_MIN_TEXT_WORDS, _MIN_SENTENCE_WORDS = 2.6, 6
_FIRST_PACKED_DATE, _LAST_PACKED_DATE = 1900_01_00, 2100_00_00
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = rf"[{_UNSPACED}]|[^\s\pP\pS{_UNSPACED}]+|[$£€¥!?]"
TRUE, FALSE = ("true", "True", "TRUE"), ("false", "False", "FALSE")
NONE = ("none", "None", "NONE")


@dataclass(frozen=True)
class Meaning:
    """All that was decided about a column, for reading it in new tables."""

    kind: str = NUMBER
    unit: str | None = None
    decimal: str | None = None  # the table's mark
    day_first: bool | None = None
    none_is_zero: bool = False
    # Earlier model formats do not say which numbers were times. They were "days" on the wall clock
    # in Python, and in the commands a duration's "ticks".
    times: str | None = None

    @property
    def role(self) -> str:
        """How a model uses the column: as NUMBER, VECTOR, CATEGORY or TEXT."""
        if self.kind in (BOOLEAN, DATE, DURATION):
            return NUMBER
        return CATEGORY if self.kind == UNCLEAR_DATE else self.kind


class Column(NamedTuple):
    meaning: Meaning
    values: Array  # float64 with NaN, a row of those for a vector, or objects that are text or None
    notes: Sequence[Note] = ()


def _are_typos(is_stray: Array, distinct: Distinct) -> bool:
    """Whether these texts are slips in a column of values, and not a part of its code."""
    return is_stray.sum() <= max(_MAX_TYPOS, _TYPO_SHARE * len(distinct.counts))


def _holds_numbers(reader: NumberReader, position: int) -> bool:
    if reader.plain(position) is not None:
        cells = reader.table.columns[position]
        # Postcodes and the like keep their leading zeros.
        return is_numeric(cells.type) or not matches(cells, r"^\s*0\d{4,}\s*$").any()
    survey = reader.survey(position)
    distinct, is_word = survey.distinct, survey.is_word
    words, numbers = distinct.share(is_word), (survey.has_value & ~is_word).sum()
    if words > 0.5:
        return bool(numbers >= 8 and is_word.sum() <= 2)
    if distinct.share(survey.is_number & matches(survey.bare, r"[.,]\d*[1-9]")) > 0.25:
        return True
    # Such as 1, 2, 3 and X, or 1, 2 and 3+.
    is_grade = words >= 0.1 or matches(distinct.texts, r"\d")[is_word].all()
    are_grades = numbers <= MAX_GRADES and is_grade and distinct.counts[is_word].sum() >= 3
    return _are_typos(is_word, distinct) and not are_grades


def _numbers(reader: NumberReader, position: int, remedy: Remedy) -> Column | None:
    values = reader.read_roughly(position, remedy)
    if reader.is_rounded(position, values).any():
        return None  # as floats, such codes would merge
    if _FIRST_PACKED_DATE < np.fmin.reduce(values) < np.fmax.reduce(values) < _LAST_PACKED_DATE:
        distinct = reader.distinct(position)
        days = Dates(distinct).days(day_first=None)
        if not np.isnan(days[distinct.has_value()]).any():
            return Column(Meaning(DATE), days[distinct.codes])
    meaning = Meaning(NUMBER, unit=reader.unit(position))
    if reader.table.stores_numbers and is_numeric(reader.table.columns[position].type):
        return Column(meaning, values)
    meaning, known = replace(meaning, decimal=reader.table_mark()), values[~np.isnan(values)]
    are_counts = 0 < len(known) < len(values) and known.min() == 1 and (known % 1 == 0).all()
    if are_counts and (is_none := cells_among(reader, position, NONE)).any():
        note = Note(f"{reader.table.name(position)!r}: read 'none' as 0")
        return Column(replace(meaning, none_is_zero=True), np.where(is_none, 0, values), [note])
    return Column(meaning, values)


def cells_among(reader: NumberReader, position: int, words: Iterable[str]) -> Array:
    distinct = reader.distinct(position)
    return is_among(distinct.texts, words)[distinct.codes]


def checked_days(
    reader: NumberReader, position: int, kind: str, days: Array, remedy: Remedy | None = None
) -> Array:
    """Each row's days, from those of the different texts."""
    distinct = reader.distinct(position)
    example = "a date like the column's others" if kind == DATE else "a time such as 12:30:00"
    is_bad = (np.isnan(days) & distinct.has_value())[distinct.codes]
    reader.table.refuse(is_bad, position, f"is not {example}", remedy)
    return days[distinct.codes]


def _times(
    reader: NumberReader, position: int, day_first: bool | None, remedy: Remedy
) -> Column | None:
    distinct, name = reader.distinct(position), reader.table.name(position)
    dates = Dates(distinct)
    day_first = dates.day_first if day_first is None else day_first
    if distinct.share(dates.is_date) > 0.5:
        meaning, days = Meaning(DATE, day_first=day_first), dates.days(day_first)
    else:
        meaning, days = Meaning(DURATION), duration_days(distinct)
    is_stray = np.isnan(days) & distinct.has_value()
    if distinct.share(is_stray) >= 0.25 or not _are_typos(is_stray, distinct):
        return None
    if meaning.kind == DATE and dates.needs_order and day_first is None:
        return Column(Meaning(UNCLEAR_DATE), read_texts(distinct))
    order = f"{name!r}: dates were read with the {'day' if day_first else 'month'} first"
    notes = [Note(order)] if meaning.kind == DATE and dates.needs_order else []
    return Column(meaning, checked_days(reader, position, meaning.kind, days, remedy), notes)


def _is_free_text(distinct: Distinct) -> bool:
    """Text has several words to a value, and seldom repeats itself."""
    is_known = ~is_among(distinct.texts, MISSING)
    different, cells = is_known.sum(), distinct.counts[is_known].sum()
    if different <= min(cells / 2, 50):
        return False
    words = pc.count_substring_regex(distinct.texts.filter(is_known), _WORD).to_numpy().mean()
    return bool(words >= (_MIN_SENTENCE_WORDS if cells >= 10 * different else _MIN_TEXT_WORDS))


def _as_values(
    reader: NumberReader, position: int, day_first: bool | None, remedy: Remedy
) -> Column | None:
    """The column as numbers, vectors, truth values or times, if it is any of those."""
    cells = reader.table.columns[position]
    if reader.plain(position) is None and (size := vector_size(cells)):
        return Column(Meaning(VECTOR), read_vectors(reader.table, position, size))
    if _holds_numbers(reader, position):
        return _numbers(reader, position, remedy)
    distinct = reader.distinct(position)
    if is_among(distinct.texts, (*TRUE, *FALSE, *NO_VALUE)).all():
        truths = np.where(distinct.has_value(), is_among(distinct.texts, TRUE), np.nan)
        return Column(Meaning(BOOLEAN), truths[distinct.codes])
    return _times(reader, position, day_first, remedy)


def decide(
    reader: NumberReader,
    position: int,
    kind: str | None = None,
    day_first: bool | None = None,
    remedy: Remedy = "categorical",
) -> Column:
    """A column's meaning and values. ``kind`` is CATEGORY or TEXT if the user has said so."""
    if kind is None and pa.types.is_dictionary(reader.table.original_type(position)):
        kind = CATEGORY  # as its own format declares
    if kind is None and (column := _as_values(reader, position, day_first, remedy)):
        return column
    distinct = reader.distinct(position)
    if kind == TEXT or (kind is None and _is_free_text(distinct)):
        return Column(Meaning(TEXT), read_texts(distinct))
    return Column(Meaning(CATEGORY), *read_categories(distinct, reader.table.name(position)))


class Columns(list[Array]):
    """Columns whose meanings are decided, which the Auto estimators take as they are."""

    def __init__(
        self, values: Iterable[Array], meanings: list[Meaning], names: list[str] | None = None
    ) -> None:
        super().__init__(values)
        self.meanings, self.names = meanings, names

    def take(self, rows: Any) -> Columns:
        return Columns((column[rows] for column in self), self.meanings, self.names)


def is_blank(values: Array) -> Array:
    """Which of a column's values are missing."""
    if values.dtype == object:
        return np.equal(values, np.array(None))
    return np.isnan(values) if values.ndim == 1 else np.logical_or.reduce(np.isnan(values), axis=1)
