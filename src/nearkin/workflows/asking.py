"""One prediction from values typed one at a time."""

from typing import Any

import pyarrow as pa

from nearkin.arrays import Array
from nearkin.columns.meanings import BOOLEAN, CATEGORY, NUMBER, VECTOR, Columns
from nearkin.columns.notes import TableError
from nearkin.columns.numbers import NumberReader
from nearkin.columns.showing import shown
from nearkin.columns.table import Table
from nearkin.learn.auto.base import AutoKNN
from nearkin.learn.auto.estimators import AutoKNNClassifier
from nearkin.learn.auto.features import usual_decimal
from nearkin.workflows.new_rows import is_far_out, training_range
from nearkin.workflows.prediction import cause_words, neighbor_names, telling_features
from nearkin.workflows.wording import advised

_MAX_LISTED = 12


class Question:
    def __init__(self, model: AutoKNN, index: int) -> None:
        self.feature, self._usual = model.features_[index], usual_decimal(model.features_)

    @property
    def hint(self) -> str:
        feature = self.feature
        if feature.meaning.kind == BOOLEAN:
            return "true or false"
        if feature.role == NUMBER:
            return training_range(feature)
        if feature.role == VECTOR:
            return f"{len(feature.statistics)} numbers in [ ]"
        if feature.role == CATEGORY:
            return ", ".join(feature.levels[:_MAX_LISTED]) + (
                ", ..." if len(feature.levels) > _MAX_LISTED else ""
            )
        return "any text"

    def doubt(self, column: Array) -> str | None:
        """What a user should know about a value that was accepted."""
        if self.feature.role == NUMBER and is_far_out(self.feature, column)[0]:
            value = shown(column[0], self.feature.meaning.kind)
            return (
                f"{value} is far outside the training range of {self.feature.name!r}, {self.hint}"
            )
        return None

    def parse(self, typed: str, decimal: str | None) -> Array:
        """The value as a column of one row. An empty answer is a missing value."""
        table = Table("", [""], False, [pa.array([typed], pa.large_string())], [1])
        try:
            column = self.feature.reader().read(NumberReader(table, decimal, self._usual), 0)
        except ValueError as error:
            text = (
                advised(error.note)
                if isinstance(error, TableError) and error.note.remedy == "decimal"
                else str(error)
            )
            raise ValueError(text.removeprefix(f"{table.where(0, 0)}: ")) from None
        if (
            self.feature.role == CATEGORY
            and column[0] is not None
            and column[0] not in self.feature.levels
        ):
            raise ValueError(f"{typed!r} is not one of {self.hint}; leave it empty if none fits")
        return column


def answer(model: AutoKNN, values: list[Array]) -> dict[str, Any]:
    columns = Columns(values, [feature.meaning for feature in model.features_])
    why = model.explain(columns)
    rows, targets = model.training_rows(why.indices[0]), why.targets[0].tolist()
    ids = neighbor_names(model, why.indices[0])
    causes = cause_words(model, why.causes[0], why.cause_sizes[0])
    neighbors = [
        {
            "row": int(why.indices[0, rank]),
            **({} if model.parts().ids is None else {"id": ids[rank]}),
            "target": targets[rank],
            "distance": float(why.distances[0, rank]),
            "share": float(why.shares[0, rank]),
            "adjustment": float(why.adjustments[0, rank]),
            "causes": causes[rank],
            "values": {
                feature.name: shown(column[rank], feature.meaning.kind)
                for feature, column in zip(model.features_, rows, strict=True)
            },
        }
        for rank in range(len(targets))
    ]
    layout = model.parts().layout()
    result = {
        "target": layout.columns[layout.target or 0],
        "prediction": why.predictions.tolist()[0],
    }
    if isinstance(model, AutoKNNClassifier):
        result["share"] = float(why.estimates[0])
        result["is_balanced"] = bool(model.choices_.get("class_weight"))
        result["is_calibrated"] = model.parts().sharpening is not None
    result["columns"] = [model.features_[index].name for index in telling_features(model)]
    result |= {"adjusted": model.choices_["adjusted"], "trend": float(why.trends[0])}
    result |= {"trend_share": why.trend_share, "rest": float(why.rest[0])}
    return {**result, "neighbors": neighbors, "tied": int(why.tied[0])}
