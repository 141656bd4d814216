"""A fitted way from a table's columns to points, for the jobs that have no target."""

from dataclasses import dataclass, replace

import numpy as np

from nearkin.arrays import Array, Matrix
from nearkin.columns.meanings import CATEGORY, NUMBER, TEXT, Columns
from nearkin.learn.auto.features import Encoded, Feature, encode, encoded_owners
from nearkin.learn.auto.geometry import Geometry
from nearkin.learn.auto.inputs import feature_names
from nearkin.search.equal_rows import scrambled

SKETCH_WIDTH = 128
MAX_EXACT_WORDS_ROWS = 20_000  # beside other columns, whose postings hold every row


def fit_features(columns: Columns) -> list[Feature]:
    described = zip(feature_names(columns), columns.meanings, columns, strict=True)
    return [Feature.fit(*column) for column in described]


def _word_signs(count: int) -> Array:
    """A fixed row of ±1 for each word. Any two are nearly at right angles."""
    words = scrambled(scrambled(np.arange(1, 1 + count * SKETCH_WIDTH // 64, dtype=np.uint64)))
    bits = np.unpackbits(words.astype("<u8").view(np.uint8)).reshape(count, SKETCH_WIDTH)
    return bits * np.float32(2) - 1


@dataclass(frozen=True)
class RecordEncoder:
    features: list[Feature]
    geometry: Geometry | None  # None takes numbers as they are
    metric: str
    is_sketched: bool = False  # whether words are folded into SKETCH_WIDTH numbers

    @classmethod
    def fit(cls, columns: Columns, scale: str, metric: str = "euclidean") -> RecordEncoder:
        """Under "zscore", two rows taken at random differ by about √2 in any column."""
        features = [
            # Values that never repeat can still share words.
            Feature.fit(one.name, replace(one.meaning, kind=TEXT), column)
            if one.role == CATEGORY and not one.levels
            else one
            for one, column in zip(fit_features(columns), columns, strict=True)
        ]
        has_words = any(one.role == TEXT for one in features)
        plain = [(f, c) for f, c in zip(features, columns, strict=True) if f.role != TEXT]
        encoded = encode(*map(list, zip(*plain, strict=True))) if plain else None
        geometry = Geometry.fit(scale, metric, encoded or _nothing())
        if encoded and (has_words or encoded.flags.shape[1]) and scale != "none":
            sizes = np.sqrt([vector.shape[1] for vector in encoded.vectors])
            geometry = replace(geometry, vector_factors=tuple(geometry.vector_factors / sizes))
        is_sketched = has_words and bool(plain) and len(columns[0]) > MAX_EXACT_WORDS_ROWS
        geometry = replace(geometry, text_weight=geometry.flag_size * has_words)
        return cls(features, geometry, metric, is_sketched)

    def points(self, columns: list[Array]) -> Matrix:
        """Blanks are filled, unless the metric passes over them."""
        keeps_blanks = self.metric == "nan_euclidean"
        if self.geometry is None:
            pairs = zip(self.features, columns, strict=True)
            points = np.column_stack([c if keeps_blanks else f.filled(c) for f, c in pairs])
            return np.radians(points) if self.metric == "haversine" else points
        encoded = encode(self.features, columns)
        if self.is_sketched:
            sketch = encoded.words @ _word_signs(encoded.words.shape[1])
            sketch *= self.geometry.text_weight / SKETCH_WIDTH**0.5
            return np.hstack([self.geometry.dense(encoded), sketch])
        points = self.geometry.points(encoded)
        if keeps_blanks and encoded.words is None and self.geometry.projection is None:
            numbers = (c for f, c in zip(self.features, columns, strict=True) if f.role == NUMBER)
            for place, column in enumerate(numbers):
                points[np.isnan(column), place] = np.nan
        return points

    def owners(self) -> Array:
        """The feature of each coordinate. A sketch counts as the first column of text."""
        dense = encoded_owners(self.features)
        texts = [(i, one) for i, one in enumerate(self.features) if one.role == TEXT]
        if self.is_sketched:
            return np.append(dense, np.full(SKETCH_WIDTH, texts[0][0]))
        words = [np.full(len(one.levels) + 1, index) for index, one in texts]
        return np.concatenate([dense if len(dense) else [texts[0][0] if texts else 0], *words])


def _nothing() -> Encoded:
    return Encoded(np.empty((1, 0)), np.empty((1, 0), np.int8), (), None, np.empty((1, 0)))
