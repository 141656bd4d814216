"""Filter spaces: where trees and tiles see a metric's rows, and how far they must look there.

For every pair, ``norm(point(x) − point(q)) ≤ reach(distance(x, q)) + slack(q)``, where the distance
is the exact function's and all rounding is counted.
"""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from nearkin.arrays import Array, widened
from nearkin.kernels.collect.job import CHORD, LINEAR, ROOT, Reach
from nearkin.kernels.distance.formulas import TINY
from nearkin.kernels.distance.layout import BATCH
from nearkin.kernels.scan.encode import AS_GIVEN, CENTRED_UNITS, UNITS, unit_rows

ROUNDING = 1 + 2.0**-28  # above the relative error of any sum that the column limit allows
SAME = Reach(LINEAR, 1.0, 0.0)
NEARLY_SAME = Reach(LINEAR, ROUNDING, TINY)
NO_SLACK = np.empty(0)
_EPSILON = 2.0**-52


@dataclass(frozen=True)
class Space:
    """The plain space, whose points are the rows themselves."""

    norm: str  # "l2", "l1", "max", "count" (of unequal columns) or "dot" (the negated product)
    reach: Reach = NEARLY_SAME
    is_exact: bool = False  # whether the norm's own sum is the exact function's
    has_slacks: ClassVar[bool] = False

    @property
    def is_identity(self) -> bool:
        return type(self) is Space

    @property
    def form(self) -> int | None:
        """How the encoder itself makes points of rows, if it can."""
        return AS_GIVEN if self.is_identity else None

    @property
    def is_tight(self) -> bool:
        """Whether distances here are the metric's own, but for rounding."""
        return self.is_exact or self.norm == "dot"

    def width(self, columns: int) -> int:
        """The coordinates of a point, for rows of so many columns."""
        return columns

    def points(self, rows: Array) -> Array:
        return widened(rows)

    def slacks(self, query_points: Array) -> Array:
        return NO_SLACK

    def radii(self, distances: Array) -> Array:
        """Roughly how far to look for these distances: for estimates, never for pruning."""
        scaled = np.minimum(distances, 1e150) * self.reach.gain
        return np.sqrt(scaled) if self.reach.form == ROOT else scaled


@dataclass(frozen=True)
class UnitSpace(Space):
    """Unit vectors, for which ‖x − q‖² = 2 (1 − cos). A zero row stays zero, and so is nearer."""

    is_centred: bool = False

    @property
    def form(self) -> int:
        return CENTRED_UNITS if self.is_centred else UNITS

    @property
    def is_tight(self) -> bool:
        return True

    def points(self, rows: Array) -> Array:
        units, scratch = np.empty(rows.shape), np.empty(BATCH * (rows.shape[1] + 1))
        unit_rows(np.ascontiguousarray(widened(rows)), rows.shape[1], self.form, scratch, units)
        return units


@dataclass(frozen=True)
class ChordSpace(Space):
    """Points on the unit sphere, where an arc of d has a chord of 2 sin(d / 2)."""

    def width(self, columns: int) -> int:
        return 3

    def points(self, rows: Array) -> Array:
        latitude, longitude = rows.T.astype(np.float64, order="C")
        ring = np.cos(latitude)
        return np.stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)], 1)


@dataclass(frozen=True)
class LinearSpace(Space):
    """Rows times a factor per column or a matrix, too small to overflow.

    A point is off by at most ``error`` times its norm. For a row within reach, that norm is at most
    the query's plus the reach, so the query's slack and the reach's gain share the cost.
    """

    factors: Array = field(default_factory=lambda: np.empty(0))
    error: float = 0.0
    has_slacks: ClassVar[bool] = True

    def points(self, rows: Array) -> Array:
        return rows * self.factors if self.factors.ndim == 1 else rows @ self.factors

    def slacks(self, query_points: Array) -> Array:
        return (np.abs(query_points) * (4 * self.error)).sum(axis=1) + 2.0**-1000


def unit_space(width: int, is_centred: bool) -> Space:
    return UnitSpace(
        "l2", Reach(ROOT, 2 * ROUNDING, (width + 8) * 32 * _EPSILON), False, is_centred
    )


def chord_space() -> Space:
    return ChordSpace("l2", Reach(CHORD, ROUNDING, 1e-11))


def minkowski_space(p: float, width: int) -> Space:
    """The norm that bounds ‖·‖ₚ best: ‖x‖ᵣ ≤ ‖x‖ₚ for r ≥ p, and ≤ d^(1/r − 1/p) ‖x‖ₚ for r < p."""
    norm, order = ("l1", 1.0) if p < 1.4 else ("l2", 2.0) if p <= 6 else ("max", np.inf)
    return Space(norm, Reach(LINEAR, width ** max(1 / order - 1 / p, 0.0) * ROUNDING, TINY))


def weighted_space(p: float, weights: Array) -> Space | None:
    with np.errstate(over="ignore"):
        factors = np.where(weights > 0, weights ** (1 / p), 0.0)
    largest = float(factors.max())
    if not 1e-100 < largest < 1e100:
        return None
    plain = minkowski_space(p, len(weights))
    # A power that underflows before it is weighted is lost to the exact function.
    lost = (TINY * len(weights)) ** (1 / p) if p < np.inf else 0.0
    reach = Reach(LINEAR, plain.reach.gain / largest * ROUNDING, plain.reach.gain * lost + TINY)
    return LinearSpace(plain.norm, reach, False, factors / largest, _EPSILON)


def whitened_space(matrix: Array) -> Space | None:
    """For δᵀ M δ = ‖δ L‖² with M = L Lᵀ, if M is far enough from singular."""
    width, spread = len(matrix), np.sqrt(np.maximum(np.diag(matrix), 0))
    if not ((spread > 1e-50) & (spread < 1e50)).all():
        return None
    # Rounding errors do not depend on the columns' scales, so the condition number is taken
    # without them. It multiplies those of the factorisation, the product and the exact function.
    balanced = matrix / np.outer(spread, spread)
    symmetric = (balanced + balanced.T) / 2
    least = np.linalg.eigvalsh(symmetric)[0]
    error = 8 * width * _EPSILON * np.abs(balanced).sum() / least if least > 0 else np.inf
    if error > 0.01:
        return None
    factors = np.linalg.cholesky(symmetric) * spread[:, None]
    shrink = 0.5 / np.abs(factors).sum(axis=0).max()
    reach = Reach(LINEAR, float(shrink * (1 + 4 * error) * ROUNDING), TINY)
    return LinearSpace("l2", reach, False, factors * shrink, float(error))
