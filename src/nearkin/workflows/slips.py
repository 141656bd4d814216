"""How far apart two rows are, counted in slips.

Each column adds 0 if its two values are the same, 1 if they plainly differ, and a fraction for a
slip. Rows that are not the same also get the number of rows that would agree as well by chance,
up to 1, so that a blank among a few common values does not make a duplicate.
"""

import re
import unicodedata
from typing import NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from nearkin.arrays import Array
from nearkin.columns.meanings import NUMBER, Meaning, is_blank
from nearkin.columns.retyping import decimals_of
from nearkin.search.equal_rows import row_hashes, scrambled
from nearkin.search.threads import blocks

BLANK, ROUNDED = 0.15, 0.1
_PER_EDIT, _EDIT_GROWTH = 2.4, 1.3  # one wrong letter in ten is 0.24, and two are 0.59
_MIN_LETTERS = 4  # shorter texts are codes, in which any letter matters
_MAX_EDITS = 40
_MIN_ESTABLISHED = 5  # rows; a spelling so common, and not far rarer than the other, is meant
_RARE = 10
_UNSEEN = 0.05  # rows, for a value that no third row has
_MAX_ROUNDING = 0.05  # relative to the number
_MIN_ROUNDED_WHOLE = 1000  # smaller whole numbers are counts and codes, which nobody rounds
_SKETCHED_AT_ONCE = 1 << 14
# Accents, and spacing or punctuation that is neither a sign nor between digits.
_IGNORED = re.compile(
    r"[\u0300-\u036f]|(?<!\d)[\s_.,;:'’\"()/!?]+|[\s_.,;:'’\"()/!?]+(?!\d)|(?<=\w)[-–]|[-–](?!\d)|\s+"
)
_NOT_DIGITS = re.compile(r"\D+")


class Compared(NamedTuple):
    """For some pairs of rows."""

    costs: Array
    shares: Array  # of all the rows, that agree with them as well as they do with each other


def spelling_key(text: str) -> str:
    return _IGNORED.sub("", unicodedata.normalize("NFKD", text.casefold())) or text


class Values:
    """A column whose values are the same or not, such as dates. A blank has the code -1."""

    def __init__(self, keys: Array, is_known: Array) -> None:
        self.codes = np.full(len(is_known), -1)
        self.keys, self.codes[is_known], self.counts = np.unique(
            keys[is_known], return_inverse=True, return_counts=True
        )

    def _slips(self, one: Array, other: Array) -> tuple[Array, Array]:
        """For pairs of different codes: each one's cost, and the rows that are as like."""
        return np.ones(len(one)), self.counts[one] + self.counts[other]

    def compare(self, rows: Array, others: Array) -> Compared:
        one, other = self.codes[rows], self.codes[others]
        costs, size = BLANK * (one != other), len(self.codes)
        alike = np.append(self.counts, size)[np.minimum(one, other)]
        differing = np.flatnonzero((one != other) & (one >= 0) & (other >= 0))
        costs[differing], alike[differing] = self._slips(one[differing], other[differing])
        return Compared(costs, np.maximum(alike - 2, _UNSEEN) / size)


class Numbers(Values):
    def _slips(self, one: Array, other: Array) -> tuple[Array, Array]:
        decimals = decimals_of(self.keys)
        is_first_round = decimals[one] < decimals[other]
        rough, fine = np.where(is_first_round, one, other), np.where(is_first_round, other, one)
        value, gap = self.keys[rough], np.abs(self.keys[one] - self.keys[other])
        # The finest rounding that would do, since 1200 may be 1204 to the nearest ten.
        half = 0.5 * 10.0 ** np.ceil(np.log10(2 * gap * (1 - 1e-9)))
        is_rounded = half <= 0.5001 * 10.0 ** -decimals[rough]
        is_rounded &= (decimals[one] != decimals[other]) & (gap <= _MAX_ROUNDING * np.abs(value))
        is_rounded &= (decimals[fine] > 0) | (np.abs(value) >= _MIN_ROUNDED_WHOLE)
        # A round number that many rows have is a value of its own.
        is_rounded &= self.counts[rough] <= _RARE * self.counts[fine]
        below = np.append(0, np.cumsum(self.counts))
        ends = [self.keys.searchsorted(value - half), self.keys.searchsorted(value + half, "right")]
        return np.where(is_rounded, ROUNDED, 1.0), below[ends[1]] - below[ends[0]]


class Texts(Values):
    """Case, accents, spacing and punctuation do not count at all."""

    def __init__(self, texts: Array) -> None:
        by_key: dict[str, int] = {}
        codes = {
            text: -1 if text is None else by_key.setdefault(spelling_key(text), len(by_key))
            for text in dict.fromkeys(texts.tolist())
        }
        self.codes = np.fromiter(map(codes.__getitem__, texts), np.int64, len(texts))
        self.keys = np.array(list(by_key), object)
        self.counts = np.bincount(self.codes[self.codes >= 0], minlength=len(by_key))
        self._lengths = np.fromiter(map(len, by_key), np.int64, len(by_key))
        self._digits = np.array([hash(_NOT_DIGITS.sub("", key)) for key in by_key], np.int64)

    def _slips(self, one: Array, other: Array) -> tuple[Array, Array]:
        costs, alike = super()._slips(one, other)
        lengths = np.maximum(self._lengths[one], self._lengths[other])
        fewer = np.minimum(self.counts[one], self.counts[other])
        is_meant = (fewer >= _MIN_ESTABLISHED) & (fewer * _RARE > alike)
        # Another digit makes another room, order or year.
        may_slip = (
            (self._digits[one] == self._digits[other]) & (lengths >= _MIN_LETTERS) & ~is_meant
        )
        edits = process.cpdist(
            self.keys[one[may_slip]].tolist(),
            self.keys[other[may_slip]].tolist(),
            scorer=OSA.distance,
            score_cutoff=_MAX_EDITS,
        )
        slips = np.minimum(_PER_EDIT * edits**_EDIT_GROWTH / lengths[may_slip], 1)
        costs[may_slip] = np.where(edits > _MAX_EDITS, 1, slips)
        return costs, alike

    def sketch(self, salt: int, width: int) -> Array:
        """A unit vector for each spelling, near those that share its runs of two and three letters.

        The last row, of zeros, is for a blank.
        """
        vectors = np.zeros((len(self.keys) + 1, width), np.float32)
        for block in blocks(len(self.keys), _SKETCHED_AT_ONCE):
            text = "".join(f"\0{key}\0" for key in self.keys[block]) + "\0\0"
            letters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4").astype(
                np.uint64
            )
            spans = self._lengths[block] + 2
            starts = np.repeat(np.arange(len(spans)) * width, spans)
            sums = np.zeros(len(spans) * width)
            left = np.repeat(np.cumsum(spans), spans) - np.arange(spans.sum())
            pairs = letters[:-2] << 21 | letters[1:-1]
            for size, runs in ((2, pairs), (3, pairs << 21 | letters[2:])):
                hashes = scrambled(
                    scrambled(runs * np.uint64(4) + np.uint64(size)) + np.uint64(salt)
                )
                for part in (hashes.astype(np.uint32), (hashes >> 32).astype(np.uint32)):
                    signs = np.where(part >> 31, -1.0, 1.0) * (left >= size)
                    sums += np.bincount(starts + part % width, signs, len(spans) * width)
            some = np.reshape(sums, (-1, width))
            vectors[block] = some / np.maximum(np.linalg.norm(some, axis=1, keepdims=True), 1)
        return vectors


def comparer(meaning: Meaning, values: Array) -> Values:
    if values.dtype == object:
        return Texts(values)
    keys = row_hashes(values) if values.ndim > 1 else values
    return (Numbers if meaning.kind == NUMBER else Values)(keys, ~is_blank(values))


def distances(columns: list[Values], rows: Array, others: Array) -> Array:
    costs, chance = np.zeros(len(rows)), np.full(len(rows), float(len(columns[0].codes)))
    for column in columns:
        compared = column.compare(rows, others)
        costs += compared.costs
        chance *= np.where(compared.costs < 1, compared.shares, 1)
    return (costs + np.minimum(chance, 1) * (costs > 0) * (costs < 1)).round(3)
