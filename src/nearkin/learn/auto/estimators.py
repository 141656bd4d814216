"""``AutoKNNClassifier`` and ``AutoKNNRegressor``."""

from dataclasses import replace
from statistics import NormalDist
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array

from nearkin import forks
from nearkin.arrays import Array, Matrix
from nearkin.columns.meanings import Columns, is_blank
from nearkin.estimating import check_fitted
from nearkin.learn.auto.base import CLASS_SCORINGS, Answers, AutoKNN
from nearkin.learn.auto.inputs import new_columns
from nearkin.learn.auto.intervals import Calibration
from nearkin.learn.auto.tuning import Tuner
from nearkin.learn.auto.voting import Voters
from nearkin.learn.targets import Labels, Values, label_columns
from nearkin.search.index import Index
from nearkin.sklearn_internals import StrOptions

_MAX_CALIBRATED = 5000
_RARELY_BLANK = 0.05
_DRAWS = 8  # values that are tried for a blank


class AutoKNNClassifier(ClassifierMixin, AutoKNN):
    """A kNN classifier that chooses its own scaling, feature weights, metric, vote and k.

    It takes arrays or data frames with numbers, categories, free text, dates, vectors and missing
    values. Each parameter left at None is chosen by leave-one-out on the training rows. All the
    rows that tie with the k-th share its place, and a tied vote goes to the nearest row.

    Parameters
    ----------
    n_neighbors : int, optional
    scale : {"none", "minmax", "zscore", "log", "arctan", "quantile"}, optional
        Fixing it also turns learned weights off, unless ``learn`` is given.
    learn : {"none", "weights", "map"}, optional
        Whether to learn a weight per feature, or a linear map, after scaling.
    metric : str, optional
    weights : {"uniform", "distance", "inverse_square", "gaussian"}, optional
    adjust : bool, default=True
        Where validation says that it helps, adjust each neighbour's target for how it differs from
        the query; and calibrate probabilities. Fixing any of the five above, or ``condense``, turns
        this off too, and leaves plain kNN.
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
    features_ : list, with each column's ``name``, ``role`` and ``meaning``
    notes_ : list of str
        What was decided about the cells, such as two spellings that were read as one.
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
        adjust: bool = True,
        scoring: Any = None,
        class_weight: Any = None,
        condense: bool = False,
        categorical: Any = None,
        text: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            n_neighbors, scale=scale, learn=learn, metric=metric, weights=weights, adjust=adjust,
            scoring=scoring, categorical=categorical, text=text, random_state=random_state,
            n_jobs=n_jobs,
        )  # fmt: skip
        self.class_weight, self.condense = class_weight, condense

    _own_scorings = CLASS_SCORINGS

    @property
    def classes_(self) -> Any:
        check_fitted(self, "_index")
        return self._targets.classes

    def _is_free(self) -> bool:
        return super()._is_free() and not self.condense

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

    def _voters(self, y: Array, class_weight: Any = None) -> Voters:
        return Voters.of_classes(y, class_weight)

    def _thinned(
        self, points: Matrix, y: Array, order: Array, metric: str, settings: dict[str, Any]
    ) -> Array | None:
        if not self.condense or len(y) < 5:
            return None
        with forks.postponed:  # it imports most of scikit-learn
            from nearkin.learn.editing import Condenser, unopposed
        options: dict[str, Any] = {"metric": metric, "n_jobs": self.n_jobs}
        points, y = points[order], y[order]
        labels, class_weight = Labels(y), settings["class_weight"]
        # Weighted votes need the tuned k to reach the rare rows.
        k = 3 if class_weight is None else min(max(settings["n_neighbors"], 3), len(y) - 1)
        edited = np.flatnonzero(
            unopposed(Index(points, **options), labels, labels.weights(class_weight), k)
        )
        # A class that editing would wipe out stays, so that it can still be predicted.
        edited = np.union1d(edited, np.flatnonzero(~np.isin(y, y[edited])))
        kept = Condenser(**options).fit(points[edited], y[edited]).sample_indices_
        return np.sort(order[edited[kept]])

    def predict_proba(self, X: Any) -> Array:
        """Each class's probability, in the order of ``classes_``. In plain kNN, its share.

        Class weights change what ``predict`` decides, and not these.
        """
        return np.concatenate([np.asarray(one.probabilities) for one in self._outcomes(X)])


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
        is_absolute = self.scoring == "neg_mean_absolute_error"
        return [({}, replace(base, targets=y / size, is_absolute=is_absolute))]

    def _voters(self, y: Array, class_weight: Any = None) -> Voters:
        return Voters(y)

    def calibration(self) -> Calibration:
        """The errors in ``nearkin train``'s test or, without those, in leave-one-out."""
        parts = self.parts()
        if parts.calibration is not None:
            return parts.calibration
        if len(parts.y) < 2:
            return Calibration(np.empty(0), np.empty(0))
        rows = np.random.default_rng(0).permutation(len(parts.y))[:_MAX_CALIBRATED]
        answers = self.answer(parts.columns.take(rows), own_rows=rows)
        return Calibration(parts.y[rows] - answers.predictions, np.asarray(answers.spreads))

    def _doubts(self, columns: Columns, predictions: Array) -> Array:
        """How far other values for a row's blanks would move it, as a root mean square.

        Only columns that are seldom blank count, since the tested errors allow for the others.
        """
        known, doubts = self.parts().columns, np.zeros(len(predictions))
        gaps = {
            index: blanks
            for index, blanks in enumerate(map(is_blank, columns))
            if blanks.any() and is_blank(known[index]).mean() < _RARELY_BLANK
        }
        if gaps:
            rows = np.flatnonzero(np.any(list(gaps.values()), axis=0))
            order = np.argsort(self.parts().y, kind="stable")
            for donor in order[(2 * np.arange(_DRAWS) + 1) * len(order) // (2 * _DRAWS)]:
                trial = columns.take(rows)
                for index, blanks in gaps.items():
                    trial[index][blanks[rows]] = known[index][donor]
                doubts[rows] = np.hypot(doubts[rows], self.predict(trial) - predictions[rows])
        return doubts / _DRAWS**0.5

    def intervals(
        self, columns: Columns, answers: Answers, calibration: Calibration, coverage: float
    ) -> tuple[Array, Array]:
        """``predict_interval`` for answers at hand. Amounts that are never negative stay so."""
        middle, floor = answers.predictions, 0 if self.parts().y.min() >= 0 else -np.inf
        below, above = calibration.bounds(np.asarray(answers.spreads), coverage)
        wider = NormalDist().inv_cdf((1 + coverage) / 2) * self._doubts(columns, middle)
        return np.maximum(middle - np.hypot(below, wider), floor), middle + np.hypot(above, wider)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """The low and high ends of intervals that hold about this share of new rows' amounts."""
        calibration, columns = self.calibration(), new_columns(X, self)
        return self.intervals(columns, self.answer(columns), calibration, coverage)
