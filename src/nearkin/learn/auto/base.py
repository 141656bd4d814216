"""What the Auto estimators share: fitting, tuning the vote, and explaining."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np
from sklearn.utils import check_random_state

from nearkin.arrays import Array, Matrix
from nearkin.columns.matching import TableLayout
from nearkin.columns.meanings import TEXT, Columns
from nearkin.estimating import Estimator, check_fitted
from nearkin.kernels.learn.votes import Ballots
from nearkin.learn import vote
from nearkin.learn.auto import blending, features
from nearkin.learn.auto.blending import Blender
from nearkin.learn.auto.choosing import Choice, Chooser, Weighting
from nearkin.learn.auto.explaining import Explanation, Shown, explanation
from nearkin.learn.auto.features import FLAG, Encoded
from nearkin.learn.auto.geometry import Geometry
from nearkin.learn.auto.inputs import (
    complete_target,
    group_codes,
    new_columns,
    training_columns,
)
from nearkin.learn.auto.parts import Parts
from nearkin.learn.auto.records import fit_features
from nearkin.learn.auto.scaling import SCALES
from nearkin.learn.auto.ties import Rings, TiedIndex
from nearkin.learn.auto.tuning import LEARNED, Fixed, Tuner
from nearkin.learn.auto.voting import Outcome, Voters
from nearkin.learn.folds import group_folds
from nearkin.search.equal_rows import row_hashes
from nearkin.search.metric_table import ALIASES, NAMES
from nearkin.search.threads import blocks
from nearkin.sklearn_internals import Interval, StrOptions

METRICS = sorted(
    set(NAMES)
    - {"precomputed", "pyfunc", "seuclidean", "mahalanobis", "haversine", "inner_product"}
)
# Scorers whose best vote the built-in losses find, without calling them.
CLASS_SCORINGS = (None, "accuracy", "balanced_accuracy")
AMOUNT_SCORINGS = (
    None,
    "r2",
    "neg_mean_squared_error",
    "neg_root_mean_squared_error",
    "neg_mean_absolute_error",
)


_VOTES_AT_ONCE = 1 << 21


class Answers(NamedTuple):
    """All that one search tells about some rows."""

    predictions: Array
    probabilities: Array | None  # for classes
    spreads: Array | None  # for amounts: how far the neighbours' are from the prediction
    explanation: Explanation | None


def _neutral_order(encoded: Encoded, targets: Array, seed: int) -> Array:
    """A shuffle of the rows that does not depend on the order in which they came."""
    hashes = row_hashes(
        np.column_stack([encoded.numbers, targets, encoded.flags / FLAG, *encoded.vectors])
    )
    if encoded.words is not None:
        hashes += 3 * row_hashes(encoded.words)
    return np.argsort(hashes)[np.random.default_rng(seed).permutation(len(hashes))]


def _trends(parts: Parts, columns: Columns, own_rows: Array | None = None) -> Array | None:
    if (adjustment := parts.adjustment) is None:
        return None
    return adjustment.trend.values(adjustment.scores(parts.features, columns, own_rows))


class AutoKNN(Estimator):
    _own_scorings: tuple[str | None, ...] = AMOUNT_SCORINGS
    table_: (
        TableLayout  # of the training table, for a model that was trained by a command or loaded
    )
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_neighbors": [Interval(Integral, 1, None, closed="left"), None],
        "scale": [StrOptions(set(SCALES)), None],
        "learn": [StrOptions(set(LEARNED)), None],
        "metric": [StrOptions(set(METRICS)), None],
        "weights": [StrOptions(set(vote.WEIGHT_NAMES)), None],
        "scoring": [str, callable, None],
        "categorical": ["array-like", None],
        "text": ["array-like", None],
        "adjust": ["boolean"],
        "random_state": ["random_state"],
        "n_jobs": [Integral, None],
    }

    def __init__(
        self,
        n_neighbors: int | None = None,
        *,
        scale: str | None = None,
        learn: str | None = None,
        metric: str | None = None,
        weights: str | None = None,
        adjust: bool = True,
        scoring: Any = None,
        categorical: Any = None,
        text: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.scale, self.learn = n_neighbors, scale, learn
        self.metric, self.weights, self.scoring = metric, weights, scoring
        self.categorical, self.text, self.adjust = categorical, text, adjust
        self.random_state, self.n_jobs = random_state, n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _check_target(self, y: Array) -> Array:
        raise NotImplementedError

    def _tuners(self, y: Array, base: Tuner) -> list[tuple[Any, Tuner]]:
        """Each class weighting to try, with its tuner. The first also chooses the geometry."""
        raise NotImplementedError

    def _voters(self, y: Array, class_weight: Any = None) -> Voters:
        raise NotImplementedError

    def _thinned(
        self, points: Matrix, y: Array, order: Array, metric: str, settings: dict[str, Any]
    ) -> Array | None:
        return None

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Make each open choice by leave-one-out on these rows, then keep them.

        With ``groups``, a label for each row, the choices are those that suit new groups: no row is
        judged by its own group.
        """
        self._check_parameters()
        if isinstance(self.scoring, str) and self.scoring not in self._own_scorings:
            from sklearn.metrics import get_scorer

            get_scorer(self.scoring)  # refuses an unknown name before any work
            if self.scoring in CLASS_SCORINGS + AMOUNT_SCORINGS:
                raise ValueError(f"scoring={self.scoring!r} is not for {type(self).__name__}")
        y = complete_target(y, type(self).__name__)
        columns, notes = training_columns(X, self.categorical, self.text)
        y = self._check_target(y)
        if len(y) != len(columns[0]):
            raise ValueError(
                "Found input variables with inconsistent numbers of samples: "
                f"{[len(columns[0]), len(y)]}"
            )
        if (self.n_neighbors or 1) > len(y):
            raise ValueError(
                f"n_neighbors is {self.n_neighbors}, but there are only n_samples={len(y)} rows"
            )
        fitted = fit_features(columns)
        encoded = features.encode(fitted, columns)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        order = _neutral_order(encoded, targets := self._voters(y).targets, seed)
        folds = None if groups is None else group_folds(group_codes(groups, len(y))[order])
        blender, is_free = None, self._is_free() and len(y) >= blending.MIN_ROWS
        if is_free and (blender := Blender.fit(fitted, columns, order, targets[order], folds)):
            encoded = encoded._replace(effects=features.effects_of(blender.features, columns))
        choice = self._choose(encoded.take(order), y[order], seed, folds, is_free, blender)
        geometry, settings, adjustment = choice.geometry, choice.settings, None
        if blender and choice.blend:
            fitted, adjustment = blender.features, blender.adjustment(choice.blend, order)
        points, kept = geometry.points(encoded), np.arange(len(y))
        if (thinned := self._thinned(points, y, order, geometry.metric, settings)) is not None:
            kept, columns, points = thinned, columns.take(thinned), points[thinned]
            # Condensing keeps what 1-NN needs; a larger k would outvote it.
            settings["n_neighbors"] = min(self.n_neighbors or 1, len(kept))
        parts = Parts(fitted, geometry, settings, columns, y[kept], kept)
        self.restore(replace(parts, adjustment=adjustment, sharpening=choice.sharpening), points)
        self.notes_ = notes
        return self

    def _is_free(self) -> bool:
        """A user who fixes a setting gets plain kNN."""
        fixed = (self.n_neighbors, self.scale, self.learn, self.metric, self.weights)
        return self.adjust and all(one is None for one in fixed)

    def _choose(
        self,
        encoded: Encoded,
        y: Array,
        seed: int,
        folds: Array | None,
        is_free: bool,
        blender: Blender | None,
    ) -> Choice:
        metric = ALIASES.get(self.metric or "", self.metric)
        fixed = Fixed(self.scale, metric, self.learn, self.weights, self.n_neighbors)
        tuners = self._tuners(y, Tuner(encoded, y, None, fixed, seed, self.n_jobs, folds=folds))
        if len(y) < 3:
            settings = {"n_neighbors": self.n_neighbors or 1, "weights": self.weights or "uniform"}
            geometry = Geometry.fit(self.scale or "zscore", self.metric or "euclidean", encoded)
            geometry = replace(geometry, text_weight=float(encoded.words is not None))
            return Choice(0.0, geometry, settings | tuners[0][0])
        is_own = not callable(self.scoring) and self.scoring in self._own_scorings
        weightings = [Weighting(more, tuner, self._voters(y, **more)) for more, tuner in tuners]
        return Chooser(weightings, y, None if is_own else self.scoring, is_free).choose(blender)

    def parts(self) -> Parts:
        """What was learned, as a model file holds it."""
        check_fitted(self, "_index")
        return self._parts

    def restore(self, parts: Parts, points: Matrix = None) -> Self:
        """Become the model that these parts describe. ``points`` spares encoding its rows."""
        fitted, geometry, settings, columns = (
            parts.features,
            parts.geometry,
            parts.vote,
            parts.columns,
        )
        if points is None:
            points = geometry.points(features.encode(fitted, columns))
        voters = self._voters(parts.y, settings.get("class_weight"))
        blend = parts.adjustment.blend if parts.adjustment else None
        self._targets = replace(voters, blend=blend, sharpening=parts.sharpening)
        self._trends = _trends(parts, columns)
        self._index = TiedIndex(points, voters.targets, geometry.metric, self.n_jobs, self._trends)
        self.features_, self.geometry_, self.sample_indices_ = fitted, geometry, parts.rows
        self._parts, self.notes_ = parts, []
        self.n_features_in_ = len(fitted)
        for stale in ("feature_names_in_", "table_"):
            self.__dict__.pop(stale, None)
        if parts.table is not None:
            self.table_ = parts.table
        if columns.names is not None:
            self.feature_names_in_ = np.array(columns.names, object)
        self.n_neighbors_, self.weights_ = settings["n_neighbors"], settings["weights"]
        self.scale_, self.metric_ = geometry.scaling.name, geometry.metric
        self.learn_ = "none" if geometry.projection is None else LEARNED[geometry.projection.ndim]
        self.choices_ = {
            "scale": self.scale_,
            "learn": self.learn_,
            "metric": self.metric_,
            **settings,
            "adjusted": blend is not None,
        }
        return self

    @property
    def feature_weights_(self) -> Array:
        """How far each column of X moves a typical row, as shares that sum to 1."""
        check_fitted(self, "_index")
        encoded = features.encode(
            self.features_,
            self._parts.columns.take(slice(None, None, len(self._parts.y) // 5000 + 1)),
        )
        owners, projection = features.encoded_owners(self.features_), self.geometry_.projection
        spreads = replace(self.geometry_, projection=None).dense(encoded).var(axis=0)[: len(owners)]
        if projection is not None:
            spreads *= (projection.reshape(len(owners), -1) ** 2).sum(axis=1)
        squares = np.bincount(owners, spreads, len(self.features_))
        placed = [feature.axis is not None for feature in self.features_]
        squares[placed] += (encoded.effects * self.geometry_.effect_weight).var(axis=0)
        sizes = np.sqrt(squares)
        sizes[[feature.role == TEXT for feature in self.features_]] = self.geometry_.text_weight
        return sizes / (sizes.sum() or 1)

    def points(self, X: Any) -> Matrix:
        """Rows as the search sees them: encoded, scaled and weighted."""
        check_fitted(self, "_index")
        return self.geometry_.points(features.encode(self.features_, new_columns(X, self)))

    def _searches(
        self, columns: Columns, own_rows: Array | None, trends: Array | None
    ) -> Iterator[tuple[Rings, Ballots, Outcome]]:
        points = self.points(columns)
        classes = 1 if self._targets.classes is None else len(self._targets.classes)
        k = min(self.n_neighbors_, len(self._parts.y) - (own_rows is not None))
        for block in blocks(points.shape[0], _VOTES_AT_ONCE // (k + classes)):
            rings = self._index.rings(
                points[block], k, None if own_rows is None else own_rows[block]
            )
            ballots, own = rings.ballots(self.weights_), None if trends is None else trends[block]
            yield rings, ballots, self._targets.outcome(rings, ballots, own)

    def _outcomes(self, X: Any) -> Iterator[Outcome]:
        parts, columns = self.parts(), new_columns(X, self)
        return (outcome for _, _, outcome in self._searches(columns, None, _trends(parts, columns)))

    def predict(self, X: Any) -> Array:
        """Predict each row of ``X``. Missing values and unseen categories are allowed."""
        return np.concatenate([outcome.predictions for outcome in self._outcomes(X)])

    def answer(self, X: Any, own_rows: Array | None = None, explain: bool = False) -> Answers:
        """Predictions, probabilities and, if asked for, explanations, from one search.

        ``own_rows`` has, for each row, a position in ``sample_indices_`` to leave out or -1.
        """
        parts, columns, voters = self.parts(), new_columns(X, self), self._targets
        trends, pieces, reasons = _trends(parts, columns, own_rows), [], []
        for rings, ballots, outcome in self._searches(columns, own_rows, trends):
            spreads = voters.spreads(rings, ballots) if voters.classes is None else None
            pieces.append((*outcome, spreads))
            if explain:
                tied = rings.sizes[rings.numbers[:, -1]]
                reasons.append((rings.rows, rings.distances, voters.shares(rings, ballots), tied))
        joined: Any = [
            None if part[0] is None else np.concatenate(part) for part in zip(*pieces, strict=True)
        ]
        why, outcome = None, Outcome(joined[0], joined[1])
        if explain:
            shown = Shown(*map(np.concatenate, zip(*reasons, strict=True)))
            chosen = np.zeros(len(shown.rows), np.intp)
            chosen = chosen if voters.classes is None else voters.classes.searchsorted(joined[0])
            both = None if trends is None or self._trends is None else (trends, self._trends)
            why = explanation(parts, columns, outcome, shown, chosen, both)
        return Answers(*outcome, joined[2], why)

    def explain(self, X: Any) -> Explanation:
        """The neighbours behind each prediction, with their adjustments and shares."""
        return cast(Explanation, self.answer(X, explain=True).explanation)

    def training_rows(self, indices: Any) -> Columns:
        """The values of the training rows that ``explain`` names, column by column."""
        if not np.isin(indices, self.sample_indices_).all():
            raise ValueError("indices must be among sample_indices_, the rows that the model kept")
        return self._parts.columns.take(np.searchsorted(self.sample_indices_, indices))
