"""What each stored row votes for. Both kinds grow cheaply, for ``partial_fit``."""

import warnings
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.multiclass import check_classification_targets

from nearkin.arrays import Array


def _appended(buffer: Array, size: int, more: Array) -> Array:
    needed = size + len(more)
    if needed > len(buffer) or not buffer.flags.writeable:
        larger = np.zeros((max(needed, 2 * size), *more.shape[1:]), buffer.dtype)
        larger[:size] = buffer[:size]
        buffer = larger
    buffer[size:needed] = more
    return buffer


class Labels:
    """One output's classes, and each row's as a code."""

    def __init__(self, column: Array) -> None:
        self.classes, self._codes = np.unique(column, return_inverse=True)
        self._codes = self._codes.astype(np.int64, copy=False)
        self.counts = np.bincount(self._codes)
        self._size = len(column)

    @classmethod
    def from_counts(cls, labels: Array, counts: Array) -> Labels:
        """The classes and their sizes, without any rows. A label may come more than once."""
        summary = cls(labels)
        summary.counts, summary._size = np.bincount(summary.codes, counts).astype(np.int64), 0
        return summary

    @property
    def codes(self) -> Array:
        return self._codes[: self._size]

    def check_like(self, column: Array) -> None:
        if len(column) and isinstance(column[0], str) != isinstance(self.classes[0], str):
            raise ValueError("Mix of label input types (string and number)")

    def include(self, labels: Array) -> None:
        classes = np.union1d(self.classes, labels)
        if len(classes) > len(self.classes):
            moved, counts = np.searchsorted(classes, self.classes), np.zeros(len(classes), np.int64)
            counts[moved] = self.counts
            self._codes = moved[self.codes].astype(np.int64)
            self.classes = classes
            self.counts = counts

    def append(self, column: Array) -> None:
        self.include(column)
        codes = np.searchsorted(self.classes, column)
        self._codes = _appended(self._codes, self._size, codes)
        self.counts = self.counts + np.bincount(codes, minlength=len(self.classes))
        self._size += len(column)

    def weights(self, class_weight: Any) -> Array:
        """What a row of each class weighs. "balanced" gives every class the same total."""
        if class_weight is None:
            return np.ones(len(self.classes))
        if isinstance(class_weight, str):
            return self.counts.sum() / (np.count_nonzero(self.counts) * np.maximum(self.counts, 1))
        known = self.classes.tolist()
        unknown = [label for label in class_weight if label not in known]
        if unknown and any(label not in class_weight for label in known):
            raise ValueError(f"class_weight names {unknown[0]!r}, but the classes are {known}")
        weights = np.array([class_weight.get(label, 1) for label in known], np.float64)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError("class_weight must hold finite weights that are not negative")
        return weights


def label_columns(y: Any) -> tuple[Array, bool]:
    """Labels as (rows, outputs), and whether there are several outputs."""
    y = y.toarray() if issparse(y) else y
    if y.ndim == 2 and y.shape[1] == 1:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Please change the shape of "
            "y to (n_samples,), for example using ravel().",
            DataConversionWarning,
            stacklevel=4,
        )
    # scikit-learn's check sorts the labels, and only other kinds than these can fail it.
    if y.dtype.kind not in "biuU":
        check_classification_targets(y)
    return y.reshape(len(y), -1), y.ndim == 2 and y.shape[1] > 1


class Values:
    """Regression targets, as (rows, outputs) float64."""

    def __init__(self, y: Any) -> None:
        self.is_flat = y.ndim == 1
        self.dtype = np.dtype(np.float32 if y.dtype == np.float32 else np.float64)
        self._values, self._size = self._table(y), y.shape[0]

    @staticmethod
    def _table(y: Any) -> Array:
        y = y.toarray() if issparse(y) else y
        values = np.array(y, np.float64, order="C").reshape(len(y), -1)
        if not np.isfinite(values).all():
            raise ValueError("Input y contains NaN or infinity.")
        return values

    @property
    def values(self) -> Array:
        return self._values[: self._size]

    def check_like(self, y: Any) -> Array:
        table = self._table(y)
        if table.shape[1] != self._values.shape[1]:
            raise ValueError(
                f"y has {table.shape[1]} outputs, but had {self._values.shape[1]} before"
            )
        return table

    def append(self, table: Array, dtype: Any) -> None:
        self.dtype = self.dtype if dtype == np.float32 else np.dtype(np.float64)
        self._values = _appended(self._values, self._size, table)
        self._size += len(table)

    def shaped(self, means: Array) -> Array:
        return (means[:, 0] if self.is_flat else means).astype(self.dtype, copy=False)
