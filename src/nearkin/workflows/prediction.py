"""Answering the rows of a new table with a saved model, a piece at a time."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from nearkin.columns.categories import read_texts
from nearkin.columns.meanings import CATEGORY, TEXT, Columns
from nearkin.columns.notes import listed
from nearkin.columns.numbers import NumberReader
from nearkin.columns.table import Table
from nearkin.files.options import ReadOptions
from nearkin.files.pieces import Piece, passed_columns, passed_names
from nearkin.files.reading import read_pieces
from nearkin.learn.auto.base import AutoKNN
from nearkin.learn.auto.estimators import AutoKNNClassifier
from nearkin.learn.auto.features import usual_decimal
from nearkin.search.threads import blocks
from nearkin.workflows.blanks import blank_notices, count_blanks
from nearkin.workflows.wording import advised

_ANSWER_CELLS = 1 << 21


class Predictions:
    """Iterates over the input's rows with their answers, counting the doubtful ones as it goes."""

    def __init__(
        self,
        model: AutoKNN,
        path: Path,
        reading: ReadOptions,
        proba: bool = False,
        explain: bool = False,
    ) -> None:
        if proba and not isinstance(model, AutoKNNClassifier):
            raise ValueError("--proba is for classes, and this model predicts amounts")
        self._model = model
        self._layout = model.parts().layout()
        self._proba = proba
        self._explain = explain
        pieces = read_pieces(path, reading.expecting(self._layout))
        first = next(pieces)
        self._positions = self._layout.match(first)
        self._reader = NumberReader(first, reading.decimal, usual_decimal(model.features_))
        self._readers = [feature.reader(reading.day_first) for feature in model.features_]
        self._first_notices = list(map(advised, first.notices))
        self._check_labels(first)
        self.rows, self._blanks, self._unseen = 0, *np.zeros((2, len(model.features_)), int)
        added = [
            "prediction",
            *(f"probability_{label}" for label in (model.classes_ if proba else ())),
        ]
        for rank in range(1, model.n_neighbors_ + 1) if explain else ():
            added += [f"neighbor_{rank}{part}" for part in ("", "_target", "_distance", "_share")]
        self.names = passed_names(first, added + ["tied_neighbors"] * explain)
        # The first piece is answered now, so that a mistake in it stops before any output.
        self._answers = chain(
            list(self._answer(first)), chain.from_iterable(map(self._answer, pieces))
        )

    def __iter__(self) -> Iterator[Piece]:
        return self._answers

    @property
    def notices(self) -> list[str]:
        features = self._model.features_
        unseen = [
            f"{n:,} in {one.name!r}" for one, n in zip(features, self._unseen, strict=True) if n
        ]
        return [
            *self._first_notices,
            *filter(None, (one.units.notice for one in self._readers)),
            *blank_notices(features, self._blanks),
            *(
                [f"categories that the model has not seen match none: {listed(unseen)}"]
                if unseen
                else []
            ),
        ]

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

    def _columns(self, table: Table) -> Columns:
        if table is not self._reader.table:
            self._reader = self._reader.moved_to(table)
        pairs, features = zip(self._readers, self._positions, strict=True), self._model.features_
        values = [one.read(self._reader, position) for one, position in pairs]
        columns = Columns(values, [feature.meaning for feature in features])
        self._blanks += (blanks := count_blanks(columns))
        for index, feature in enumerate(features):
            if feature.role == CATEGORY:
                self._unseen[index] += (feature.codes(values[index]) < 0).sum() - blanks[index]
        return columns

    def _answer(self, table: Table) -> Iterator[Piece]:
        model, columns = self._model, self._columns(table)
        for block in blocks(len(table), _ANSWER_CELLS // (len(self.names) + model.n_neighbors_)):
            rows = columns.take(block)
            if self._proba:
                shares = model.predict_proba(rows)
                answers = [model.classes_[shares.argmax(axis=1)], *shares.T.copy()]
            if self._explain:
                why = model.explain(rows)
                answers = answers if self._proba else [why.predictions]
                parts = (why.indices, why.targets, why.distances, why.shares)
                answers += [
                    part[:, rank].copy() for rank in range(model.n_neighbors_) for part in parts
                ]
                answers.append(why.tied)
            elif not self._proba:
                answers = [model.predict(rows)]
            self.rows += block.stop - block.start
            yield [*(column.take(block) for column in passed_columns(table)), *answers]
