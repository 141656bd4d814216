"""One prediction from values typed one at a time."""

from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.arrays import Array
from nearkin.files.cells import NumberReader
from nearkin.files.table import Table
from nearkin.learn.auto.base import AutoKNN
from nearkin.learn.auto.columns import Columns
from nearkin.learn.auto.estimators import AutoKNNClassifier
from nearkin.learn.auto.features import CATEGORY, NUMBER
from nearkin.workflows.prediction import FeatureReader, layout_of

_MAX_LISTED = 12


def shown(value: Any, is_date: bool = False) -> str:
    if value is None or value != value:
        return ""
    if is_date:
        return str(np.datetime64(int(value), "D"))
    return f"{value:.10g}" if isinstance(value, float) else str(value)


class Question(FeatureReader):
    def __init__(self, model: AutoKNN, index: int) -> None:
        super().__init__(model, index)
        self._usual = layout_of(model)["decimal"]

    @property
    def hint(self) -> str:
        feature = self.feature
        if feature.role == NUMBER:
            return " to ".join(shown(feature.statistics[end], self.is_date) for end in (0, 2))
        if feature.role == CATEGORY:
            return ", ".join(feature.levels[:_MAX_LISTED]) + (
                ", ..." if len(feature.levels) > _MAX_LISTED else ""
            )
        return "any text"

    def parse(self, typed: str, decimal: str | None) -> Array:
        """The value as a column of one row. An empty answer is a missing value."""
        table = Table("", [""], False, [pa.array([typed], pa.large_string())], [1])
        try:
            column = self.read(NumberReader(table, decimal, self._usual), 0)
        except ValueError as error:
            raise ValueError(str(error).removeprefix(f"{table.where(0, 0)}: ")) from None
        if (
            self.feature.role == CATEGORY
            and column[0] is not None
            and column[0] not in self.feature.levels
        ):
            raise ValueError(f"{typed!r} is not one of {self.hint}; leave it empty if none fits")
        return column


def answer(model: AutoKNN, values: list[Array]) -> dict[str, Any]:
    why = model.explain(Columns(values))
    questions = [Question(model, i) for i in range(len(values))]
    rows, targets = model.training_rows(why.indices[0]), why.targets[0].tolist()
    neighbors = [
        {
            "row": int(why.indices[0, rank]),
            "target": targets[rank],
            "distance": float(why.distances[0, rank]),
            "share": float(why.shares[0, rank]),
            "values": {
                q.feature.name: shown(column[rank], q.is_date)
                for q, column in zip(questions, rows, strict=True)
            },
        }
        for rank in range(len(targets))
    ]
    layout = layout_of(model)
    result = {
        "target": layout["columns"][layout["target"]],
        "prediction": why.predictions.tolist()[0],
    }
    if isinstance(model, AutoKNNClassifier):
        result["share"] = float(model.predict_proba(Columns(values)).max())
    return {**result, "neighbors": neighbors, "tied": int(why.tied[0])}
