"""Fitting a trend: each column's own effect, and then the pairs that the errors call for.

This is an additive model with pairwise terms, like that of Lou and others (2013), of smooth curves.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.learn.trend import shapes
from nearkin.learn.trend.links import LINKS
from nearkin.learn.trend.model import Axis, Trend, category_places, number_places, read
from nearkin.learn.trend.ridge import KINDS, Ridge, one_blas_thread

MAX_CLASSES, MAX_COLUMNS = 8, 300
_MAX_ROWS = 20_000
_LINE, _BENDS, _BLANK, _LEVELS, _PAIR = range(5)
_FIRST_VARIANCES = np.array([1, 0.3, 1, 1, 0.5])  # by kind
_USUAL_ROWS, _USUAL_KNOTS, _USUAL_GRID = 2000, 24, 8
_MAX_BENDS, _MAX_LEVELS = 480, 400  # of all the columns together
_PAIRED_COLUMNS, _MAX_PAIRS = 16, 20
_MAX_PAIR_SHAPES, _MAX_ALL_PAIR_SHAPES = 24, 300
_MIN_EVIDENCE = 2.0  # the log of the odds by which a pair must improve the fit
_TRIED_VARIANCES = (0.03, 0.3, 3)
_STEPS, _PAIR_STEPS = 4, 3


class Column(NamedTuple):
    values: Array  # numbers with NaN, or the codes of categories with -1
    levels: int  # or 0 for numbers


@dataclass
class _Term:
    knots: Array
    places: Array
    masses: Array
    shapes: Array  # (places, shapes)
    kinds: list[int]


class Fitted(NamedTuple):
    trend: Trend
    axes: dict[int, Axis]
    scores: Array  # (1 + folds, rows, outputs): of the whole fit, and of that without each fold
    sizes: dict[int, float]  # the variance of each column's effect


def _term(column: Column, max_knots: int, max_levels: int) -> _Term | None:
    if column.levels:
        count = min(column.levels, max_levels)
        masses = shapes.masses_at(places := category_places(count, column.values), count + 1)
        made = shapes.levels(masses)
        term = _Term(np.empty(0), places, masses, made, [_LEVELS] * made.shape[1])
        return term if made.shape[1] > 1 else None
    if not len(knots := shapes.knots_of(column.values, max_knots)):
        return None
    masses = shapes.masses_at(places := number_places(knots, column.values), len(knots) + 1)
    made = np.pad(shapes.curves(knots, masses[:-1]), ((0, 1), (0, 0)))
    kinds = [_LINE] + [_BENDS] * (made.shape[1] - 1)
    if masses[-1]:
        made, kinds = np.column_stack([made, np.eye(len(made))[-1] * 1.5]), [*kinds, _BLANK]
    return _Term(knots, places, masses, made, kinds) if np.count_nonzero(masses) > 1 else None


def _terms(columns: dict[int, Column], count: int, room: float) -> dict[int, _Term]:
    numbers = sum(not column.levels for column in columns.values())
    knots = min(_USUAL_KNOTS * (count / _USUAL_ROWS) ** 0.25, _MAX_BENDS * room / max(numbers, 1))
    # The most levels of a column at which all the columns' fit together.
    counts, cuts = [column.levels for column in columns.values()], np.arange(32, _MAX_LEVELS)
    fits = np.minimum.outer(cuts, counts).sum(axis=1) <= _MAX_LEVELS * room
    terms = {
        feature: _term(column, max(int(knots), 3), int(cuts[fits].max(initial=32)))
        for feature, column in columns.items()
    }
    return {feature: term for feature, term in terms.items() if term is not None}


class _Start(NamedTuple):
    ridge: Ridge
    centre: float
    scale: float
    variance: float  # that all the effects together are likely to have


def _starts(targets: Array, classes: int) -> list[_Start]:
    """A model with no effects yet, for each link that could suit."""
    if classes:
        flags = np.eye(classes)[targets]
        logs = np.log(flags.mean(axis=0) + 1e-6)
        flags, logs = (flags[:, 1:], logs[1:] - logs[0]) if classes == 2 else (flags, logs)
        return [_Start(Ridge(LINKS["logit"], flags, logs, None), 0.0, 1.0, 3.0)]
    unit = float(np.abs(targets).max()) or 1.0
    amounts = targets[:, None] / unit
    mean, spread = float(amounts.mean()), float(amounts.std())
    if spread < 1e-12:
        return []
    ridge = Ridge(LINKS["identity"], (amounts - mean) / spread, np.zeros(1), 0.3)
    starts = [_Start(ridge, mean * unit, spread * unit, 0.6)]
    # Where amounts vary little beside their mean, multiplying is much like adding.
    if targets.min() >= 0 and (variance := (spread / mean) ** 2) > 0.04:
        ridge = Ridge(LINKS["log"], amounts / mean, np.zeros(1), 0.3 * variance)
        starts.append(_Start(ridge, 0.0, mean * unit, 0.6 * min(variance, 1)))
    return starts


def _tables(made: list[Array], coefficients: Array) -> list[Array]:
    """Each term's shapes times its coefficients, which follow the intercept's."""
    parts = np.split(coefficients[1:], np.cumsum([one.shape[-1] for one in made]))
    return [one @ part for one, part in zip(made, parts, strict=False)]


def _axis(term: _Term, table: Array, size: int) -> Axis:
    effects = shapes.principal(table - term.masses @ table, term.masses, 1)[:, 0]
    if len(term.knots):
        return Axis(term.knots, shapes.number_grades(term.masses, size), effects)
    return Axis(term.knots, shapes.category_grades(term.masses, effects, size), effects)


def _evidence(ridge: Ridge, values: list[Array], variance: float) -> Array:
    """For each pair of columns, how much the products of their shapes would explain."""
    owners = np.repeat(np.eye(len(values)), [one.shape[1] for one in values], axis=0)
    design, gains = np.hstack(values), np.zeros((len(_TRIED_VARIANCES), len(values), len(values)))
    for residuals, curvatures in zip(*(part.T for part in ridge.residuals()), strict=True):
        pulls = (design * residuals.astype(np.float32)[:, None]).T @ design
        # Half from the errors themselves, since they may be larger in some places.
        weights = ((curvatures + residuals**2) / 2).astype(np.float32)
        spreads = (design**2 * weights[:, None]).T @ design**2
        for gain, share in zip(gains, _TRIED_VARIANCES, strict=True):
            prior = share * variance
            each = pulls**2 / (spreads + 1 / prior) - np.log1p(spreads * prior)
            gain += owners.T @ each @ owners / 2
    return np.triu(gains.max(axis=0), 1)


def _add_pairs(
    ridge: Ridge, terms: dict[int, _Term], axes: dict[int, Axis], variances: Array, room: float
) -> dict[tuple[int, int], Array]:
    """Extend the model. Returns each new pair's shapes on its grid."""
    sizes = {one: terms[one].masses @ axes[one].effects ** 2 for one in terms}
    ranked = sorted(terms, key=lambda feature: -sizes[feature])
    top = [feature for feature in ranked if axes[feature].grid_size > 1][:_PAIRED_COLUMNS]
    if len(top) < 2:
        return {}
    made = [shapes.grid_shapes(axes[one].grades, terms[one].masses) for one in top]
    values = [
        read(own.astype(np.float32), read(axes[one].grades, terms[one].places))
        for one, own in zip(top, made, strict=True)
    ]
    gains, spreads = _evidence(ridge, values, variances[_PAIR]), [v.var(axis=0) for v in values]
    grids, designs, left = {}, [], int(_MAX_ALL_PAIR_SHAPES * room)
    for best in np.argsort(-gains, axis=None, kind="stable")[:_MAX_PAIRS]:
        if gains.flat[best] < _MIN_EVIDENCE or left <= 0:
            break
        one, other = divmod(int(best), len(top))
        products = np.outer(spreads[one], spreads[other])
        count = int(np.clip(3 * gains.flat[best], _MAX_PAIR_SHAPES // 3, _MAX_PAIR_SHAPES))
        largest = np.argsort(-products, axis=None, kind="stable")[:count]
        first, second = np.divmod(largest, products.shape[1])
        grids[top[one], top[other]] = made[one][:, None, first] * made[other][None, :, second]
        designs.append(values[one][:, first] * values[other][:, second])
        left -= len(largest)
    if designs:
        labels = np.repeat(np.arange(len(designs)), [one.shape[1] for one in designs])
        ridge.extend(np.hstack(designs), KINDS * labels + _PAIR, variances)
        ridge.improve(_PAIR_STEPS)
    return grids


def fitted_rows(count: int, classes: int) -> int:
    """How many of the first rows a trend learns from."""
    return min(count, _MAX_ROWS if classes <= 2 else 2 * _MAX_ROWS // classes)


def _fit(columns: dict[int, Column], targets: Array, classes: int, folds: Array) -> Fitted | None:
    room = 1 / classes**0.5 if classes > 2 else 1.0  # each class costs a fit
    terms, starts = _terms(columns, len(targets), room), _starts(targets, classes)
    if not terms or not starts:
        return None
    design = np.hstack([read(one.shapes.astype(np.float32), one.places) for one in terms.values()])
    labels = np.concatenate(
        [KINDS * feature + np.array(one.kinds) for feature, one in terms.items()]
    )
    for start in starts:
        start.ridge.extend(design, labels, _FIRST_VARIANCES * start.variance / len(terms))
        start.ridge.improve(_STEPS + (start.ridge.link.name == "logit"))
    unit = starts[0].scale
    ridge, centre, scale, variance = min(
        starts, key=lambda one: one.ridge.expected_error() * (one.scale / unit) ** 2
    )
    made = [term.shapes for term in terms.values()]
    size = int(np.clip(round(_USUAL_GRID * (len(targets) / _USUAL_ROWS) ** 0.2), 3, 10))
    tables = dict(zip(terms, _tables(made, ridge.coefficients), strict=True))
    axes = {feature: _axis(term, tables[feature], size) for feature, term in terms.items()}
    pairs = _add_pairs(ridge, terms, axes, _FIRST_VARIANCES * variance / len(terms), room)
    fits, outputs = (
        np.hstack([ridge.coefficients, *ridge.without_each(folds)]),
        ridge.scores.shape[1],
    )
    parts = _tables([*made, *pairs.values()], fits)
    tables = dict(zip(terms, parts, strict=False))
    grids = dict(zip(pairs, parts[len(terms) :], strict=True))
    trend = Trend(ridge.link.name, centre, scale, outputs, fits[0], tables, grids)
    effects = trend.effects(axes, {feature: term.places[:2000] for feature, term in terms.items()})
    sizes = dict(zip(terms, effects.var(axis=0).sum(axis=1).tolist(), strict=True))
    scores = ridge.times(fits).reshape(len(targets), -1, outputs).swapaxes(0, 1)
    return Fitted(trend, axes, scores, sizes)


def fit_trend(
    columns: dict[int, Column], targets: Array, classes: int, folds: Array
) -> Fitted | None:
    """``classes`` is 0 for amounts. None if nothing varies."""
    with one_blas_thread():
        return _fit(columns, targets, classes, folds)
