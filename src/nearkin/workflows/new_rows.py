"""Reading new rows for a model, and noting the cells that it cannot take at their word."""

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.meanings import CATEGORY, NUMBER, Columns
from nearkin.columns.notes import listed
from nearkin.columns.numbers import NumberReader
from nearkin.columns.showing import shown
from nearkin.learn.auto.features import Feature
from nearkin.workflows.blanks import blank_notices, count_blanks

_FAR = 0.5  # of the training range, beyond either end
_TIMES_SMALLER = 10
_MAX_NAMED = 5


def is_far_out(feature: Feature, values: Array) -> Array:
    """Which numbers are so far from the training rows that a slip or another unit is likely."""
    low, _, high = feature.statistics
    margin = _FAR * high - _FAR * low
    is_tiny = (values < low / _TIMES_SMALLER) & (low >= _TIMES_SMALLER)
    return ((values < low - margin) | (values > high + margin) | is_tiny) & (low < high)


def training_range(feature: Feature) -> str:
    return " to ".join(shown(feature.statistics[end], feature.meaning.kind) for end in (0, 2))


class NewRows:
    """Reads the pieces of one table."""

    def __init__(
        self, features: list[Feature], positions: list[int], day_first: bool | None
    ) -> None:
        self._features, self._positions = features, positions
        self._readers = [feature.reader(day_first) for feature in self._features]
        self._blanks, self._unseen, self._far = np.zeros((3, len(positions)), int)
        self._first_far: dict[int, str] = {}

    def read(self, reader: NumberReader) -> Columns:
        pairs = zip(self._readers, self._positions, strict=True)
        values = [one.read(reader, position) for one, position in pairs]
        columns = Columns(values, [feature.meaning for feature in self._features])
        self._blanks += (blanks := count_blanks(columns))
        for index, feature in enumerate(self._features):
            if feature.role == CATEGORY:
                self._unseen[index] += (feature.codes(values[index]) < 0).sum() - blanks[index]
            elif feature.role == NUMBER and (is_far := is_far_out(feature, values[index])).any():
                row, self._far[index] = int(is_far.argmax()), self._far[index] + is_far.sum()
                value = shown(values[index][row], feature.meaning.kind)
                self._first_far.setdefault(
                    index, f"{reader.table.where(row, self._positions[index])}: {value}"
                )
        return columns

    def notices(self) -> list[str]:
        features = self._features
        unseen = [
            f"{n:,} in {one.name!r}" for one, n in zip(features, self._unseen, strict=True) if n
        ]
        far = [
            f"{first} is far outside the training range, {training_range(features[index])}"
            + f", as are {self._far[index] - 1:,} more" * bool(self._far[index] > 1)
            for index, first in self._first_far.items()
        ]
        if len(far) > _MAX_NAMED:
            far[_MAX_NAMED:] = [f"{len(far) - _MAX_NAMED:,} more columns have such values"]
        return [
            *filter(None, (one.units.notice for one in self._readers)),
            *blank_notices(features, self._blanks),
            *[f"categories that the model has not seen match none: {listed(unseen)}"]
            * bool(unseen),
            *far,
        ]
