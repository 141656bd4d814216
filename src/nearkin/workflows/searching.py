"""Pairs of near rows, within one table or between two."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from nearkin.arrays import Array
from nearkin.columns.matching import TableLayout
from nearkin.columns.meanings import CATEGORY, NUMBER, VECTOR, decide
from nearkin.columns.numbers import NumberReader
from nearkin.columns.table import Table
from nearkin.columns.units import Earlier, UnitMatcher
from nearkin.columns.vectors import read_vectors, vector_size
from nearkin.files.options import ReadOptions
from nearkin.files.pieces import Passed, Piece, passed_columns
from nearkin.files.reading import read_table
from nearkin.learn.auto.scaling import Scaling
from nearkin.search.collectors import Neighborhoods
from nearkin.search.index import Index
from nearkin.search.threads import blocks
from nearkin.workflows.ids import header_name, is_named_id, number_id
from nearkin.workflows.wording import advised

NAMES = ["query", "rank", "neighbor", "distance"]
EARTH_RADIUS_KM = 6371.0088  # the mean radius
_PAIRS_PER_PIECE = 1 << 20


@dataclass(frozen=True)
class SearchOptions:
    k: int | None = None
    radius: float | None = None
    metric: str | None = None
    scale: str = "none"
    columns: list[str] = field(default_factory=list)
    id: str | None = None
    latlon: str | None = None

    def __post_init__(self) -> None:
        if (self.k is None) == (self.radius is None):
            raise ValueError("give either --k or --radius")
        if self.radius is not None and not self.radius >= (
            -np.inf if self.metric == "inner_product" else 0
        ):
            raise ValueError(f"--radius must not be negative, got {self.radius:g}")
        if self.metric == "haversine" and not self.latlon:
            raise ValueError("for distances on the globe, use --latlon LAT,LON")
        if self.latlon and (
            self.columns or self.scale != "none" or self.metric not in (None, "haversine")
        ):
            raise ValueError(
                "--latlon sets the columns and the metric, so it takes no --columns, "
                "--metric or --scale"
            )

    @property
    def unit(self) -> float:
        """Of the reported distances, in the metric's."""
        return EARTH_RADIUS_KM if self.latlon else 1.0

    @property
    def metric_name(self) -> str:
        return "haversine" if self.latlon else self.metric or "euclidean"


def _values(reader: NumberReader, position: int) -> Array:
    """A column as (rows, 1) numbers or, if it holds vectors, as their numbers."""
    size = reader.plain(position) is None and vector_size(reader.table.columns[position])
    return read_vectors(reader.table, position, size) if size else reader.read(position)[:, None]


def complete_numbers(reader: NumberReader, positions: list[int], advice: str | None) -> Array:
    """The columns side by side. Without ``advice`` for missing values, those are allowed."""
    parts = [_values(reader, position) for position in positions]
    is_missing = np.column_stack([np.isnan(part).any(axis=1) for part in parts])
    if advice and is_missing.any():
        row, column = np.argwhere(is_missing)[0]
        raise ValueError(
            f"{reader.table.where(row, positions[column])}: the value is missing; {advice}"
        )
    return np.hstack(parts)


def search_columns(reader: NumberReader, options: SearchOptions) -> tuple[list[int], list[str]]:
    """The columns to measure, and notices about those left out."""
    table = reader.table
    if options.latlon and len(table.find_all([options.latlon])) != 2:
        raise ValueError("--latlon takes two columns, as in --latlon lat,lon")
    if options.latlon or options.columns:
        return table.find_all([options.latlon] if options.latlon else options.columns), []
    others = [
        position
        for position in range(len(table.names))
        if not options.id or position != table.find(options.id)
    ]
    decided = {
        p: decide(reader, p, remedy="columns")
        for p in others
        if not is_named_id(header_name(table, p))
    }
    for position, column in decided.items():
        if column.meaning.kind == CATEGORY and reader.plain(position) is not None:
            reader.read(position, "columns")  # refuses integers that are too long to measure
    numeric = [p for p, column in decided.items() if column.meaning.kind in (NUMBER, VECTOR)]
    if not numeric:
        raise ValueError(f"{table.source} has no column of numbers to search")
    # A constant column stays, since the queries may differ in it.
    used = [
        p
        for p in numeric
        if not np.isnan(values := decided[p].values).all()
        and (values.ndim > 1 or not number_id(reader, p, values))
    ] or numeric
    left = ", ".join(repr(table.name(position)) for position in others if position not in used)
    notice = f"left out {left}: not numbers, or row numbers or ids; --columns chooses"
    return used, [notice] if left else []


def points_of(reader: NumberReader, positions: list[int], options: SearchOptions) -> Array:
    if options.metric == "nan_euclidean":
        return complete_numbers(reader, positions, None)
    values = complete_numbers(reader, positions, "fill it in, or choose other --columns")
    if not options.latlon:
        return values
    if (is_outside := np.abs(values) > [90, 360]).any():
        row, column = np.argwhere(is_outside)[0]
        raise ValueError(
            f"{reader.table.where(row, positions[column])}: {values[row, column]:g} is not a "
            f"{('latitude', 'longitude')[column]} in degrees; --latlon takes the latitude first"
        )
    return np.radians(values)


def _ids(table: Table, numbers: Array, position: int | None) -> Passed:
    return Passed(pa.array(numbers), True) if position is None else passed_columns(table)[position]


def _scaling(name: str, rows: Array, widths: list[int]) -> Callable[[Array], Array]:
    """Each column on one scale, with all the numbers of a vector together."""
    complete, ends = rows[~np.isnan(rows).any(axis=1)], np.cumsum(widths)[:-1]
    parts = np.hsplit(complete, ends)
    centres = [part.mean(axis=0) * (part.shape[1] > 1) for part in parts]
    fitted = [
        Scaling.fit(name if part.shape[1] == 1 else "zscore", (part - centre).reshape(-1, 1))
        for part, centre in zip(parts, centres, strict=True)
    ]
    return lambda values: np.hstack(
        [
            scaling((part - centre).reshape(-1, 1)).reshape(part.shape)
            for scaling, part, centre in zip(fitted, np.hsplit(values, ends), centres, strict=True)
        ]
    )


def as_pairs(found: Neighborhoods, unit: float) -> tuple[Array, Array, Array, Array]:
    """Queries (from 0), ranks (from 1), neighbours and distances."""
    owners = np.repeat(np.arange(len(found.offsets) - 1), np.diff(found.offsets))
    return (
        owners,
        np.arange(len(owners)) - found.offsets[owners] + 1,
        found.rows,
        found.distances * unit,
    )


class Search:
    """Iterates over the pairs, a piece at a time. Without queries, no row is its own neighbour."""

    def __init__(
        self, base: Path, queries: Path | None, reading: ReadOptions, options: SearchOptions
    ) -> None:
        table, numbers = read_table(base, reading)
        self._options, self._is_own = options, queries is None
        reader = NumberReader(table, reading.decimal)
        positions, notices = search_columns(reader, options)
        id_position = table.find(options.id) if options.id else None
        rows = self._queries = points_of(reader, positions, options)
        self._ids = self._query_ids = _ids(table, numbers, id_position)
        self.notices = [*map(advised, table.notices), *notices]
        self._widths = [_values(reader, position).shape[1] for position in positions]
        if queries is not None:
            self._read_queries(reader, positions, id_position, queries, reading)
        if options.scale != "none":
            scaling = _scaling(options.scale, rows, self._widths)
            rows, self._queries = scaling(rows), scaling(self._queries)
        if (options.k or 0) > len(rows) - self._is_own:
            raise ValueError(
                f"--k is {options.k}, but {table.source} has only {len(rows) - self._is_own} "
                "rows to offer"
            )
        self._index = Index(rows, options.metric_name)
        self.count, self.done = len(self._queries), 0

    def _read_queries(
        self,
        base_reader: NumberReader,
        positions: list[int],
        id_position: int | None,
        path: Path,
        reading: ReadOptions,
    ) -> None:
        base, rows = base_reader.table, self._queries
        layout = TableLayout(
            list(map(base.name, range(len(base.names)))), base.has_names, None, positions
        )
        table, numbers = read_table(
            path, replace(reading.expecting(layout), sheet=None, names=None)
        )
        reader = NumberReader(table, reading.decimal, base_reader.table_mark())
        matched = layout.match(table)
        self._queries = points_of(reader, matched, self._options)
        if (width := self._queries.shape[1]) != rows.shape[1]:
            raise ValueError(
                f"{table.source} has {width} numbers in a row, and {base.source} {rows.shape[1]}"
            )
        starts = np.cumsum([0, *self._widths])
        for position, own, start, size in zip(
            positions, matched, starts, self._widths, strict=False
        ):
            if size == 1 and (base_reader.unit(position) or reader.unit(own)):
                ends = np.fmin.reduce(rows[:, start]), np.fmax.reduce(rows[:, start])
                units = UnitMatcher(Earlier(base_reader.unit(position), *ends))
                self._queries[:, start] = units.read(reader, own, self._queries[:, start])
                self.notices += filter(None, [units.notice])
        if id_position is not None and table.has_names and base.has_names:
            id_position = table.named(base.name(id_position))
        elif len(table.names) != len(base.names):
            id_position = None
        self._query_ids = _ids(table, numbers, id_position)
        self.notices += map(advised, table.notices)

    def _find(self, queries: Array) -> Iterator[tuple[int, Neighborhoods]]:
        """Answers for stretches of the queries, each with its start."""
        k, radius = self._options.k, self._options.radius
        if k:
            distances, rows = self._index.query(queries, k + self._is_own)
            yield 0, Neighborhoods.of_nearest(distances, rows)
            return
        # A little extra, since the distances are compared after they change their unit.
        reach = (
            radius / self._options.unit * (1 + 1e-15) if self._options.latlon and radius else radius
        )
        totals = np.cumsum(self._index.query_radius(queries, reach, count_only=True))
        starts = np.unique(totals // _PAIRS_PER_PIECE, return_index=True)[1].tolist()
        for start, stop in zip(starts, [*starts[1:], len(queries)], strict=True):
            yield start, self._index.neighborhoods(queries[start:stop], reach, sort_results=True)

    def __iter__(self) -> Iterator[Piece]:
        k, radius = self._options.k, self._options.radius
        for block in blocks(self.count, _PAIRS_PER_PIECE // (k or 10)):
            for start, found in self._find(self._queries[block]):
                owners, _, rows, distances = as_pairs(found, self._options.unit)
                owners += block.start + start
                is_kept = (rows != owners) | (not self._is_own)
                is_kept &= True if radius is None else distances <= radius
                owners, rows, distances = owners[is_kept], rows[is_kept], distances[is_kept]
                ranks = np.arange(len(owners)) - np.searchsorted(owners, owners) + 1
                if k and self._is_own:
                    owners, ranks, rows, distances = (
                        part[ranks <= k] for part in (owners, ranks, rows, distances)
                    )
                yield [self._query_ids.take(owners), ranks, self._ids.take(rows), distances]
            self.done = block.stop
