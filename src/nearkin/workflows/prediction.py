"""Answering the rows of a new table with a saved model, a piece at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.arrays import Array
from nearkin.columns.categories import read_texts
from nearkin.columns.meanings import NUMBER, TEXT, Columns
from nearkin.columns.numbers import NumberReader
from nearkin.columns.showing import shown
from nearkin.columns.table import Table
from nearkin.files.options import ReadOptions
from nearkin.files.pieces import Piece, passed_columns, passed_names
from nearkin.files.reading import read_pieces
from nearkin.learn.auto.base import Answers, AutoKNN
from nearkin.learn.auto.clusters import ClusterModel
from nearkin.learn.auto.estimators import AutoKNNClassifier
from nearkin.learn.auto.explaining import Explanation
from nearkin.learn.auto.features import usual_decimal
from nearkin.search.threads import blocks
from nearkin.workflows.clustering import Assignments
from nearkin.workflows.new_rows import NewRows
from nearkin.workflows.own_rows import OwnRows
from nearkin.workflows.wording import advised, signed

_ANSWER_CELLS = 1 << 21
_TELLING_COLUMNS = 3
_ACCOUNT = ["from_these_neighbors", "from_the_rest", "from_the_trend"]
_OWN_ROWS = (
    "this is the training table, so each row was answered without itself; --with-self includes it"
)


@dataclass(frozen=True)
class PredictOptions:
    proba: bool = False
    explain: int = 0  # how many neighbours to show
    threshold: float | None = None
    interval: float | None = None
    with_self: bool = False

    def check(self, model: AutoKNN) -> None:
        classes = len(model.classes_) if isinstance(model, AutoKNNClassifier) else 0
        if self.proba and not classes:
            raise ValueError("--proba is for classes, and this model predicts amounts")
        if self.interval is not None and classes:
            raise ValueError("--interval is for amounts, and this model predicts classes")
        if self.threshold is not None and classes != 2:
            raise ValueError("--threshold is for a model of two classes")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise ValueError(f"--threshold is a probability, such as 0.2, not {self.threshold:g}")


def neighbor_names(model: AutoKNN, indices: Array) -> Array:
    """The ids of these training rows, or their numbers if the table had no ids."""
    ids = model.parts().ids
    return indices if ids is None else ids[np.searchsorted(model.sample_indices_, indices)]


def telling_features(model: AutoKNN) -> list[int]:
    """The features, from the one that counts for most in the distance."""
    return np.argsort(-model.feature_weights_, kind="stable").tolist()


def cause_words(model: AutoKNN, causes: Array, sizes: Array) -> list[str]:
    """For each neighbour, such as "area +1200, rooms -300"."""
    names = [feature.name for feature in model.features_]
    return [
        ", ".join(
            f"{names[c]} {signed(size)}" for c, size in zip(own, parts, strict=True) if c >= 0
        )
        for own, parts in zip(causes.tolist(), sizes.tolist(), strict=True)
    ]


def part_of(why: Explanation, places: Array) -> Array:
    """What the neighbours in these places of each query give to its estimate."""
    parts = why.shares * (why.values + why.adjustments)
    return np.take_along_axis(parts, places, axis=1).sum(axis=1)


class _Explainer:
    """The columns that show the neighbours with the most say."""

    def __init__(self, model: AutoKNN, count: int) -> None:
        self._model, self._is_adjusted = model, model.choices_["adjusted"]
        self._count = min(count, model.n_neighbors_, max(len(model.sample_indices_) - 1, 1))
        self._features = telling_features(model)[:_TELLING_COLUMNS]
        parts = ["", "_target", "_distance", "_share"]
        parts += ["_adjustment", "_causes"] * self._is_adjusted
        parts += [f"_{model.features_[index].name}" for index in self._features]
        ranks = range(1, self._count + 1)
        self.names = [f"neighbor_{rank}{part}" for rank in ranks for part in parts]
        self.names += ["tied_neighbors", *_ACCOUNT * self._is_adjusted]

    def columns(self, why: Explanation) -> Iterator[Any]:
        model, queries = self._model, np.arange(len(why.shares))
        order = np.argsort(-why.shares, axis=1, kind="stable")[:, : self._count]
        for places in order.T:
            own = queries, places
            yield neighbor_names(model, indices := why.indices[own])
            yield from (part[own] for part in (why.targets, why.distances, why.shares))
            if self._is_adjusted:
                yield why.adjustments[own]
                yield cause_words(model, why.causes[own], why.cause_sizes[own])
            rows = model.training_rows(indices)
            for index in self._features:
                kind, values = model.features_[index].meaning.kind, rows[index]
                yield (
                    pa.array(values, from_pandas=True)
                    if kind == NUMBER
                    else [shown(v, kind) for v in values]
                )
        yield why.tied
        if self._is_adjusted:
            listed, trend = part_of(why, order), why.trend_share * why.trends
            yield from (listed, why.estimates - listed - trend, trend)


class Predictions:
    """Iterates over the input's rows with their answers, counting the doubtful ones as it goes."""

    def __init__(
        self, model: Any, path: Path, reading: ReadOptions, options: PredictOptions
    ) -> None:
        options.check(model)
        self._model, self._options, self._layout = model, options, model.parts().layout()
        pieces = read_pieces(path, reading.expecting(self._layout))
        first = next(pieces)
        self._new = NewRows(model.features_, self._layout.match(first), reading.day_first)
        self._reader = NumberReader(first, reading.decimal, usual_decimal(model.features_))
        self._notices, self.rows = list(map(advised, first.notices)), 0
        self._check_labels(first)
        self._own: OwnRows | None = None
        added = ["prediction"]
        if options.threshold is not None:
            self._rare = int(
                2 * (model.parts().y == model.classes_[0]).sum() >= len(model.parts().y)
            )
            rare = model.classes_.tolist()[self._rare]
            self._notices.append(
                f"predicted {rare!r} where its probability is {options.threshold:g} or more"
            )
        if options.interval is not None:
            self._calibration = model.calibration()
            added += ["prediction_low", "prediction_high"]
        if options.proba:
            added += [f"probability_{label}" for label in model.classes_]
        self._explainer = _Explainer(model, options.explain) if options.explain else None
        self.names = passed_names(first, added + (self._explainer.names if self._explainer else []))
        # The first piece is answered now, so that a mistake in it stops before any output.
        self._answers = chain(
            list(self._answer(first)), chain.from_iterable(map(self._answer, pieces))
        )

    def __iter__(self) -> Iterator[Piece]:
        return self._answers

    @property
    def notices(self) -> list[str]:
        return [*self._notices, *self._new.notices()]

    def _check_labels(self, table: Table) -> None:
        """By position, a lone text that was cut at a comma would pass for a text and its label."""
        model, layout = self._model, self._layout
        is_cut = (
            table.sep == "," and not table.has_names and len(table.names) == len(layout.columns)
        )
        if (
            is_cut
            and [feature.role for feature in model.features_] == [TEXT]
            and isinstance(model, AutoKNNClassifier)
        ):
            labels = set(read_texts(self._reader.distinct(layout.target or 0))) - {None}
            if labels and not labels & set(map(str, model.classes_)):
                raise ValueError(
                    f"{table.source} has commas, but no known label after them. If each line "
                    "is one text, add --sep tab"
                )

    def _added(self, rows: Columns, answers: Answers) -> Iterator[Any]:
        options, probabilities = self._options, answers.probabilities
        if options.threshold is not None and probabilities is not None:
            is_rare = probabilities[:, self._rare] >= options.threshold
            yield self._model.classes_[np.where(is_rare, self._rare, 1 - self._rare)]
        else:
            yield answers.predictions
        if options.interval is not None:
            yield from self._model.intervals(rows, answers, self._calibration, options.interval)
        if options.proba and probabilities is not None:
            yield from probabilities.T.copy()
        if self._explainer and answers.explanation:
            yield from self._explainer.columns(answers.explanation)

    def _answer(self, table: Table) -> Iterator[Piece]:
        if table is not self._reader.table:
            self._reader = self._reader.moved_to(table)
        model, columns = self._model, self._new.read(self._reader)
        if not self.rows and len(table) and not self._options.with_self:
            own = OwnRows(model.parts(), columns)
            self._own = own if own.is_training_table else None
            self._notices += [_OWN_ROWS] * own.is_training_table
        for block in blocks(
            len(table),
            _ANSWER_CELLS
            // (len(self.names) + model.n_neighbors_ * (1 + 8 * bool(self._explainer))),
        ):
            rows = columns.take(block)
            answers = model.answer(
                rows, self._own and self._own.find(rows, self.rows), bool(self._explainer)
            )
            self.rows += block.stop - block.start
            yield [
                *(column.take(block) for column in passed_columns(table)),
                *self._added(rows, answers),
            ]


def answers_for(
    model: AutoKNN | ClusterModel, path: Path, reading: ReadOptions, options: PredictOptions
) -> Predictions | Assignments:
    if not isinstance(model, ClusterModel):
        return Predictions(model, path, reading, options)
    if options != PredictOptions():
        raise ValueError("this model holds clusters, so predict adds only each row's cluster")
    return Assignments(model, path, reading)
