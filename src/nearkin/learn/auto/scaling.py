"""Putting number columns on one scale. A fitted scaling is three plain arrays."""

from dataclasses import dataclass

import numpy as np

from nearkin.arrays import Array

SCALES = ("none", "minmax", "zscore", "log", "arctan", "quantile")
_KNOTS = 65
_LARGEST = 1e150  # a value far outside the training range stays finite


def _signed_log(values: Array) -> Array:
    return np.copysign(np.log1p(np.abs(values)), values) / np.log(10)


def _ranks(values: Array, knots: Array) -> Array:
    """Each value's quantile. A run of equal knots gives its middle."""
    levels, ranks = np.linspace(0, 1, len(knots)), np.empty_like(values)
    for column in range(values.shape[1]):
        distinct, first, repeats = np.unique(
            knots[:, column], return_index=True, return_counts=True
        )
        ranks[:, column] = np.interp(
            values[:, column], distinct, (levels[first] + levels[first + repeats - 1]) / 2
        )
    return ranks


@dataclass(frozen=True)
class Scaling:
    """(shaped value − centre) × factor, then the arctangent. A constant column has factor 0."""

    name: str
    centre: Array
    factor: Array
    knots: Array  # (levels, columns), for "quantile"

    @classmethod
    def fit(cls, name: str, values: Array) -> Scaling:
        knots, width = np.empty((0, values.shape[1])), values.shape[1]
        if name not in ("none", "minmax"):
            values = np.sort(values.T.copy()).T  # so that the rows' order cannot round the sums
        if name == "quantile":
            knots = values[np.linspace(0, len(values) - 1, _KNOTS).round().astype(np.intp)]
        shaped = cls(name, np.zeros(width), np.ones(width), knots)._shaped(values)
        low, high = shaped.min(axis=0), shaped.max(axis=0)
        if name == "none":
            return cls(name, np.zeros(width), (low < high) * 1.0, knots)
        centre, spread = low, high - low
        if name != "minmax":
            unit = np.where(spread > 0, spread, 1)  # keeps the squares in range
            centre, spread = shaped.mean(axis=0), ((shaped - low) / unit).std(axis=0) * unit
        return cls(
            name, centre, np.divide(1, spread, out=np.zeros(width), where=spread > 1e-300), knots
        )

    def _shaped(self, values: Array) -> Array:
        values = values.clip(-_LARGEST, _LARGEST)
        if self.name == "quantile":
            return _ranks(values, self.knots)
        return _signed_log(values) if self.name == "log" else values

    def __call__(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            scaled = ((self._shaped(values) - self.centre) * self.factor).clip(-_LARGEST, _LARGEST)
        return 2 / np.pi * np.arctan(scaled) if self.name == "arctan" else scaled
