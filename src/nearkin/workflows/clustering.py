"""Grouping a table's rows by k-means."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.arrays import Array
from nearkin.cluster.choosing import ClusterChoice, choose_clusters
from nearkin.cluster.kmeans import KMeans
from nearkin.cluster.scores import silhouettes
from nearkin.columns.meanings import TEXT, Columns, decide
from nearkin.columns.notes import counted
from nearkin.columns.numbers import NumberReader
from nearkin.files.options import ReadOptions
from nearkin.files.pieces import Piece, passed_columns, passed_names
from nearkin.files.reading import read_pieces
from nearkin.learn.auto.clusters import ClusterModel
from nearkin.learn.auto.features import encode, usual_decimal
from nearkin.learn.auto.geometry import Geometry
from nearkin.learn.auto.records import fit_features
from nearkin.workflows.blanks import training_blank_notices
from nearkin.workflows.new_rows import NewRows
from nearkin.workflows.profiles import profiles
from nearkin.workflows.records import Records, Result
from nearkin.workflows.roles import Features, RoleOptions
from nearkin.workflows.wording import Show, advised

_MAX_CHOOSING_ROWS = 50_000
_RUNS = 5
_MAX_JUDGED_ROWS = 3000
_MIN_SILHOUETTE = 0.25  # up to which Kaufman and Rousseeuw see no substantial structure
_MIN_LEAD = 0.05  # over the silhouette of rows that have no clusters


@dataclass(frozen=True)
class ClusterOptions:
    k: int | None
    scale: str
    describe: list[str]
    seed: int


@dataclass(frozen=True)
class Clusters:
    result: Result
    source: str
    model: ClusterModel
    points: Array
    labels: Array  # the largest cluster is 0
    choice: ClusterChoice | None


def _without_text(records: Records) -> tuple[Features, list[str]]:
    features = records.features
    texts = features.with_role(TEXT)
    if len(texts) == len(features.positions):
        raise ValueError(
            f"{records.table.source} has only free text; clusters need numbers or categories"
        )
    names = [records.table.name(features.positions[place]) for place in texts]
    kept = features.take([place for place in range(len(features.positions)) if place not in texts])
    notices = [f"left out {name!r}: it is free text" for name in names]
    return kept, notices + training_blank_notices(kept.columns)


def _fit(points: Array, options: ClusterOptions, show: Show) -> tuple[KMeans, ClusterChoice | None]:
    if options.k is not None:
        runs = _RUNS if len(points) <= _MAX_CHOOSING_ROWS else 1
        show("Clustering")
        return KMeans(options.k, n_init=runs, random_state=options.seed).fit(points), None
    show("Choosing the number of clusters")
    order = np.random.default_rng(options.seed).permutation(len(points))
    sample = points[np.sort(order[:_MAX_CHOOSING_ROWS])]
    ks = range(1, min(10, max(len(points) // 2, 1)) + 1)
    choice = choose_clusters(sample, ks, random_state=options.seed)
    show("Clustering")
    return KMeans(choice.best, init=choice.centers[choice.best]).fit(points), choice


def _structure(points: Array, labels: Array, seed: int) -> dict[str, Any]:
    """The silhouette, beside that of one even cloud with the rows' spread along each axis."""
    random, k = np.random.default_rng(seed), int(labels.max()) + 1
    rows = np.sort(random.permutation(len(points))[:_MAX_JUDGED_ROWS])
    if np.isnan(found := silhouettes(points[rows], [labels[rows]], None)[0]):
        return {"silhouette": None, "chance_silhouette": None, "is_weak": k > 1}
    spreads = np.linalg.svd(points[rows] - points[rows].mean(axis=0), compute_uv=False)
    cloud = random.uniform(size=(max(len(rows), 300), len(spreads))) * spreads
    cut = KMeans(k, n_init=1, random_state=seed).fit_predict(cloud)
    chance = np.nan_to_num(silhouettes(cloud, [cut], None)[0])
    is_weak = bool(found <= max(_MIN_SILHOUETTE, chance + _MIN_LEAD))
    return {"silhouette": float(found), "chance_silhouette": float(chance), "is_weak": is_weak}


def _described(records: Records, names: list[str], day_first: bool | None) -> Columns:
    positions = list(dict.fromkeys(records.table.find_all(names)))
    columns = [decide(records.reader, position, day_first=day_first) for position in positions]
    meanings = [column.meaning for column in columns]
    return Columns(
        (one.values for one in columns), meanings, list(map(records.table.name, positions))
    )


def cluster(
    path: Path, reading: ReadOptions, roles: RoleOptions, options: ClusterOptions, show: Show
) -> Clusters:
    records = Records.read(path, reading, replace(roles, ignore=roles.ignore + options.describe))
    table, (features, notices) = records.table, _without_text(records)
    if (options.k or 1) > len(table):
        raise ValueError(
            f"--k is {options.k}, but {table.source} has only {counted(len(table), 'row')}"
        )
    fitted = fit_features(features.columns)
    geometry = Geometry.fit(options.scale, "euclidean", encoded := encode(fitted, features.columns))
    means, choice = _fit(points := geometry.dense(encoded), options, show)
    sizes = np.bincount(means.labels_, minlength=means.n_clusters)
    by_size = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    model = ClusterModel(fitted, geometry, features.layout(table), means.cluster_centers_[by_size])
    # As predict will, also for a row that is as near to two centres.
    labels = model.nearest(points)
    sizes, k = np.bincount(labels, minlength=len(by_size)), len(by_size)
    show("Describing")
    others = profiles(_described(records, options.describe, reading.day_first), labels, k)
    clusters = [
        {
            "cluster": number,
            "rows": int(sizes[number]),
            **own,
            "described": others[number]["center"],
        }
        for number, own in enumerate(profiles(features.columns, labels, k))
    ]
    summary = records.summary() | {"scale": options.scale, "k": k, "clusters": clusters}
    summary |= _structure(points, labels, options.seed)
    if choice is not None:
        scores = {
            name: [value if np.isfinite(value) else None for value in values.tolist()]
            for name, values in choice.scores.items()
        }
        summary |= {"picks": choice.picks, "scores": scores}
    result = Result(
        records.with_added({"cluster": pa.array(labels)}), summary, records.notices + notices
    )
    return Clusters(result, table.source, model, points, labels, choice)


class Assignments:
    """Iterates over a new table's rows, each with its cluster."""

    def __init__(self, model: ClusterModel, path: Path, reading: ReadOptions) -> None:
        pieces = read_pieces(path, reading.expecting(model.table_))
        first = next(pieces)
        self._new = NewRows(model.features_, model.table_.match(first), reading.day_first)
        self._reader = NumberReader(first, reading.decimal, usual_decimal(model.features_))
        self._model, self._notices, self.rows = model, list(map(advised, first.notices)), 0
        self.names = passed_names(first, ["cluster"])
        self._pieces = chain([self._assigned(first)], map(self._assigned, pieces))

    def __iter__(self) -> Iterator[Piece]:
        return self._pieces

    @property
    def notices(self) -> list[str]:
        return [*self._notices, *self._new.notices()]

    def _assigned(self, table: Any) -> Piece:
        if table is not self._reader.table:
            self._reader = self._reader.moved_to(table)
        self.rows += len(table)
        return [*passed_columns(table), self._model.predict(self._new.read(self._reader))]
