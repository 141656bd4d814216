"""``AutoKNNClassifier`` and ``AutoKNNRegressor``."""

import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils._param_validation import Interval, StrOptions

from nearkin.learn import vote
from nearkin.learn.auto import features
from nearkin.learn.auto.columns import Columns, is_missing, read_columns
from nearkin.learn.auto.features import CATEGORY, TEXT, Encoded, Feature
from nearkin.learn.auto.geometry import Geometry
from nearkin.learn.auto.judging import Judge, Neighbors, Vote, smoothed
from nearkin.learn.auto.scaling import SCALES
from nearkin.learn.auto.tuning import LEARNED, Fixed, Tuner
from nearkin.learn.base import check_fitted
from nearkin.learn.classifiers import KNeighborsClassifier
from nearkin.learn.editing import Condenser, unopposed
from nearkin.learn.regressors import KNeighborsRegressor
from nearkin.learn.replay import replaying
from nearkin.learn.targets import Labels, Values, label_columns
from nearkin.search.checks import Array, Matrix
from nearkin.search.index import Index
from nearkin.search.metrics import ALIASES, NAMES

METRICS = sorted(
    set(NAMES)
    - {"precomputed", "pyfunc", "seuclidean", "mahalanobis", "haversine", "inner_product"}
)
# Scorers whose best vote the built-in losses find, without calling them.
_CLASS_SCORINGS = (None, "accuracy", "balanced_accuracy")
_AMOUNT_SCORINGS = (
    None,
    "r2",
    "neg_mean_squared_error",
    "neg_root_mean_squared_error",
    "neg_mean_absolute_error",
)


class Explanation(NamedTuple):
    """The neighbours behind each prediction. All but the first are shaped (queries, k)."""

    predictions: Array
    indices: Array  # rows of the training data
    distances: Array  # after scaling and weighting
    shares: Array  # of the vote; each query's sum to 1
    targets: Array


class AutoKNN(BaseEstimator):
    _own_scorings: tuple[str | None, ...] = _AMOUNT_SCORINGS
    table_: dict[str, Any]  # for a model trained from a file, that file's layout
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "n_neighbors": [Interval(Integral, 1, None, closed="left"), None],
        "scale": [StrOptions(set(SCALES)), None],
        "learn": [StrOptions(set(LEARNED)), None],
        "metric": [StrOptions(set(METRICS)), None],
        "weights": [StrOptions(set(vote.WEIGHT_NAMES)), None],
        "scoring": [str, callable, None],
        "categorical": ["array-like", None],
        "text": ["array-like", None],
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
        scoring: Any = None,
        categorical: Any = None,
        text: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.scale, self.learn = n_neighbors, scale, learn
        self.metric, self.weights, self.scoring = metric, weights, scoring
        self.categorical, self.text = categorical, text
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

    def _new_knn(self, **settings: Any) -> Any:
        raise NotImplementedError

    def _thinned(
        self, points: Matrix, y: Array, metric: str, settings: dict[str, Any]
    ) -> Array | None:
        return None

    def _roles(self, columns: Columns, names: list[str]) -> list[str]:
        roles: list[str | None] = [None] * len(columns)
        for role, parameter, given in (
            (CATEGORY, "categorical", self.categorical),
            (TEXT, "text", self.text),
        ):
            is_mask = given is not None and np.asarray(given).dtype == bool
            for column in np.flatnonzero(given) if is_mask else () if given is None else given:
                if column not in (names if isinstance(column, str) else range(len(names))):
                    raise ValueError(
                        f"{parameter} names the column {column!r}, which X does not have"
                    )
                roles[names.index(column) if isinstance(column, str) else column] = role
        return [
            role or features.infer_role(column) for role, column in zip(roles, columns, strict=True)
        ]

    def fit(self, X: Any, y: Any) -> Self:
        """Make each open choice by leave-one-out on these rows, then keep them."""
        self._validate_params()
        if isinstance(self.scoring, str) and self.scoring not in self._own_scorings:
            from sklearn.metrics import get_scorer

            get_scorer(self.scoring)  # refuses an unknown name before any work
            if self.scoring in _CLASS_SCORINGS + _AMOUNT_SCORINGS:
                raise ValueError(f"scoring={self.scoring!r} is not for {type(self).__name__}")
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        given = np.array(y, object) if isinstance(y, list) else np.asarray(y)
        if given.dtype == object and (
            missing := [row for row, value in enumerate(given.flat) if is_missing(value)]
        ):
            raise ValueError(f"y is missing (NaN or None) at row {missing[0]}; leave such rows out")
        columns, y = read_columns(X), self._check_target(column_or_1d(y, warn=True))
        if len(y) != len(columns[0]):
            raise ValueError(
                "Found input variables with inconsistent numbers of samples: "
                f"{[len(columns[0]), len(y)]}"
            )
        if (self.n_neighbors or 1) > len(y):
            raise ValueError(
                f"n_neighbors is {self.n_neighbors}, but there are only n_samples={len(y)} rows"
            )
        names = columns.names or [f"x{index}" for index in range(len(columns))]
        roles = self._roles(columns, names)
        columns = features.conform(columns, names, roles)
        fitted = [Feature.fit(*column) for column in zip(names, roles, columns, strict=True)]
        encoded = features.encode(fitted, columns)
        geometry, settings = self._tune(encoded, y)
        points, kept = geometry.points(encoded), np.arange(len(y))
        if (thinned := self._thinned(points, y, geometry.metric, settings)) is not None:
            kept, columns, points = thinned, columns.take(thinned), points[thinned]
            # Condensing keeps what 1-NN needs; a larger k would outvote it.
            settings["n_neighbors"] = min(self.n_neighbors or 1, len(kept))
        return self._assemble(fitted, geometry, settings, columns, y[kept], kept, points)

    def _tune(self, encoded: Encoded, y: Array) -> tuple[Geometry, dict[str, Any]]:
        metric = ALIASES.get(self.metric or "", self.metric)
        fixed = Fixed(self.scale, metric, self.learn, self.weights, self.n_neighbors)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        tuners = self._tuners(y, Tuner(encoded, y, None, fixed, seed, self.n_jobs))
        if len(y) < 3:
            settings = {
                "n_neighbors": self.n_neighbors or 1,
                "weights": self.weights or "uniform",
                **tuners[0][0],
            }
            geometry = Geometry.fit(self.scale or "zscore", self.metric or "euclidean", encoded)
            return replace(geometry, text_weight=float(encoded.words is not None)), settings
        first = tuners[0][1]
        (geometry, found), votes = first.geometry(), first.votes()
        best, options = votes[0], tuners[0][0]
        if len(votes) * len(tuners) > 1:
            judge = first.judge()
            points = geometry.points(encoded)
            found = found or first.search(
                points, geometry.metric, judge.anchors, votes, self.n_jobs
            )
            losses = [
                smoothed(self._losses(points, y, more, judge, found, votes), votes)
                for more, _ in tuners
            ]
            which, index = np.unravel_index(np.argmin(losses), np.shape(losses))
            best, options = votes[index], tuners[which][0]
        return geometry, {
            "n_neighbors": self.n_neighbors or best.k,
            "weights": best.weights,
            **options,
        }

    def _losses(
        self,
        points: Matrix,
        y: Array,
        options: Any,
        judge: Judge,
        found: Neighbors,
        votes: list[Vote],
    ) -> Array:
        if not callable(self.scoring) and self.scoring in self._own_scorings:
            return judge.losses(found, votes)
        from sklearn.metrics import check_scoring

        model, queries = self._new_knn(**options).fit(points, y), points[judge.anchors]
        scorer, truth = check_scoring(model, self.scoring), y[judge.anchors]
        with warnings.catch_warnings(action="ignore"):  # such as a class that some k never predicts
            scores = [
                scorer(
                    replaying(
                        model, queries, vote.ballots_by_k(*found, weights)(k), weights, are_own=True
                    ),
                    queries,
                    truth,
                )
                for weights, k in votes
            ]
        if np.isnan(scores).all():
            raise ValueError(f"scoring={self.scoring!r} gave NaN for every choice")
        return -np.nan_to_num(scores, nan=-1e300)

    def _assemble(
        self,
        fitted: list[Feature],
        geometry: Geometry,
        settings: dict[str, Any],
        columns: Columns,
        y: Array,
        kept: Array,
        points: Matrix = None,
    ) -> Self:
        """Become the model that these plain parts describe."""
        if points is None:
            points = geometry.points(features.encode(fitted, columns))
        self.knn_ = self._new_knn(metric=geometry.metric, **settings).fit(points, y)
        self.features_, self.geometry_, self.sample_indices_ = fitted, geometry, kept
        self._settings, self._columns, self._y = settings, columns, y
        self.n_features_in_ = len(fitted)
        for stale in ("feature_names_in_", "table_"):
            self.__dict__.pop(stale, None)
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
        }
        return self

    @property
    def feature_weights_(self) -> Array:
        """How far each column of X moves a typical row, as shares that sum to 1."""
        check_fitted(self, "knn_")
        encoded = features.encode(
            self.features_, self._columns.take(slice(None, None, len(self._y) // 5000 + 1))
        )
        owners, projection = features.encoded_owners(self.features_), self.geometry_.projection
        spreads = replace(self.geometry_, projection=None).dense(encoded).var(axis=0)[: len(owners)]
        if projection is not None:
            spreads *= (projection.reshape(len(owners), -1) ** 2).sum(axis=1)
        sizes = np.sqrt(np.bincount(owners, spreads, len(self.features_)))
        sizes[[feature.role == TEXT for feature in self.features_]] = self.geometry_.text_weight
        return sizes / (sizes.sum() or 1)

    def points(self, X: Any) -> Matrix:
        """Rows as the search sees them: encoded, scaled and weighted."""
        check_fitted(self, "knn_")
        columns, names = read_columns(X), [feature.name for feature in self.features_]
        if columns.names is not None and self._columns.names is not None and columns.names != names:
            _refuse_names(columns.names, names)
        if len(columns) != self.n_features_in_:
            raise ValueError(
                f"X has {len(columns)} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        columns = features.conform(columns, names, [feature.role for feature in self.features_])
        return self.geometry_.points(features.encode(self.features_, columns))

    def predict(self, X: Any) -> Array:
        """Predict each row of ``X``. Missing values and unseen categories are allowed."""
        points = self.points(X)
        return self.knn_.predict(points)

    def explain(self, X: Any) -> Explanation:
        """The neighbours behind each prediction, nearest first, with their shares of the vote."""
        points = self.points(X)
        distances, rows = self.knn_.kneighbors(points)
        ballots = vote.nearest_ballots(distances, rows, self.weights_)
        weights = (
            ballots.weights if len(ballots.weights) else np.ones(rows.shape)
        ) * self._row_weights(rows)
        predictions = replaying(self.knn_, points, ballots, self.weights_).predict(points)
        return Explanation(
            predictions,
            self.sample_indices_[rows],
            distances,
            vote.probabilities(weights),
            self._y[rows],
        )

    def _row_weights(self, rows: Array) -> Any:
        return 1.0

    def training_rows(self, indices: Any) -> Columns:
        """The values of the training rows that ``explain`` names, column by column."""
        if not np.isin(indices, self.sample_indices_).all():
            raise ValueError("indices must be among sample_indices_, the rows that the model kept")
        return self._columns.take(np.searchsorted(self.sample_indices_, indices))


def _refuse_names(given: list[str], fitted: list[str]) -> None:
    message = "The feature names should match those that were passed during fit.\n"
    unseen, missing = sorted(set(given) - set(fitted)), sorted(set(fitted) - set(given))
    for title, names in (
        ("unseen at fit time", unseen),
        ("seen at fit time, yet now missing", missing),
    ):
        if names:
            message += f"Feature names {title}:\n" + "".join(f"- {name}\n" for name in names[:5])
    raise ValueError(
        message
        if unseen or missing
        else f"{message}Feature names must be in the same order as they were in fit.\n"
    )


class AutoKNNClassifier(ClassifierMixin, AutoKNN):
    """A kNN classifier that chooses its own scaling, feature weights, metric, vote and k.

    It takes arrays or data frames with numbers, categories, free text, dates and missing values.
    Each parameter left at None is chosen by leave-one-out on the training rows. A tied vote goes
    to the nearest row.

    Parameters
    ----------
    n_neighbors : int, optional
    scale : {"none", "minmax", "zscore", "log", "arctan", "quantile"}, optional
        Fixing it also turns learned weights off, unless ``learn`` is given.
    learn : {"none", "weights", "map"}, optional
        Whether to learn a weight per feature, or a linear map, after scaling.
    metric : str, optional
    weights : {"uniform", "distance", "inverse_square", "gaussian"}, optional
    scoring : str or callable, optional
        What to be good at: accuracy by default. "balanced_accuracy" weighs all classes alike.
    class_weight : {"none", "balanced"}, optional
        By default it follows ``scoring``.
    condense : bool, default=False
        Keep only the rows that editing and then condensing leave, for a small, quick 1-NN model.
    categorical, text : lists of column names or positions, optional
        Columns to read as categories or as free text, whatever they look like.
    random_state : int, default=0
    n_jobs : int, optional

    Attributes
    ----------
    choices_ : dict
        All that was chosen. ``n_neighbors_``, ``scale_``, ``learn_``, ``metric_`` and ``weights_``
        give the parts.
    feature_weights_ : array of shape (n_features_in_,)
    features_ : list, with each column's ``name`` and ``role``
    sample_indices_ : the training rows that were kept

    Examples
    --------
    >>> from nearkin import AutoKNNClassifier
    >>> X = [[1.0, "red"], [1.2, "red"], [1.4, None], [5.0, "blue"], [5.5, "blue"], [6.0, "blue"]]
    >>> AutoKNNClassifier().fit(X, list("aaabbb")).predict([[5.2, "green"]])
    array(['b'], dtype='<U1')
    """

    _parameter_constraints: ClassVar = {
        **AutoKNN._parameter_constraints,
        "class_weight": [StrOptions({"none", "balanced"}), dict, None],
        "condense": ["boolean"],
    }

    def __init__(
        self,
        n_neighbors: int | None = None,
        *,
        scale: str | None = None,
        learn: str | None = None,
        metric: str | None = None,
        weights: str | None = None,
        scoring: Any = None,
        class_weight: Any = None,
        condense: bool = False,
        categorical: Any = None,
        text: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            n_neighbors, scale=scale, learn=learn, metric=metric, weights=weights, scoring=scoring,
            categorical=categorical, text=text, random_state=random_state, n_jobs=n_jobs,
        )  # fmt: skip
        self.class_weight, self.condense = class_weight, condense

    _own_scorings = _CLASS_SCORINGS

    @property
    def classes_(self) -> Array:
        return self.knn_.classes_

    def _check_target(self, y: Array) -> Array:
        return label_columns(check_array(y, dtype=None, ensure_2d=False, input_name="y"))[0][:, 0]

    def _tuners(self, y: Array, base: Tuner) -> list[tuple[Any, Tuner]]:
        labels, options = Labels(y), [None, "balanced"]
        if self.class_weight is not None:
            options = [None if self.class_weight == "none" else self.class_weight]
        elif self.scoring in self._own_scorings:
            options = ["balanced" if self.scoring == "balanced_accuracy" else None]
        tuners = []
        for option in options:
            weights = labels.weights(option)
            tuner = replace(
                base, targets=labels.codes, class_weights=np.maximum(weights, weights.max() * 1e-9)
            )
            tuners.append(({"class_weight": option}, tuner))
        return tuners

    def _new_knn(self, **settings: Any) -> KNeighborsClassifier:
        return KNeighborsClassifier(ties="nearest", n_jobs=self.n_jobs, **settings)

    def _thinned(
        self, points: Matrix, y: Array, metric: str, settings: dict[str, Any]
    ) -> Array | None:
        if not self.condense or len(y) < 5:
            return None
        options: dict[str, Any] = {"metric": metric, "n_jobs": self.n_jobs}
        labels, class_weight = Labels(y), settings["class_weight"]
        # Weighted votes need the tuned k to reach the rare rows.
        k = 3 if class_weight is None else min(max(settings["n_neighbors"], 3), len(y) - 1)
        edited = np.flatnonzero(
            unopposed(Index(points, **options), labels, labels.weights(class_weight), k)
        )
        # A class that editing would wipe out stays, so that it can still be predicted.
        edited = np.union1d(edited, np.flatnonzero(~np.isin(y, y[edited])))
        return edited[Condenser(**options).fit(points[edited], y[edited]).sample_indices_]

    def _row_weights(self, rows: Array) -> Array:
        return self.knn_._class_weights[0][self.knn_._labels[0].codes[rows]]

    def predict_proba(self, X: Any) -> Array:
        """Each class's share of the vote, in the order of ``classes_``."""
        points = self.points(X)
        return self.knn_.predict_proba(points)


class AutoKNNRegressor(RegressorMixin, AutoKNN):
    """A kNN regressor that tunes itself, for squared error unless ``scoring`` says otherwise.

    The parameters and attributes are those of ``AutoKNNClassifier``, less ``class_weight`` and
    ``condense``.

    Examples
    --------
    >>> from nearkin import AutoKNNRegressor
    >>> X = [[x, x % 2] for x in range(40)]
    >>> AutoKNNRegressor().fit(X, range(40)).predict([[20, 0]]).round()
    array([20.])
    """

    def _check_target(self, y: Array) -> Array:
        return Values(check_array(y, ensure_2d=False, input_name="y")).values[:, 0]

    def _tuners(self, y: Array, base: Tuner) -> list[tuple[Any, Tuner]]:
        size = np.abs(y).max() or 1  # keeps squared errors in range
        return [
            (
                {},
                replace(
                    base, targets=y / size, is_absolute=self.scoring == "neg_mean_absolute_error"
                ),
            )
        ]

    def _new_knn(self, **settings: Any) -> KNeighborsRegressor:
        return KNeighborsRegressor(n_jobs=self.n_jobs, **settings)
