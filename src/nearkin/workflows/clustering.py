"""Grouping a table's rows by k-means."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.cluster.choosing import ClusterChoice, choose_clusters
from nearkin.cluster.kmeans import KMeans
from nearkin.files.cells import NumberReader
from nearkin.files.reading import read_table
from nearkin.files.table import ReadOptions, Table, counted
from nearkin.files.writing import Piece, unused_name
from nearkin.learn.auto.features import NUMBER, TEXT, Feature, encode
from nearkin.learn.auto.geometry import Geometry
from nearkin.workflows.asking import shown
from nearkin.workflows.datasets import describe_columns
from nearkin.workflows.roles import DATE, Features, RoleOptions, read_features

_MAX_CHOOSING_ROWS = 50_000
_RUNS = 5


@dataclass(frozen=True)
class Clusters:
    table: Table
    features: Features
    scale: str
    points: Array
    labels: Array  # the largest cluster is 0
    centres: Array
    choice: ClusterChoice | None
    notices: list[str]

    def rows(self) -> tuple[list[str], list[Piece]]:
        names = [*self.table.names, unused_name("cluster", self.table.names)]
        return names, [[*(self.table.originals or self.table.columns), self.labels]]

    def _centre(self, members: Array) -> dict[str, Any]:
        centre: dict[str, Any] = {}
        for position, column in zip(self.features.positions, self.features.columns, strict=True):
            role = self.features.roles[position]
            name = self.table.name(position)
            values = column[members]
            if role in (NUMBER, DATE):
                mean = None if np.isnan(values).all() else float(np.nanmean(values))
                centre[name] = shown(mean, is_date=True) if role == DATE else mean
            elif role != TEXT:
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
        (Feature.fit(table.name(position), NUMBER if role == DATE else role, column), column)
        for position, column in zip(features.positions, features.columns, strict=True)
        if (role := features.roles[position]) != TEXT
    ]
    if not used:
        raise ValueError(f"{table.source} has only free text; clusters need numbers or categories")
    encoded = encode([feature for feature, _ in used], [column for _, column in used])
    numbers = [np.isnan(column) for feature, column in used if feature.role == NUMBER]
    notices = [
        f"left out {table.name(p)!r}: it is free text"
        for p, role in enumerate(features.roles)
        if role == TEXT
    ]
    if incomplete := int(np.any(numbers, axis=0).sum()):
        notices.append(
            f"{counted(incomplete, 'row')} had missing numbers, which count as their "
            "column's median"
        )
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
    table = read_table(path, reading)
    features = read_features(NumberReader(table, reading.decimal), roles)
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
        table,
        features,
        scale,
        points,
        labels,
        centres,
        choice,
        [*table.notices, *features.notices, *notices],
    )
