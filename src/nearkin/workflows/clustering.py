"""Grouping a table's rows by k-means."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.arrays import Array
from nearkin.cluster.choosing import ClusterChoice, choose_clusters
from nearkin.cluster.kmeans import KMeans
from nearkin.columns.meanings import BOOLEAN, CATEGORY, DATE, DURATION, NUMBER, TEXT
from nearkin.columns.notes import counted
from nearkin.columns.numbers import NumberReader
from nearkin.columns.showing import shown
from nearkin.columns.table import Table
from nearkin.files.options import ReadOptions
from nearkin.files.pieces import Piece, passed_columns, passed_names
from nearkin.files.reading import data_rows, read_whole
from nearkin.learn.auto.features import Feature, encode
from nearkin.learn.auto.geometry import Geometry
from nearkin.workflows.blanks import training_blank_notices
from nearkin.workflows.datasets import describe_columns
from nearkin.workflows.roles import Features, RoleOptions, read_features
from nearkin.workflows.wording import advised

_MAX_CHOOSING_ROWS = 50_000
_RUNS = 5


@dataclass(frozen=True)
class Clusters:
    whole: Table  # with the empty rows and totals, which get no cluster
    row_numbers: Array
    table: Table
    features: Features
    scale: str
    points: Array
    labels: Array  # the largest cluster is 0
    centres: Array
    choice: ClusterChoice | None
    notices: list[str]

    def rows(self) -> tuple[list[Any], list[Piece]]:
        labels = np.full(len(self.whole), -1)
        labels[self.row_numbers] = self.labels
        piece = [*passed_columns(self.whole), pa.array(labels, mask=labels < 0)]
        return passed_names(self.whole, ["cluster"]), [piece]

    def _centre(self, members: Array) -> dict[str, Any]:
        centre: dict[str, Any] = {}
        for position, column in zip(self.features.positions, self.features.columns, strict=True):
            role = self.features.roles[position]
            name = self.table.name(position)
            values = column[members]
            if role in (NUMBER, BOOLEAN, DATE, DURATION):
                mean = None if np.isnan(values).all() else float(np.nanmean(values))
                centre[name] = shown(mean, role) if role in (DATE, DURATION) else mean
            elif role == CATEGORY:
                commonest = Counter(filter(None, values)).most_common(1)
                centre[name] = (
                    f"{commonest[0][0]} ({commonest[0][1] / len(values):.0%})"
                    if commonest
                    else None
                )
        return centre

    def summary(self) -> dict[str, Any]:
        groups = np.split(
            np.argsort(self.labels, kind="stable"), np.cumsum(np.bincount(self.labels))[:-1]
        )
        summary = {
            "rows": len(self.table),
            "header": self.table.has_names,
            "columns": describe_columns(self.table, self.features),
            "scale": self.scale,
            "k": len(groups),
            "clusters": [
                {"cluster": i, "rows": len(rows), "center": self._centre(rows)}
                for i, rows in enumerate(groups)
            ],
        }
        if self.choice is None:
            return summary
        scores = {
            name: [v if np.isfinite(v) else None for v in values.tolist()]
            for name, values in self.choice.scores.items()
        }
        return {**summary, "picks": self.choice.picks, "scores": scores}


def _points(table: Table, features: Features, scale: str) -> tuple[Array, list[str]]:
    used = [
        (Feature.fit(table.name(position), meaning, column), column)
        for position, meaning, column in zip(
            features.positions, features.columns.meanings, features.columns, strict=True
        )
        if meaning.role != TEXT
    ]
    if not used:
        raise ValueError(f"{table.source} has only free text; clusters need numbers or categories")
    encoded = encode([feature for feature, _ in used], [column for _, column in used])
    notices = [
        f"left out {table.name(p)!r}: it is free text"
        for p, role in enumerate(features.roles)
        if role == TEXT
    ]
    notices += training_blank_notices(features.columns)
    return Geometry.fit(scale, "euclidean", encoded).dense(encoded), notices


def cluster(
    path: Path,
    reading: ReadOptions,
    roles: RoleOptions,
    k: int | None,
    scale: str,
    seed: int,
    show: Callable[[str], None],
) -> Clusters:
    table, numbers = data_rows(whole := read_whole(path, reading))
    features = read_features(NumberReader(table, reading.decimal), roles, reading.day_first)
    (points, notices), choice = _points(table, features, scale), None
    if (k or 1) > len(table):
        raise ValueError(f"--k is {k}, but {table.source} has only {counted(len(table), 'row')}")
    if k is None:
        show("Choosing the number of clusters")
        order = np.random.default_rng(seed).permutation(len(points))
        sample = points[np.sort(order[:_MAX_CHOOSING_ROWS])]
        choice = choose_clusters(
            sample, range(1, min(10, max(len(points) // 2, 1)) + 1), random_state=seed
        )
        model = KMeans(choice.best, init=choice.centers[choice.best])
    else:
        model = KMeans(
            k, n_init=_RUNS if len(points) <= _MAX_CHOOSING_ROWS else 1, random_state=seed
        )
    show("Clustering")
    model.fit(points)
    by_size = np.argsort(-np.bincount(model.labels_, minlength=model.n_clusters), kind="stable")
    labels, centres = np.argsort(by_size)[model.labels_], model.cluster_centers_[by_size]
    return Clusters(
        whole,
        numbers,
        table,
        features,
        scale,
        points,
        labels,
        centres,
        choice,
        [*map(advised, table.notices), *features.notices, *notices],
    )
