"""Pairs of near rows, within one table or between two."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.arrays import Array
from nearkin.files.cells import NumberReader
from nearkin.files.reading import read_table
from nearkin.files.table import ReadOptions, Table
from nearkin.files.writing import Piece
from nearkin.learn.auto.scaling import Scaling
from nearkin.search.collectors import Neighborhoods
from nearkin.search.index import Index
from nearkin.search.threads import blocks
from nearkin.workflows.matching import expecting, match_columns
from nearkin.workflows.roles import numbers_rows
from nearkin.workflows.units import Earlier, UnitMatcher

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


def complete_numbers(reader: NumberReader, positions: list[int], advice: str) -> Array:
    values = np.column_stack([reader.read(position) for position in positions])
    if np.isnan(values).any():
        row, column = np.argwhere(np.isnan(values))[0]
        raise ValueError(
            f"{reader.table.where(row, positions[column])}: the value is missing; {advice}"
        )
    return values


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
    numeric = [position for position in others if reader.is_numeric(position)]
    if not numeric:
        raise ValueError(f"{table.source} has no column of numbers to search")
    # A constant column stays, since the queries may differ in it.
    values = {position: reader.read(position) for position in numeric}
    used = [
        p
        for p in numeric
        if not np.isnan(values[p]).all() and not numbers_rows(table, p, values[p])
    ] or numeric
    left = ", ".join(repr(table.name(position)) for position in others if position not in used)
    notice = f"left out {left}: not numbers, or row numbers or ids; --columns chooses"
    return used, [notice] if left else []


def points_of(reader: NumberReader, positions: list[int], options: SearchOptions) -> Array:
    if options.metric == "nan_euclidean":
        return np.column_stack([reader.read(position) for position in positions])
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


def _ids(table: Table, position: int | None) -> Any:
    if position is None:
        return pa.array(np.arange(len(table)))
    return pc.utf8_trim_whitespace(table.columns[position].cast(pa.large_string()))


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
        table, self._options, self._is_own = read_table(base, reading), options, queries is None
        reader = NumberReader(table, reading.decimal)
        positions, notices = search_columns(reader, options)
        id_position = table.find(options.id) if options.id else None
        rows = self._queries = points_of(reader, positions, options)
        self._ids = self._query_ids = _ids(table, id_position)
        self.notices = [*table.notices, *notices]
        if queries is not None:
            self._read_queries(reader, positions, id_position, queries, reading)
        if options.scale != "none":
            scaling: Callable[[Array], Array] = Scaling.fit(
                options.scale, rows[~np.isnan(rows).any(axis=1)]
            )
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
        names = [base.name(position) for position in positions]
        layout = {
            "columns": base.names,
            "has_names": base.has_names,
            "target": None,
            "features": positions,
        }
        table = read_table(path, replace(expecting(reading, layout, names), sheet=None, names=None))
        reader = NumberReader(table, reading.decimal, base_reader.table_mark())
        matched = match_columns(table, layout, names)
        self._queries = points_of(reader, matched, self._options)
        ranges = np.fmin.reduce(rows), np.fmax.reduce(rows)
        for position, own, column, *ends in zip(
            positions, matched, self._queries.T, *ranges, strict=True
        ):
            units = UnitMatcher(Earlier(base_reader.unit(position), *ends))
            column[:] = units.read(reader, own, column)
            self.notices += filter(None, [units.notice])
        if id_position is not None and table.has_names and base.has_names:
            id_position = table.named(base.name(id_position))
        elif len(table.names) != len(base.names):
            id_position = None
        self._query_ids = _ids(table, id_position)
        self.notices += table.notices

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
                piece = [
                    self._query_ids.take(owners),
                    pa.array(ranks),
                    self._ids.take(rows),
                    pa.array(distances),
                ]
                yield (
                    [column.filter(ranks <= k) for column in piece] if k and self._is_own else piece
                )
            self.done = block.stop
