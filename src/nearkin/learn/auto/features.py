"""How each column becomes numbers. A fitted feature is plain lists and arrays."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, repeat
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nearkin.arrays import Array
from nearkin.columns.meanings import CATEGORY, NUMBER, TEXT, VECTOR, Meaning, is_blank
from nearkin.columns.rereading import ColumnReader
from nearkin.learn.trend.model import Axis, category_places, number_places, read
from nearkin.search.checks import check_fits

MAX_WORDS = 100_000
MAX_FLAGS = 32  # a column with more categories gets codewords, and not a flag for each
FLAG = 4  # in the unit of a codeword's ±1, so that the two set categories equally far apart
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"  # kana and Chinese characters
_TOKEN = re.compile(f"[^\\W{_UNSPACED}]+|[{_UNSPACED}]|[$£€¥!?]")
_PAIR = re.compile(f"(?=([{_UNSPACED}]{{2}}))")


def tokens(text: str | None) -> list[str]:
    """Words; and for scripts without spaces, characters and pairs of them."""
    text = (text or "").casefold()
    return _TOKEN.findall(text) + _PAIR.findall(text)


def codewords(count: int) -> Array:
    """Rows of ±1 for so many categories, of which any two differ in about half their places.

    They are Reed-Muller codes, lowest degree first, so the first are the farthest apart: of 16
    places, the first 32 rows differ in at least 8, and the first 2048 in at least 4.
    """
    variables = 4 if count <= 2**15 else 5
    bits = np.arange(2**variables) >> np.arange(variables)[:, None] & 1
    products = (some for degree in range(variables + 1) for some in combinations(bits, degree))
    words = np.ones((1, 2**variables), np.int8)
    for factors in products:
        if len(words) < count:
            signs = 1 - 2 * np.prod(factors, axis=0)
            words = np.vstack([words, words * signs.astype(np.int8)])
    return words[:count]


@dataclass(frozen=True)
class Feature:
    name: str
    meaning: Meaning
    levels: list[str] = field(default_factory=list)  # categories, or a vocabulary
    # For a number, its least, median and greatest value; for a vector, its mean; for text, each
    # word's inverse frequency.
    statistics: Array = field(default_factory=lambda: np.empty(0))
    has_codewords: bool = False
    axis: Axis | None = None  # if the model has a trend, and the column is in it

    @property
    def role(self) -> str:
        return self.meaning.role

    @classmethod
    def fit(cls, name: str, meaning: Meaning, column: Array) -> Feature:
        if meaning.role == NUMBER:
            known = column[~np.isnan(column)]
            summary = [known.min(), np.median(known), known.max()] if len(known) else [0.0] * 3
            return cls(name, meaning, [], np.array(summary))
        if meaning.role == VECTOR:
            known = np.sort(column[~is_blank(column)], axis=0)  # so that no order rounds the sums
            return cls(name, meaning, [], (known / max(len(known), 1)).sum(axis=0))
        if meaning.role == CATEGORY:
            counts = Counter(column.tolist())
            counts.pop(None, None)
            if len(counts) <= MAX_FLAGS:
                return cls(name, meaning, sorted(counts))
            if len(counts) == counts.total():  # ids, which say nothing about a new row
                return cls(name, meaning)
            commonest = sorted(counts, key=lambda level: (-counts[level], level))
            return cls(name, meaning, commonest, has_codewords=True)
        from sklearn.feature_extraction.text import TfidfVectorizer

        if not any(map(tokens, column)):
            return cls(name, meaning)
        fitted = TfidfVectorizer(analyzer=tokens, max_features=MAX_WORDS).fit(column)
        return cls(name, meaning, fitted.get_feature_names_out().tolist(), fitted.idf_)

    def reader(self, day_first: bool | None = None) -> ColumnReader:
        return ColumnReader(self.meaning, self.levels, self.statistics, day_first)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {level: index for index, level in enumerate(self.levels)}

    def codes(self, column: Array) -> Array:
        """Each category's position in ``levels``, or -1 if it is missing or unseen."""
        return np.fromiter(map(self._positions.get, column, repeat(-1)), np.int64, len(column))

    def places(self, column: Array) -> Array:
        assert self.axis is not None
        if self.role == NUMBER:
            return number_places(self.axis.knots, column)
        return category_places(len(self.axis.effects) - 1, self.codes(column))

    @cached_property
    def patterns(self) -> Array:
        """The int8 row for each category, and last a row of zeros for one that is not known."""
        count = len(self.levels)
        known = codewords(count) if self.has_codewords else FLAG * np.eye(count, dtype=np.int8)
        return np.pad(known, ((0, 1), (0, 0)))

    def filled(self, column: Array) -> Array:
        """Numbers with the median, or vectors with the mean, for what is missing."""
        return np.where(
            np.isnan(column), self.statistics[1] if column.ndim == 1 else self.statistics, column
        )

    def words(self, column: Array) -> Any:
        """TF-IDF rows of length 1. A last column stands for having no known word."""
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.preprocessing import normalize

        counts = sparse.csr_array((len(column), 0))
        if self.levels:
            counts = sparse.csr_array(
                CountVectorizer(analyzer=tokens, vocabulary=self.levels).transform(column)
            )
        counts.data = (1 + np.log(counts.data)) * self.statistics[counts.indices]
        is_empty = sparse.csr_array((np.diff(counts.indptr) == 0)[:, None])
        return normalize(sparse.hstack([counts, is_empty], format="csr", dtype=np.float64))


def usual_decimal(features: list[Feature]) -> str | None:
    """The decimal mark of the training table."""
    return next(filter(None, (feature.meaning.decimal for feature in features)), None)


class Encoded(NamedTuple):
    numbers: Array
    flags: Array  # int8: each category's flags or codeword
    vectors: tuple[Array, ...]  # each less its mean
    words: Any  # sparse, or None
    effects: Array  # of the columns that have an axis

    @property
    def width(self) -> int:
        """The dense columns."""
        return sum(part.shape[1] for part in (self.numbers, self.flags, *self.vectors))

    def take(self, rows: Any) -> Encoded:
        vectors = tuple(vector[rows] for vector in self.vectors)
        words = None if self.words is None else self.words[rows]
        return Encoded(self.numbers[rows], self.flags[rows], vectors, words, self.effects[rows])


def effects_of(features: list[Feature], columns: list[Array]) -> Array:
    pairs = zip(features, columns, strict=True)
    effects = [read(one.axis.effects, one.places(column)) for one, column in pairs if one.axis]
    return np.column_stack([np.empty((len(columns[0]), 0)), *effects])


def encode(features: list[Feature], columns: list[Array]) -> Encoded:
    count = len(columns[0])
    by_role = {
        role: [(f, c) for f, c in zip(features, columns, strict=True) if f.role == role]
        for role in (NUMBER, CATEGORY, VECTOR, TEXT)
    }
    width = len(encoded_owners(features))
    check_fits(32 * count * width, f"{count:,} rows of {width:,} values", "leave some columns out")
    numbers = np.empty((count, len(by_role[NUMBER])))
    for index, (feature, column) in enumerate(by_role[NUMBER]):
        numbers[:, index] = feature.filled(column)
    flags = [feature.patterns[feature.codes(column)] for feature, column in by_role[CATEGORY]]
    texts = [feature.words(column) for feature, column in by_role[TEXT]]
    return Encoded(
        numbers=numbers,
        flags=np.hstack([np.empty((count, 0), np.int8), *flags]),
        vectors=tuple(f.filled(column) - f.statistics for f, column in by_role[VECTOR]),
        words=sparse.hstack(texts, format="csr") if texts else None,
        effects=effects_of(features, columns),
    )


def encoded_owners(features: list[Feature]) -> Array:
    """The feature of each dense column: the numbers, then the flags, then the vectors."""
    widths: dict[str, Callable[[Feature], int]] = {
        NUMBER: lambda feature: 1,
        CATEGORY: lambda feature: feature.patterns.shape[1],
        VECTOR: lambda feature: len(feature.statistics),
    }
    owners = [
        np.full(width(feature), index)
        for role, width in widths.items()
        for index, feature in enumerate(features)
        if feature.role == role
    ]
    return np.concatenate([np.empty(0, np.intp), *owners])
