"""Fitting a model to a dataset, and testing one on rows that it has not seen."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.meanings import CATEGORY, TEXT
from nearkin.columns.notes import counted
from nearkin.learn.auto.base import Answers, AutoKNN
from nearkin.learn.auto.estimators import AutoKNNClassifier, AutoKNNRegressor
from nearkin.workflows.datasets import Dataset
from nearkin.workflows.splits import Split, SplitOptions, rounds_of

MAX_LISTED_CLASSES = 100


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
    adjust: bool = True

    def settled(self) -> ModelOptions:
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


def fit(dataset: Dataset, options: ModelOptions, split: Split, rows: Any = slice(None)) -> AutoKNN:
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
        "adjust": options.adjust,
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
    return model.fit(features.columns.take(rows), y, split.units(rows))


def choices_of(model: AutoKNN) -> dict[str, Any]:
    choices = {
        "k" if name == "n_neighbors" else name: value for name, value in model.choices_.items()
    }
    return {**choices, "rows_kept": len(model.sample_indices_)}


@dataclass(frozen=True)
class Evaluation:
    dataset: Dataset  # that was learned from
    asked: Dataset  # that was tested: the same one, or another table
    split: Split
    model: AutoKNN  # of the first round, like the next two
    first_trained: Array
    first_tested: Array
    choices: list[dict[str, Any]]  # of each round
    tested: Array  # in order, like the rest
    predicted: Array
    baseline: Array  # the training rows' commonest class, or their mean
    # For classes, a column for each of ``classes``, or with very many the prediction's alone.
    probabilities: Array | None
    spreads: Array | None  # for amounts

    @property
    def actual(self) -> Array:
        return self.asked.y[self.tested]

    @cached_property
    def classes(self) -> Array:
        return np.unique(self.dataset.y)

    def units(self) -> Array:
        """For each tested row, a number that it shares with the rows that it depends on."""
        units = self.split.units(self.tested) if self.asked is self.dataset else None
        return np.unique(self.tested if units is None else units, return_inverse=True)[1]


def _baseline(y: Array, has_classes: bool) -> Any:
    if not has_classes:
        return (y / len(y)).sum()
    classes, counts = np.unique(y, return_counts=True)
    return classes[counts.argmax()]


def _probabilities(model: Any, answers: Answers, classes: Array) -> Array | None:
    if answers.probabilities is None:
        return None
    if len(classes) > MAX_LISTED_CLASSES:
        chosen = np.searchsorted(model.classes_, answers.predictions)[:, None]
        return np.take_along_axis(answers.probabilities, chosen, axis=1)
    aligned = np.zeros((len(answers.predictions), len(classes)))  # a round may lack a rare class
    aligned[:, np.searchsorted(classes, model.classes_)] = answers.probabilities
    return aligned


def tested_on(
    dataset: Dataset, asked: Dataset, split: Split, rounds: Iterable[tuple[AutoKNN, Array, Array]]
) -> Evaluation:
    """``rounds`` has each model, with the rows that it learned from and those that it answers."""
    classes, first, choices, pieces = np.unique(dataset.y), None, [], []
    for model, trained, tested in rounds:
        answers = model.answer(asked.features.columns.take(tested))
        baseline = np.repeat(_baseline(dataset.y[trained], dataset.has_classes), len(tested))
        pieces.append(
            (
                tested,
                answers.predictions,
                baseline,
                _probabilities(model, answers, classes),
                answers.spreads,
            )
        )
        first = first or (model, trained, tested)
        choices.append(choices_of(model))
    assert first is not None
    order = np.argsort(np.concatenate([piece[0] for piece in pieces]))
    joined: Any = [
        None if part[0] is None else np.concatenate(part)[order]
        for part in zip(*pieces, strict=True)
    ]
    return Evaluation(dataset, asked, split, *first, choices, *joined)


def evaluate(
    dataset: Dataset,
    options: ModelOptions,
    split: Split,
    sizes: SplitOptions,
    show: Callable[[str], None],
) -> Evaluation:
    """Everything, the scaling included, is learned from each round's training rows."""
    rounds = rounds_of(dataset, split, sizes)

    def fitted() -> Iterator[tuple[AutoKNN, Array, Array]]:
        for number, (trained, tested) in enumerate(rounds, 1):
            show(f"Testing ({split.kind}), round {number} of {len(rounds)}")
            yield fit(dataset, options, split, trained), trained, tested

    return tested_on(dataset, dataset, split, fitted())
