"""Reading a column of numbers in the units that it had in an earlier table."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.numbers import NumberReader

_SAME = {"lbs": "lb", "USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "￥": "¥"}
_SAME |= dict.fromkeys(("RMB", "CNY", "元"), "¥")
_MAX_FRACTION = 10  # a column with more than this is not taken for percentages as fractions


class Earlier(NamedTuple):
    unit: str | None
    low: float
    high: float


def _meaning(unit: str) -> str:
    return _SAME.get(unit, unit.removesuffix("."))


class UnitMatcher:
    """A workbook stores 80% as 0.8, and text keeps 80, so a percent sign in only one of the two
    tables leaves two readings. The one that fits the earlier range holds for the whole file."""

    def __init__(self, earlier: Earlier) -> None:
        self._earlier = earlier
        self._is_rescaled: bool | None = None
        self.notice: str | None = None

    def read(self, reader: NumberReader, position: int, values: Array) -> Array:
        unit, before, is_known = reader.unit(position), self._earlier.unit, ~np.isnan(values)
        if unit == before or not is_known.any():
            return values
        table, row = reader.table, int(is_known.argmax())
        cell = f"{table.where(row, position)}: {table.columns[position][row].as_py()!r}"
        if unit and before and _meaning(unit) != _meaning(before):
            raise ValueError(f"{cell} is not in {before}, as this column was before")
        if (unit == "%") == (before == "%"):
            return values
        other = values / 100 if unit == "%" else values * 100
        if self._is_rescaled is None:
            self._is_rescaled = self._fits_better(other, values, reader, cell)
            if self._is_rescaled:
                self.notice = f"{cell} was read as {other[row]:g}, as this column was before"
        return other if self._is_rescaled else values

    def _fits_better(self, other: Array, values: Array, reader: NumberReader, cell: str) -> bool:
        unit, low, high = self._earlier
        margin, size = (high - low) / 2, max(abs(low), abs(high))
        inside = [((low - margin <= v) & (v <= high + margin)).sum() for v in (other, values)]
        if inside[0] != inside[1]:
            return bool(inside[0] > inside[1])
        if unit == "%":
            return reader.table.stores_numbers and np.nanmax(np.abs(values)) <= _MAX_FRACTION
        if 1 < size <= _MAX_FRACTION:
            raise ValueError(
                f"{cell} could be a fraction or a number of points, since this column had no % "
                "before; write it as it was then"
            )
        return size <= 1
