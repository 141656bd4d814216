"""Reading a column of a new table as it was read in the training table."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.arrays import Array
from nearkin.columns.categories import Levels, read_texts
from nearkin.columns.cells import NO_VALUE
from nearkin.columns.dates import Dates, duration_days
from nearkin.columns.meanings import (
    CATEGORY,
    DATE,
    DURATION,
    FALSE,
    NONE,
    NUMBER,
    TEXT,
    TRUE,
    VECTOR,
    Meaning,
    cells_among,
    checked_days,
)
from nearkin.columns.numbers import NumberReader
from nearkin.columns.table import IN_MEMORY, typed_table
from nearkin.columns.units import Earlier, UnitMatcher
from nearkin.columns.vectors import read_vectors


class ColumnReader:
    """Holds what it learns about one new file, which may come in pieces."""

    def __init__(
        self, meaning: Meaning, levels: list[str], statistics: Array, day_first: bool | None = None
    ) -> None:
        """``levels`` and ``statistics`` are those of the model's feature."""
        self.meaning, self._levels, self._size = meaning, Levels(levels), len(statistics)
        self._day_first = meaning.day_first if day_first is None else day_first
        low, high = statistics[[0, -1]] if meaning.kind == NUMBER else (0, 0)
        self.units = UnitMatcher(Earlier(meaning.unit, low, high))

    def read(self, reader: NumberReader, position: int) -> Array:
        kind = self.meaning.kind
        if kind == VECTOR:
            return read_vectors(reader.table, position, self._size)
        if kind == TEXT:
            return read_texts(reader.distinct(position))
        if kind == DATE:
            return self._dates(reader, position)
        if kind == DURATION:
            return checked_days(reader, position, kind, duration_days(reader.distinct(position)))
        if self.meaning.role == CATEGORY:
            return self._levels.read(reader.distinct(position))
        return self._numbers(reader, position)

    def _dates(self, reader: NumberReader, position: int) -> Array:
        dates = Dates(reader.distinct(position))
        if self._day_first is None:  # the training table had no dates of this form
            self._day_first = dates.day_first
        if self._day_first is None and dates.needs_order:
            is_date = dates.is_date[reader.distinct(position).codes]
            reader.table.refuse(
                is_date, position, "could have the day or the month first", "day_first"
            )
        days = dates.days(self._day_first)
        return checked_days(
            reader, position, DATE, days, "day_first" if dates.needs_order else None
        )

    def _numbers(self, reader: NumberReader, position: int) -> Array:
        if reader.plain(position) is None:
            if self.meaning.times and (times := self._unmarked_times(reader, position)) is not None:
                return times
            is_true, is_false = (
                cells_among(reader, position, TRUE),
                cells_among(reader, position, FALSE),
            )
            if (is_true | is_false | cells_among(reader, position, NO_VALUE)).all():
                return np.where(is_true | is_false, is_true, np.nan)
        values = self.units.read(reader, position, reader.read(position))
        return (
            np.where(cells_among(reader, position, NONE), 0, values)
            if self.meaning.none_is_zero
            else values
        )

    def _unmarked_times(self, reader: NumberReader, position: int) -> Array | None:
        """Times as a model of an earlier format counted them; see ``Meaning.times``."""
        kind, original = (
            reader.table.original_type(position),
            (reader.table.originals or reader.table.columns)[position],
        )
        if pa.types.is_duration(kind):
            ticks = (
                original.cast(pa.int64())
                .cast(pa.float64(), safe=False)
                .to_numpy(zero_copy_only=False)
            )
            per_day = np.timedelta64(1, "D") / np.timedelta64(1, kind.unit)
            return ticks if self.meaning.times == "ticks" else ticks / per_day
        if pa.types.is_timestamp(kind) and kind.tz:
            reader, position = (
                NumberReader(typed_table(IN_MEMORY, None, [pc.local_timestamp(original)])),
                0,
            )
        is_dated = self.meaning.times == "days" and Dates(reader.distinct(position)).is_date.any()
        return self._dates(reader, position) if is_dated else None
