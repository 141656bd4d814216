"""Fitting a model to a dataset, and testing one on rows that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.meanings import CATEGORY, TEXT
from nearkin.columns.notes import counted
from nearkin.learn.auto.base import AutoKNN
from nearkin.learn.auto.estimators import AutoKNNClassifier, AutoKNNRegressor
from nearkin.workflows.datasets import Dataset
from nearkin.workflows.targets import natural_order

_DEFAULT_HOLDOUT = 0.2
_MAX_CROSS_VALIDATED, _MAX_TESTED_FOR_TRAINING = 1000, 10_000
_MAX_CONFUSED_CLASSES = 100


@dataclass(frozen=True)
class ModelOptions:
    """None leaves a choice to the model."""

    k: int | None = None
    scale: str | None = None
    metric: str | None = None
    weights: str | None = None
    plain: bool = False
    balanced: bool = False
    condense: bool = False
    seed: int = 0

    def settled(self) -> "ModelOptions":
        if not self.plain:
            return self
        k, scale = self.k or (None if self.condense else 5), self.scale or "minmax"
        return replace(
            self,
            k=k,
            scale=scale,
            metric=self.metric or "euclidean",
            weights=self.weights or "uniform",
        )


@dataclass(frozen=True)
class SplitOptions:
    holdout: float | None = None
    folds: int | None = None
    shuffle: bool = True
    seed: int = 0

    def for_training(self, rows: int) -> "SplitOptions":
        """Unless told otherwise, enough testing for a steady estimate and no more."""
        if self.holdout or self.folds:
            return self
        if rows <= _MAX_CROSS_VALIDATED:
            return replace(self, folds=min(5, rows))
        return replace(self, holdout=min(_DEFAULT_HOLDOUT, _MAX_TESTED_FOR_TRAINING / rows))


def fit(dataset: Dataset, options: ModelOptions, rows: Any = slice(None)) -> AutoKNN:
    options, features, y = options.settled(), dataset.features, dataset.y[rows]
    if (options.k or 1) > len(y):
        raise ValueError(
            f"k is {options.k}, but there {'is' if len(y) == 1 else 'are'} only "
            f"{counted(len(y), 'row')} to learn from once some are kept for testing; lower --k"
        )
    settings: dict[str, Any] = {
        "scale": options.scale,
        "metric": options.metric,
        "weights": options.weights,
        "random_state": options.seed,
        "categorical": features.with_role(CATEGORY),
        "text": features.with_role(TEXT),
    }
    model: AutoKNN
    if dataset.has_classes:
        scoring = "balanced_accuracy" if options.balanced else None
        model = AutoKNNClassifier(options.k, scoring=scoring, condense=options.condense, **settings)
    elif options.balanced or options.condense:
        raise ValueError("--balanced and --condense are for classes, and this target holds amounts")
    else:
        model = AutoKNNRegressor(options.k, **settings)
    return model.fit(features.columns.take(rows), y)


def train(dataset: Dataset, options: ModelOptions) -> AutoKNN:
    """A model of all the rows, which knows the file's layout and its row numbers."""
    model = fit(dataset, options)
    rows = dataset.row_numbers[model.sample_indices_]
    return model.restore(replace(model.parts(), rows=rows, table=dataset.layout()))


def tested_parts(dataset: Dataset, split: SplitOptions) -> list[Array]:
    """The rows to test in each round.

    Dealing from rows sorted by target keeps each class's share, and unlike scikit-learn's
    stratified splitters, it takes classes of a single row.
    """
    count = len(dataset.y)
    order = np.arange(count)
    if split.shuffle:
        order = np.random.default_rng(split.seed).permutation(count)
        order = order[np.argsort(dataset.y[order], kind="stable")] if dataset.has_classes else order
    if split.folds:
        if split.folds > count:
            raise ValueError(
                f"--cv {split.folds} needs at least as many rows, and there are {count}"
            )
        dealt = [np.sort(order[first :: split.folds]) for first in range(split.folds)]
        return dealt if split.shuffle else np.array_split(order, split.folds)
    size = min(max(round(count * (split.holdout or _DEFAULT_HOLDOUT)), 1), count - 1)
    return [
        np.sort(order[(2 * np.arange(size) + 1) * count // (2 * size)])
        if split.shuffle
        else order[:size]
    ]


@dataclass(frozen=True)
class Round:
    trained: Array
    tested: Array
    model: AutoKNN


@dataclass(frozen=True)
class Evaluation:
    dataset: Dataset
    first_round: Round
    choices: list[dict[str, Any]]  # of each round
    tested: Array  # in order
    predicted: Array
    baseline: Array  # the training rows' commonest class, or their mean

    @property
    def actual(self) -> Array:
        return self.dataset.y[self.tested]

    def scores(self) -> dict[str, Any]:
        scores = self._class_scores() if self.dataset.has_classes else self._amount_scores()
        return {"tested": len(self.tested), "folds": len(self.choices), **scores}

    def summary(self) -> dict[str, Any]:
        """The choices are the first round's, and ``choices_by_fold`` has those of all."""
        by_fold = {"choices_by_fold": self.choices} if len(self.choices) > 1 else {}
        return {**self.dataset.describe(), **self.choices[0], **self.scores(), **by_fold}

    def _class_scores(self) -> dict[str, Any]:
        classes, codes = np.unique(
            np.concatenate([self.actual, self.predicted]), return_inverse=True
        )
        actual, predicted = np.split(codes, 2)
        is_wrong, sizes = actual != predicted, np.bincount(actual)
        recalls = np.bincount(actual, ~is_wrong)[sizes > 0] / sizes[sizes > 0]
        scores = {
            "errors": int(is_wrong.sum()),
            "error_rate": float(is_wrong.mean()),
            "accuracy": float((~is_wrong).mean()),
            "balanced_accuracy": float(recalls.mean()),
            "baseline_error_rate": float((self.baseline != self.actual).mean()),
            "classes": natural_order(classes.tolist()),
        }
        if len(classes) <= _MAX_CONFUSED_CLASSES:
            confusion = np.bincount(actual * len(classes) + predicted, minlength=len(classes) ** 2)
            order = np.searchsorted(classes, natural_order(classes.tolist()))
            scores["confusion"] = confusion.reshape(len(classes), -1)[np.ix_(order, order)].tolist()
        return scores

    def _amount_scores(self) -> dict[str, Any]:
        unit, scores = np.abs(self.dataset.y).max() or 1, dict[str, Any]()  # keeps squares in range
        spread = (self.actual / unit).var()
        for prefix, predicted in (("", self.predicted), ("baseline_", self.baseline)):
            errors = predicted / unit - self.actual / unit
            scores[f"{prefix}rmse"] = float(np.sqrt(np.mean(errors**2)) * unit)
            scores[f"{prefix}mae"] = float(np.abs(errors).mean() * unit)
            scores[f"{prefix}r2"] = float(1 - np.mean(errors**2) / spread) if spread else None
        return scores


def choices_of(model: AutoKNN) -> dict[str, Any]:
    choices = {
        "k" if name == "n_neighbors" else name: value for name, value in model.choices_.items()
    }
    return {**choices, "rows_kept": len(model.sample_indices_)}


def evaluate(
    dataset: Dataset,
    options: ModelOptions,
    split: SplitOptions,
    on_round: Callable[[int, int], None] = lambda *_: None,
) -> Evaluation:
    """Everything, the scaling included, is learned from each round's training rows."""
    parts, first, choices = tested_parts(dataset, split), None, []
    predicted, baseline = np.empty_like(dataset.y), np.empty_like(dataset.y)
    for number, tested in enumerate(parts):
        on_round(number, len(parts))
        trained = np.delete(np.arange(len(dataset.y)), tested)
        model = fit(dataset, options, trained)
        predicted[tested] = model.predict(dataset.features.columns.take(tested))
        if dataset.has_classes:
            classes, counts = np.unique(dataset.y[trained], return_counts=True)
            baseline[tested] = classes[counts.argmax()]
        else:
            baseline[tested] = dataset.y[trained].mean()
        first = first or Round(trained, tested, model)
        choices.append(choices_of(model))
    assert first is not None
    tested = np.sort(np.concatenate(parts))
    return Evaluation(dataset, first, choices, tested, predicted[tested], baseline[tested])
