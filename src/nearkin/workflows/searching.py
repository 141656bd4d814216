"""Pairs of near rows, within one table or between two."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from nearkin.arrays import Array, Matrix
from nearkin.columns.numbers import NumberReader
from nearkin.columns.table import name_key
from nearkin.files import table_indexes
from nearkin.files.archives import kind_of
from nearkin.files.options import ReadOptions
from nearkin.files.pieces import Passed, Piece
from nearkin.files.reading import read_table
from nearkin.files.table_indexes import Labels, Origin
from nearkin.learn.auto.records import RecordEncoder
from nearkin.search.collectors import Neighborhoods
from nearkin.search.index import Index
from nearkin.search.threads import blocks
from nearkin.workflows.measures import Measure
from nearkin.workflows.roles import RoleOptions
from nearkin.workflows.search_tables import (
    Side,
    SideOptions,
    Source,
    first_side,
    later_side,
    read_later,
    shared,
)

NAMES = ["query", "rank", "neighbor", "distance"]
_PAIRS_PER_PIECE = 1 << 20
_MAX_QUERIES_PER_PIECE = 50_000  # so that progress shows


@dataclass(frozen=True)
class SearchOptions:
    k: int | None = None
    radius: float | None = None
    metric: str | None = None
    scale: str | None = None
    roles: RoleOptions = field(default_factory=RoleOptions)
    ids: list[str] = field(default_factory=list)  # the base's and, if it differs, the queries'
    latlon: list[str] = field(default_factory=list)  # likewise
    show: list[str] = field(default_factory=list)
    model: Path | None = None

    def __post_init__(self) -> None:
        least = -np.inf if self.metric == "inner_product" else 0
        if self.radius is not None and not self.radius >= least:
            raise ValueError(f"--radius must not be negative, got {self.radius:g}")
        if self.metric == "haversine" and not self.latlon:
            raise ValueError("for distances on the globe, use --latlon LAT,LON")
        if max(len(self.ids), len(self.latlon)) > 2:
            raise ValueError("give --id or --latlon once, or twice: for BASE, then for QUERIES")
        has_metric = self.metric not in (None, "haversine")
        if self.latlon and (self.roles.columns or self.scale not in (None, "none") or has_metric):
            raise ValueError(
                "--latlon sets the columns and the metric, so it takes no --columns, "
                "--metric or --scale"
            )
        if self.model and (self.latlon or self.says_how):
            raise ValueError("--model sets the columns, the scale and the metric; leave those out")

    @property
    def says_how(self) -> bool:
        return bool(self.metric or self.scale or self.roles != RoleOptions())

    def for_base(self) -> SideOptions:
        latlon, id_name = next(iter(self.latlon), None), next(iter(self.ids), None)
        return SideOptions(self.roles, self.metric, self.scale, latlon, id_name, False, self.show)

    def for_queries(self, base_id: str | None) -> SideOptions:
        """What is not given again is as in the base."""
        return replace(
            self.for_base(),
            latlon=next(iter(self.latlon[1:]), None),
            id=next(iter(self.ids[1:]), base_id),
            is_id_optional=len(self.ids) < 2,
        )


def as_pairs(found: Neighborhoods, unit: float) -> tuple[Array, Array, Array, Array]:
    """Queries (from 0), ranks (from 1), neighbours and distances."""
    owners = np.repeat(np.arange(len(found.offsets) - 1), np.diff(found.offsets))
    ranks = np.arange(len(owners)) - found.offsets[owners] + 1
    return owners, ranks, found.rows, found.distances * unit


def _model_measure(path: Path) -> Measure:
    from nearkin.files.models import load

    model = load(path)
    encoder = RecordEncoder(model.features_, model.geometry_, model.geometry_.metric)
    return Measure(encoder, model.table_)


class Search:
    """Iterates over the pairs, a piece at a time. Without queries, no row is its own neighbour."""

    def __init__(
        self, base: Path, queries: Path | None, reading: ReadOptions, options: SearchOptions
    ) -> None:
        self._options, self.notices, self._found = options, list[str](), set[str]()
        self._measure: Measure | None = None
        self._own: Array | None = None
        if base.is_file() and kind_of(base) == "index":
            self._open(base, queries, reading)
        else:
            self._read(base, queries, reading)
        if self._measure is not None:
            self.notices.append(self._measure.words())
        self._check(base)
        self.count, self.done = self._queries.shape[0], 0
        sides = {"query": self._query_labels, "neighbor": self._labels}
        self.names = NAMES + [f"{side}_{name}" for side in sides for name in sides[side].shown]

    def _ask(self, side: Side) -> None:
        self._queries, self._query_labels, self._measure = side.points, side.labels, side.measure
        self.notices += side.notices
        self._found |= side.found

    def _read(self, path: Path, queries: Path | None, reading: ReadOptions) -> None:
        options, own, asked = self._options, self._options.for_base(), None
        later = replace(reading, sheet=None, names=None)
        if options.model:
            measure = _model_measure(options.model)
            side = later_side(read_later(path, reading, own, measure.layout), reading, own, measure)
        else:
            source = Source(*read_table(path, reading))
            features = own.features(NumberReader(source.table, reading.decimal), reading.day_first)
            if queries and not (own.roles.columns or own.latlon):
                asked = read_later(queries, later, own, features.layout(source.table))
                features = shared(features, source.table, asked.table)
            side = first_side(source, features, own)
        self._index, self._labels = Index(side.points, side.measure.encoder.metric), side.labels
        self._ask(side)
        if queries:
            theirs = options.for_queries(side.labels.id_name)
            asked = asked or read_later(queries, later, theirs, side.measure.layout)
            self._ask(later_side(asked, later, theirs, side.measure))
        else:
            self._own = np.arange(len(self._index))

    def _open(self, path: Path, queries: Path | None, reading: ReadOptions) -> None:
        """With a saved index, --id and --latlon are about the queries."""
        options, (self._index, origin) = self._options, table_indexes.load(path)
        is_set = options.model or options.metric or options.scale
        metric = self._index.snapshot().recipe.name
        if is_set or (origin and options.says_how) or (options.latlon and metric != "haversine"):
            raise ValueError(f"{path} is an index, which already says how rows are compared")
        self._options = replace(options, ids=options.ids[-1:] * 2, latlon=options.latlon[-1:] * 2)
        if origin:
            self._measure, self._labels = Measure(origin.encoder, origin.layout), origin.labels
            keys = set(map(name_key, origin.labels.shown))
            named = (name for entry in options.show for name in [entry, *entry.split(",")])
            self._found = {name for name in named if name_key(name) in keys}
        else:
            self._labels = Labels(
                Passed(pa.array(np.arange(self._index.next_number)), True), None, {}
            )
        if queries is None:
            (self._queries, self._own), self._query_labels = self._index.rows(), self._labels
            return
        own = self._options.for_queries(self._labels.id_name)
        if self._measure is None:
            self._ask_plain_index(queries, reading, own)
        else:
            asked = read_later(queries, reading, own, self._measure.layout)
            self._ask(later_side(asked, reading, own, self._measure))

    def _ask_plain_index(self, path: Path, reading: ReadOptions, own: SideOptions) -> None:
        """An index from Python takes a table's numbers as they are."""
        source = Source(*read_table(path, reading))
        features = own.features(NumberReader(source.table, reading.decimal), reading.day_first)
        self._ask(side := first_side(source, features, replace(own, scale="none")))
        if side.measure.encoder.geometry or side.points.shape[1] != self._index.n_features:
            raise ValueError(
                f"the index has {self._index.n_features} numbers in a row; name as many columns "
                f"of {path} with --columns"
            )
        if not own.latlon:
            self._measure = None  # the index has a metric of its own

    def _check(self, base: Path) -> None:
        options, available = self._options, len(self._index) - (self._own is not None)
        for entry in options.show:
            absent = [name for name in entry.split(",") if name not in self._found]
            if entry not in self._found and absent:
                raise ValueError(f"--show names {absent[0]!r}, which is not a column here")
        if options.radius is None and (options.k or 0) > available:
            raise ValueError(f"--k is {options.k}, but {base} has only {available} rows to offer")

    def save(self, path: Path) -> None:
        assert self._measure is not None
        origin = Origin(self._measure.encoder, self._measure.layout, self._labels)
        table_indexes.save(self._index, path, origin)

    def _find(self, queries: Matrix, unit: float) -> Iterator[tuple[int, Neighborhoods]]:
        """Answers for stretches of the queries, each with its start."""
        k, reach = self._options.k, self._options.radius
        if reach and unit != 1:
            # A little extra, since the distances are compared after they change their unit.
            reach = reach / unit * (1 + 1e-15)
        if k:
            k = min(k + (self._own is not None), len(self._index))
            yield 0, Neighborhoods.of_nearest(*self._index.query(queries, k, max_distance=reach))
            return
        totals = np.cumsum(self._index.query_radius(queries, reach, count_only=True))
        starts = np.unique(totals // _PAIRS_PER_PIECE, return_index=True)[1].tolist()
        for start, stop in zip(starts, [*starts[1:], queries.shape[0]], strict=True):
            yield start, self._index.neighborhoods(queries[start:stop], reach, sort_results=True)

    def __iter__(self) -> Iterator[Piece]:
        k, radius, own = self._options.k, self._options.radius, self._own
        unit = self._measure.unit if self._measure else 1.0
        for block in blocks(self.count, min(_PAIRS_PER_PIECE // (k or 1), _MAX_QUERIES_PER_PIECE)):
            for start, found in self._find(self._queries[block], unit):
                owners, _, rows, distances = as_pairs(found, unit)
                owners += block.start + start
                owners = owners if own is None else own[owners]
                is_kept = (rows >= 0) & ((rows != owners) | (own is None))
                is_kept &= True if radius is None else distances <= radius
                owners, rows, distances = owners[is_kept], rows[is_kept], distances[is_kept]
                ranks = np.arange(len(owners)) - np.searchsorted(owners, owners) + 1
                if k and own is not None:
                    owners, ranks, rows, distances = (
                        part[ranks <= k] for part in (owners, ranks, rows, distances)
                    )
                asking, near = self._query_labels, self._labels
                yield [
                    asking.ids.take(owners),
                    ranks,
                    near.ids.take(rows),
                    distances,
                    *(column.take(owners) for column in asking.shown.values()),
                    *(column.take(rows) for column in near.shown.values()),
                ]
            self.done = block.stop
