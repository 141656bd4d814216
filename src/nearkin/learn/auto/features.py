"""What each column is, and how it becomes numbers. A fitted feature is plain lists and arrays."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nearkin.arrays import Array
from nearkin.learn.auto.columns import Columns, to_numbers, to_texts
from nearkin.search.checks import check_fits

NUMBER, CATEGORY, TEXT = "number", "category", "text"
MAX_CATEGORIES = 256  # per column; rarer ones count as unseen
MAX_WORDS = 100_000
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"  # kana and Chinese characters
_TOKEN = re.compile(f"[^\\W{_UNSPACED}]+|[{_UNSPACED}]|[$£€¥!?]")
_PAIR = re.compile(f"(?=([{_UNSPACED}]{{2}}))")
_LOOKED_AT = 2000
_MAX_CODES = 20  # more different numerals than this, written as text, are amounts
_MIN_TEXT_TOKENS = 2.6


def tokens(text: str | None) -> list[str]:
    """Words; and for scripts without spaces, characters and pairs of them."""
    text = (text or "").casefold()
    return _TOKEN.findall(text) + _PAIR.findall(text)


def _is_numeral(text: str) -> bool:
    return bool(re.fullmatch(r"\s*[-+]?(?:[1-9]\d{0,14}|0)?(?:\.\d+)?(?:e[-+]?\d+)?\s*", text))


def infer_role(column: Array) -> str:
    """Text has several words to a value and seldom repeats itself; other strings are categories."""
    if column.dtype != object:
        return NUMBER
    sample = [text for text in column[:: len(column) // _LOOKED_AT + 1] if text is not None]
    distinct = set(sample)
    if len(distinct) > _MAX_CODES and 2 * sum(map(_is_numeral, distinct)) > len(distinct):
        return NUMBER  # reading it will name any stray word
    words = sum(len(_TOKEN.findall(text)) for text in distinct)
    is_wordy = words >= _MIN_TEXT_TOKENS * len(distinct)
    is_varied = len(distinct) > min(len(sample) / 2, 50)
    return TEXT if is_wordy and is_varied else CATEGORY


@dataclass(frozen=True)
class Feature:
    name: str
    role: str
    levels: list[str] = field(default_factory=list)  # categories, or a vocabulary
    # For a number, its least, median and greatest value; for text, each word's inverse frequency.
    statistics: Array = field(default_factory=lambda: np.empty(0))

    @classmethod
    def fit(cls, name: str, role: str, column: Array) -> "Feature":
        if role == NUMBER:
            known = column[~np.isnan(column)]
            summary = [known.min(), np.median(known), known.max()] if len(known) else [0.0] * 3
            return cls(name, role, [], np.array(summary))
        if role == CATEGORY:
            counts = Counter(text for text in column if text is not None)
            least = 1 if len(counts) <= MAX_CATEGORIES // 4 else 2
            common = sorted(counts, key=lambda level: (-counts[level], level))[:MAX_CATEGORIES]
            return cls(name, role, sorted(level for level in common if counts[level] >= least))
        from sklearn.feature_extraction.text import TfidfVectorizer

        if not any(map(tokens, column)):
            return cls(name, role)
        fitted = TfidfVectorizer(analyzer=tokens, max_features=MAX_WORDS).fit(column)
        return cls(name, role, fitted.get_feature_names_out().tolist(), fitted.idf_)

    def codes(self, column: Array) -> Array:
        """Each category's position in ``levels``, or -1 if it is missing or unseen."""
        position = {level: index for index, level in enumerate(self.levels)}
        return np.fromiter((position.get(text, -1) for text in column), np.int64, len(column))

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


def conform(columns: Columns, names: list[str], roles: list[str]) -> Columns:
    """Each column as its role needs it."""
    plain = [
        to_numbers(column, name) if role == NUMBER else to_texts(column)
        for column, name, role in zip(columns, names, roles, strict=True)
    ]
    return Columns(plain, columns.names)


class Encoded(NamedTuple):
    numbers: Array  # missing ones are the median
    flags: Array  # a 0 or 1 per category; all 0 for a missing or unseen one
    words: Any  # sparse, or None

    def take(self, rows: Any) -> "Encoded":
        return Encoded(
            self.numbers[rows], self.flags[rows], None if self.words is None else self.words[rows]
        )


def encode(features: list[Feature], columns: list[Array]) -> Encoded:
    count = len(columns[0])
    by_role = {
        role: [(f, c) for f, c in zip(features, columns, strict=True) if f.role == role]
        for role in (NUMBER, CATEGORY, TEXT)
    }
    width = sum(len(feature.levels) for feature, _ in by_role[CATEGORY])
    check_fits(
        32 * count * width,
        f"{width:,} categories of {count:,} rows",
        "leave out columns that have many",
    )
    numbers, flags = np.empty((count, len(by_role[NUMBER]))), np.zeros((count, width), bool)
    for index, (feature, column) in enumerate(by_role[NUMBER]):
        numbers[:, index] = np.where(np.isnan(column), feature.statistics[1], column)
    first = 0
    for feature, column in by_role[CATEGORY]:
        codes = feature.codes(column)
        flags[np.flatnonzero(codes >= 0), first + codes[codes >= 0]] = True
        first += len(feature.levels)
    texts = [feature.words(column) for feature, column in by_role[TEXT]]
    return Encoded(numbers, flags, sparse.hstack(texts, format="csr") if texts else None)


def encoded_owners(features: list[Feature]) -> Array:
    """For each column of the numbers and then the flags, its feature."""
    numbers = [index for index, feature in enumerate(features) if feature.role == NUMBER]
    flags = [index for index, f in enumerate(features) if f.role == CATEGORY for _ in f.levels]
    return np.array(numbers + flags, np.intp)
