"""A column's different texts, and the words that stand for a missing value."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.arrays import Array
from nearkin.columns.typed import as_text, flags

MISSING = (
    "", "NA", "N/A", "n/a", "N/a", "#N/A", "?", "NaN", "nan", "NAN", "NULL", "null", "Null", "<NA>",
)  # fmt: skip
# Among numbers and dates these can mean nothing else, though they could name a category.
NO_VALUE = (
    *MISSING, "na", "Na", "None", "none", "NONE", "-", "--", "–", "—", ".", "NaT", "#NULL!",
    "#DIV/0!",
)  # fmt: skip


def is_missing(cell: str) -> bool:
    return cell.strip() in NO_VALUE


def matches(texts: Any, pattern: str) -> Array:
    return flags(pc.match_substring_regex(texts, pattern))


def is_among(texts: Any, words: Iterable[str]) -> Array:
    return flags(pc.is_in(texts, pa.array(list(words), pa.large_string())))


class Distinct(NamedTuple):
    """A column as its different texts, so that each is looked at once."""

    texts: Any  # an Arrow array, trimmed
    counts: Array
    codes: Array  # each row's text

    @classmethod
    def of(cls, column: Any) -> Distinct:
        coded = pc.utf8_trim_whitespace(as_text(column)).dictionary_encode()
        codes = coded.indices.to_numpy()
        return cls(coded.dictionary, np.bincount(codes, minlength=len(coded.dictionary)), codes)

    def has_value(self) -> Array:
        """Which texts could be a number or a date."""
        return ~is_among(self.texts, NO_VALUE)

    def share(self, is_such: Array) -> float:
        """The share of the cells with a value that have one of these texts."""
        has_value = self.has_value()
        return float(self.counts[is_such & has_value].sum() / max(self.counts[has_value].sum(), 1))

    def objects(self, values: list[Any]) -> Array:
        """An object array with, for each row, the value for its text."""
        return np.fromiter(values, object, len(values))[self.codes]
