"""Choosing how to adjust neighbours and sharpen their votes, on rows that taught neither."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.meanings import CATEGORY, NUMBER
from nearkin.learn import vote
from nearkin.learn.auto.adjusting import Adjustment, Blend, Sharpening, trend_scores
from nearkin.learn.auto.features import Encoded, Feature, encoded_owners
from nearkin.learn.auto.geometry import Geometry
from nearkin.learn.auto.judging import Judge, Vote
from nearkin.learn.auto.ties import Rings
from nearkin.learn.trend import fitting

MIN_ROWS = 40
KS, WEIGHTS = (3, 7, 15, 30, 60), ("gaussian", "inverse_square")
_FOLDS = 5
_MIN_SHARE = 0.5  # the neighbours keep the larger say; with k = 60 that costs next to nothing
_SHARES, _STRENGTHS = np.linspace(_MIN_SHARE, 1, 11)[:, None], np.linspace(0, 1, 21)
_POWERS, _FLOORS = np.exp(np.linspace(-0.6, 0.9, 11)), np.logspace(-3, 0, 7)


class Blended(NamedTuple):
    loss: float
    vote: Vote
    blend: Blend
    estimates: Array  # for the anchors
    trends: Array


@dataclass(frozen=True)
class Blender:
    """A trend, with its values at each row both with and without each fold."""

    features: list[Feature]  # with their axes
    fitted: fitting.Fitted
    values: Array  # (1 + folds, rows, classes or 1), in the tuner's unit
    fits: Array

    @classmethod
    def fit(
        cls,
        features: list[Feature],
        columns: list[Array],
        order: Array,
        targets: Array,
        folds: Array | None,
    ) -> Blender | None:
        """``targets`` and ``folds`` are in the tuner's ``order``. Class codes are integers."""
        classes = int(targets.max()) + 1 if targets.dtype.kind == "i" else 0
        usable = [
            i
            for i, one in enumerate(features)
            if one.role == NUMBER or (one.role == CATEGORY and one.levels)
        ]
        if (
            not 0 < len(usable) <= fitting.MAX_COLUMNS
            or classes == 1
            or classes > fitting.MAX_CLASSES
        ):
            return None
        count = fitting.fitted_rows(len(order), classes)
        given = {}
        for index in usable:
            feature, values = features[index], columns[index][order[:count]]
            is_number = feature.role == NUMBER
            given[index] = fitting.Column(
                values if is_number else feature.codes(values), len(feature.levels)
            )
        own = np.arange(count) % _FOLDS if folds is None else folds[:count]
        if (fitted := fitting.fit_trend(given, targets[:count], classes, own)) is None:
            return None
        features = [replace(one, axis=fitted.axes.get(i)) for i, one in enumerate(features)]
        fits, scores = np.zeros(len(order), np.int8), fitted.scores
        fits[:count] = own + 1
        if count < len(order):
            rest = trend_scores(fitted.trend, features, columns, order[count:])
            scores = np.hstack([scores, np.broadcast_to(rest, (len(scores), *rest.shape))])
            if folds is not None:  # the fit that has not seen the row's group
                fits[count:] = np.minimum(folds[count:] + 1, len(scores) - 1)
        unit = 1.0 if classes else np.abs(targets).max()
        return cls(features, fitted, fitted.trend.values(scores) / unit, fits)

    def geometry(self, encoded: Encoded) -> Geometry:
        """Columns weigh by their effects, and beside them each value lies at its own effect."""
        plain, owners = Geometry.fit("zscore", "manhattan", encoded), encoded_owners(self.features)
        sample = encoded.take(slice(5000))
        spreads = plain.dense(sample).var(axis=0)
        sizes = np.array([self.fitted.sizes.get(index, 0) for index in range(len(self.features))])
        totals = np.maximum(np.bincount(owners, spreads, len(sizes)), 0.3)
        weights = (sizes**0.25 / np.sqrt(totals))[owners]
        ratio = (spreads @ weights**2) / (sample.effects.var(axis=0).sum() or 1)
        return replace(plain, projection=weights, effect_weight=float(np.sqrt(ratio)))

    def trend_loss(self, judge: Judge) -> float:
        return judge.loss_of(self.values[self.fits[judge.anchors], judge.anchors])

    def best(self, judge: Judge, found: Rings, votes: list[Vote]) -> Blended:
        fits, weights = self.fits[judge.anchors], judge.natural_importance()[:, None]
        trends, near = self.values[fits, judge.anchors], self.values[fits[:, None], found.rows]
        errors, options = judge.truths() - trends, []
        for one in votes:
            ballots = found.ballots(*one)
            means, shares = judge.means(found, ballots), vote.shares(ballots)
            near_trends = np.einsum("ij,ijk->ik", shares, near[:, : one.k])
            parts = np.array([means - trends, trends - near_trends, -errors]) * np.sqrt(weights)
            products = np.einsum("aij,bij->ab", parts, parts)
            factors = np.array(np.broadcast_arrays(_SHARES, _SHARES * _STRENGTHS, 1))
            losses = np.einsum("aij,ab,bij->ij", factors, products, factors)
            share, strength = np.unravel_index(losses.argmin(), losses.shape)
            blend = Blend(float(_SHARES[share, 0]), float(_STRENGTHS[strength]))
            estimates = blend(means, trends, near_trends)
            options.append(Blended(judge.loss_of(estimates), one, blend, estimates, trends))
        return min(options, key=lambda option: option.loss)

    def adjustment(self, blend: Blend, order: Array) -> Adjustment:
        fits = np.empty_like(self.fits)
        fits[order] = self.fits
        return Adjustment(self.fitted.trend, blend, fits)


def sharpening(judge: Judge, shares: Array, trends: Array | None) -> Sharpening:
    """The one with the least log loss, drawn a little towards changing nothing."""
    weights, own = (
        judge.natural_importance(),
        (np.arange(len(shares)), judge.targets[judge.anchors]),
    )
    losses = np.empty((len(_FLOORS), len(_POWERS)))
    for place, floor in enumerate(_FLOORS):
        logs = np.log(Sharpening(1, floor)(shares, trends), dtype=np.float32)
        totals = np.exp(logs.T * _POWERS[:, None, None].astype(np.float32)).sum(axis=1)
        losses[place] = ((np.log(totals) - _POWERS[:, None] * logs[own]) * weights).sum(axis=1)
    doubts = 5 * np.log(_POWERS) ** 2 + 0.2 * np.log(_FLOORS / 0.1)[:, None] ** 2
    floor, power = np.unravel_index((losses + doubts / len(shares)).argmin(), losses.shape)
    return Sharpening(float(_POWERS[power]), float(_FLOORS[floor]))
