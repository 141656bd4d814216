"""Answering the rows of a new table with a saved model, a piece at a time."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.files.cells import NumberReader, as_texts
from nearkin.files.reading import read_pieces
from nearkin.files.table import ReadOptions, Table, counted
from nearkin.files.writing import Piece, unused_name
from nearkin.learn.auto.base import AutoKNN
from nearkin.learn.auto.columns import Columns
from nearkin.learn.auto.estimators import AutoKNNClassifier
from nearkin.learn.auto.features import CATEGORY, NUMBER, TEXT
from nearkin.search.threads import blocks
from nearkin.workflows.matching import expecting, match_columns
from nearkin.workflows.units import Earlier, UnitMatcher

_ANSWER_CELLS = 1 << 21


def layout_of(model: AutoKNN) -> dict[str, Any]:
    """The training file's layout; for a model fitted in Python, its columns and then a target."""
    if hasattr(model, "table_"):
        return model.table_
    names = [feature.name for feature in model.features_]
    return {
        "columns": [*names, "target"],
        "has_names": hasattr(model, "feature_names_in_"),
        "target": len(names),
        "features": list(range(len(names))),
        "dates": [],
        "units": [None] * len(names),
        "decimal": None,
    }


class FeatureReader:
    """Reads a file's column as one of the model's features."""

    def __init__(self, model: AutoKNN, index: int) -> None:
        self.feature, layout = model.features_[index], layout_of(model)
        self.is_date = layout["features"][index] in layout["dates"]
        self.units = None
        if self.feature.role == NUMBER:
            low, _, high = self.feature.statistics
            self.units = UnitMatcher(Earlier(layout["units"][index], low, high))

    def read(self, reader: NumberReader, position: int) -> Array:
        if self.is_date:
            return reader.read_dates(position)
        if self.units:
            return self.units.read(reader, position, reader.read(position))
        texts, levels = as_texts(reader.table.columns[position]), self.feature.levels
        if self.feature.role == CATEGORY and (unseen := set(texts) - {None, *levels}):
            # "male" is the "Male" that the model knows, and "2.0" its "2".
            known = {level.casefold(): level for level in levels}
            same = {text: known.get(text.casefold().removesuffix(".0"), text) for text in unseen}
            texts = np.fromiter((same.get(text, text) for text in texts), object, len(texts))
        return texts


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
        self._layout = layout_of(model)
        self._proba = proba
        self._explain = explain
        wanted = [feature.name for feature in model.features_]
        pieces = read_pieces(path, expecting(reading, self._layout, wanted))
        first = next(pieces)
        self._positions = match_columns(first, self._layout, wanted)
        self._reader = NumberReader(first, reading.decimal, self._layout["decimal"])
        self._features = [FeatureReader(model, index) for index in range(len(wanted))]
        self._first_notices = list(first.notices)
        self._check_labels(first)
        self.rows = self.incomplete = self.unseen = 0
        self.names = list(first.names)
        added = [
            "prediction",
            *(f"probability_{label}" for label in (model.classes_ if proba else ())),
        ]
        for rank in range(1, model.n_neighbors_ + 1) if explain else ():
            added += [f"neighbor_{rank}{part}" for part in ("", "_target", "_distance", "_share")]
        for name in added + ["tied_neighbors"] * explain:
            self.names.append(unused_name(name, self.names))
        # The first piece is answered now, so that a mistake in it stops before any output.
        self._answers = chain(
            list(self._answer(first)), chain.from_iterable(map(self._answer, pieces))
        )

    def __iter__(self) -> Iterator[Piece]:
        return self._answers

    @property
    def notices(self) -> list[str]:
        counts = (
            (self.incomplete, "missing values"),
            (self.unseen, "categories that the model has not seen"),
        )
        return [
            *self._first_notices,
            *(one.units.notice for one in self._features if one.units and one.units.notice),
            *(f"{counted(n, 'row')} had {what}; answered from the rest" for n, what in counts if n),
        ]

    def _check_labels(self, table: Table) -> None:
        """By position, a lone text that was cut at a comma would pass for a text and its label."""
        model, layout = self._model, self._layout
        is_cut = (
            table.sep == "," and not table.has_names and len(table.names) == len(layout["columns"])
        )
        if (
            is_cut
            and [feature.role for feature in model.features_] == [TEXT]
            and isinstance(model, AutoKNNClassifier)
        ):
            labels = set(as_texts(table.columns[layout["target"]])) - {None}
            if labels and not labels & set(map(str, model.classes_)):
                raise ValueError(
                    f"{table.source} has commas, but no known label after them. If each line "
                    "is one text, add --sep tab"
                )

    def _columns(self, table: Table) -> Columns:
        if table is not self._reader.table:
            self._reader = self._reader.moved_to(table)
        is_incomplete = np.zeros(len(table), bool)
        is_unseen = np.zeros(len(table), bool)
        columns = []
        for source, position in zip(self._features, self._positions, strict=True):
            feature, column = source.feature, source.read(self._reader, position)
            is_missing = (
                np.isnan(column) if feature.role == NUMBER else np.equal(column, np.array(None))
            )
            is_incomplete |= is_missing
            if feature.role == CATEGORY:
                is_unseen |= (feature.codes(column) < 0) & ~is_missing
            columns.append(column)
        self.incomplete = self.incomplete + is_incomplete.sum()
        self.unseen = self.unseen + is_unseen.sum()
        return Columns(columns)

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
            yield [*(column[block] for column in table.originals or table.columns), *answers]
