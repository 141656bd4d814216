"""Metric names and parameters, resolved to an exact function and a filter space."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Matrix, is_sparse
from nearkin.kernels.distance.formulas import Formula
from nearkin.search.checks import as_matrix
from nearkin.search.metric_checks import Bound, as_periods, check_inside, wrapped
from nearkin.search.metric_table import ALIASES, METRICS, NAMES, Definition
from nearkin.search.row_types import for_given_rows, given_kind
from nearkin.search.spaces import Space


@dataclass(frozen=True)
class Metric:
    """A row of the metric table, bound to its parameters and to the rows' width."""

    name: str
    params: Array = field(default_factory=lambda: np.empty(0))
    space: Space | None = None
    function: Callable[..., float] | None = None
    keywords: dict[str, Any] = field(default_factory=dict)
    periods: Array | None = None

    @property
    def definition(self) -> Definition:
        return METRICS[self.name]

    @property
    def formula(self) -> Formula | None:
        return self.definition.formula if self.periods is None else self.definition.periodic

    @property
    def flat_space(self) -> Space | None:
        """The space, unless it wraps round. Only a kd-tree can filter in one that does."""
        return self.space if self.periods is None else None

    def as_queries(self, rows: Matrix) -> Matrix:
        return rows if self.periods is None else wrapped(rows, self.periods)

    def check_stored(self, rows: Matrix, name: str) -> None:
        """Queries may lie outside a periodic box, but the rows to search among may not."""
        if self.periods is not None:
            check_inside(rows, name, self.periods)

    @property
    def fits_kd_tree(self) -> bool:
        return self.space is not None and self.definition.tree == "kd_tree"

    @property
    def is_triangular(self) -> bool:
        return self.definition.tree == "ball_tree"

    def check(self, data: Any, name: str, width: int | None, n_jobs: int | None = 1) -> Matrix:
        """Rows or queries as a matrix that this metric can measure."""
        rows = as_matrix(data, name, width, self.definition.allows_nan, n_jobs)
        self.check_values(rows, name)
        return rows

    def check_values(self, rows: Matrix, name: str) -> None:
        if not is_sparse(rows):
            if self.definition.check:
                self.definition.check(rows, name)
        elif not self.definition.allows_sparse or len(self.params) > 1 or self.periods is not None:
            valid = [key for key, row in METRICS.items() if row.allows_sparse and row.formula]
            raise ValueError(
                f"Metric '{self.name}' not valid for sparse input, as {name} is. "
                f"Use one of {sorted(valid)} without weights or a box, or a callable."
            )

    def report(self, distances: Array, rows: Any = 0) -> Array:
        """Rows with no known value in common rank last, and are reported at NaN."""
        if self.definition.allows_nan:
            distances[(distances == np.inf) & (rows >= 0)] = np.nan
        return distances


class Recipe(NamedTuple):
    """A metric as it was asked for, from which another process can resolve it again."""

    name: str | None  # None for a function
    params: dict[str, Any]  # a function's are not kept, only their names
    given_type: str | None = None  # of the rows, which decides what a function is handed
    was_spmatrix: bool = False

    @classmethod
    def of(cls, given: Any, metric: Any, params: dict[str, Any], resolved: Metric) -> Recipe:
        if resolved.function is not None:
            return cls(None, dict.fromkeys(resolved.keywords), *given_kind(given))
        if resolved.name == "mahalanobis":  # another processor might invert V to other digits
            params = {"VI": resolved.params.reshape(2 * (math.isqrt(len(resolved.params)),))}
        given_ones = {name: value for name, value in params.items() if value is not None}
        return cls(metric, {name: np.array(value, float) for name, value in given_ones.items()})


def resolve(metric: Any, params: dict[str, Any], width: int) -> Metric:
    """The metric that a name or callable and its parameters stand for, on rows of this width."""
    if isinstance(metric, str) and metric == "pyfunc":
        params = dict(params)
        metric = params.pop("func", None)
        if not callable(metric):
            raise ValueError("the pyfunc metric needs func, a callable")
    if callable(metric):
        # Arrays are copied as the rows are: a later change to one must not change an answer.
        own = {name: v.copy() if isinstance(v, np.ndarray) else v for name, v in params.items()}
        return Metric("pyfunc", function=metric, keywords=own)
    if not isinstance(metric, str) or metric not in NAMES:
        close = get_close_matches(str(metric).lower(), NAMES, n=1)
        advice = f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(NAMES)}"
        raise ValueError(f"unknown metric {metric!r}; {advice}")
    name = ALIASES.get(metric, metric)
    if "boxsize" in params and METRICS[name].periodic:
        return _in_box(name, dict(params), width)
    if params and (unknown := sorted(set(params) - set(METRICS[name].parameters))):
        raise ValueError(f"metric {metric!r} takes no parameter {unknown[0]!r}")
    bound = bind(width, **params) if (bind := METRICS[name].bind) else Bound(name)
    return Metric(*bound) if len(bound.params) else _plain(bound.name, width)


def _in_box(name: str, params: dict[str, Any], width: int) -> Metric:
    boxsize = params.pop("boxsize")
    flat = resolve(name, params, width)
    if boxsize is None or np.isinf(periods := as_periods(boxsize, width)).all():
        return flat
    # The formulas take the power, the weights and then the periods.
    leading = np.append(flat.params, np.ones(width)) if len(flat.params) == 1 else flat.params
    space = flat.space if flat.space and flat.space.is_identity else None
    return replace(flat, params=np.append(leading, periods), space=space, periods=periods)


def resolve_for(given: Any, rows: Matrix, metric: Any, params: dict[str, Any]) -> Metric:
    """``resolve`` for ``rows``, which were made from the caller's ``given`` ones."""
    resolved = resolve(metric, params, rows.shape[1])
    return resolved if resolved.function is None else adapted(resolved, rows, *given_kind(given))


def adapted(metric: Metric, rows: Matrix, given_type: str | None, was_spmatrix: bool) -> Metric:
    """A function's metric, for rows that first came in this form."""
    assert metric.function is not None
    if not rows.shape[0] and not is_sparse(rows):
        rows = np.ones((1, rows.shape[1]))
    function = for_given_rows(metric.function, metric.keywords, rows[:1], given_type, was_spmatrix)
    return replace(metric, function=function)


@lru_cache(maxsize=64)
def _plain(name: str, width: int) -> Metric:
    return Metric(name, space=space(width) if (space := METRICS[name].space) else None)
