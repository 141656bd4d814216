"""Clusters of a table's rows, kept so that new rows can be put in them."""

from dataclasses import dataclass
from typing import Any

from nearkin.arrays import Array
from nearkin.columns.matching import TableLayout
from nearkin.learn.auto.features import Feature, encode
from nearkin.learn.auto.geometry import Geometry
from nearkin.learn.auto.inputs import new_columns
from nearkin.search.index import Index


@dataclass(frozen=True)
class ClusterModel:
    """What ``nearkin cluster --save`` wrote."""

    features_: list[Feature]
    geometry_: Geometry
    table_: TableLayout
    cluster_centers_: Array  # encoded and scaled
    n_jobs: int | None = None

    def predict(self, X: Any) -> Array:
        """The cluster with the nearest centre, for each row of a table or data frame."""
        return self.nearest(self.geometry_.dense(encode(self.features_, new_columns(X, self))))

    def nearest(self, points: Array) -> Array:
        return Index(self.cluster_centers_, n_jobs=self.n_jobs).query(points)[1][:, 0]
