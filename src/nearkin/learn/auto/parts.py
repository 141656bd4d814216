"""A fitted Auto estimator as plain data."""

from dataclasses import dataclass
from typing import Any

from nearkin.arrays import Array
from nearkin.columns.matching import TableLayout
from nearkin.columns.meanings import Columns
from nearkin.learn.auto.adjusting import Adjustment, Sharpening
from nearkin.learn.auto.features import Feature
from nearkin.learn.auto.geometry import Geometry
from nearkin.learn.auto.intervals import Calibration


@dataclass(frozen=True)
class Parts:
    features: list[Feature]
    geometry: Geometry
    vote: dict[str, Any]  # n_neighbors, weights and, for classes, class_weight
    columns: Columns  # of the training rows that were kept
    y: Array
    rows: Array  # their numbers, ascending
    table: TableLayout | None = None
    ids: Array | None = None  # what the training table calls those rows, as text
    calibration: Calibration | None = None  # for amounts, from a test of the model
    adjustment: Adjustment | None = None
    sharpening: Sharpening | None = None  # for classes

    def layout(self) -> TableLayout:
        """The training table's; for a model fitted in Python, its columns and then a target."""
        names, has_names = (
            [feature.name for feature in self.features],
            self.columns.names is not None,
        )
        return self.table or TableLayout(
            [*names, "target"], has_names, len(names), list(range(len(names)))
        )
