"""Reading the two sides of a search, as points and as what the output says about them."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nearkin.arrays import Array, Matrix
from nearkin.columns.matching import TableLayout
from nearkin.columns.meanings import CATEGORY, NUMBER, VECTOR, Columns
from nearkin.columns.notes import listed
from nearkin.columns.numbers import NumberReader
from nearkin.columns.table import Table
from nearkin.files.options import ReadOptions
from nearkin.files.pieces import Passed, passed_columns
from nearkin.files.reading import read_table
from nearkin.files.table_indexes import Labels
from nearkin.learn.auto.features import usual_decimal
from nearkin.workflows import measures
from nearkin.workflows.blanks import blank_notices, count_blanks
from nearkin.workflows.measures import Measure
from nearkin.workflows.records import sketch_notices
from nearkin.workflows.roles import Features, RoleOptions
from nearkin.workflows.wording import advised


@dataclass(frozen=True)
class SideOptions:
    """How one table is compared and named."""

    roles: RoleOptions = field(default_factory=RoleOptions)
    metric: str | None = None
    scale: str | None = None
    latlon: str | None = None
    id: str | None = None
    is_id_optional: bool = False
    show: list[str] = field(default_factory=list)

    @property
    def metric_name(self) -> str:
        return "haversine" if self.latlon else self.metric or "euclidean"

    def id_position(self, table: Table) -> int | None:
        if self.id is None:
            return None
        return _position(table, self.id) if self.is_id_optional else table.find(self.id)

    def features(self, reader: NumberReader, day_first: bool | None) -> Features:
        if self.latlon:
            return measures.globe_columns(reader, self.latlon)
        roles = measures.without(self.roles, reader.table, self.id_position(reader.table))
        return measures.measured_columns(reader, roles, day_first)

    def measure(self, table: Table, features: Features) -> Measure:
        is_named = self.roles.columns or self.scale or self.metric or self.latlon
        if measures.are_numbers(features) and not is_named:
            measures.check_spreads(features.columns)
        return measures.fit_measure(table, features, self.scale, self.metric_name)


class Side(NamedTuple):
    points: Matrix
    labels: Labels
    measure: Measure
    notices: list[str]
    found: set[str]  # of the columns that --show names


def _position(table: Table, name: str) -> int | None:
    is_number = name.strip().isdecimal() and 1 <= int(name) <= len(table.names)
    return table.find(name) if is_number else table.named(name)


def shown_positions(table: Table, entries: list[str]) -> dict[str, int]:
    """Those of the named columns that this table has."""
    names = (
        n for one in entries for n in ([one] if table.named(one) is not None else one.split(","))
    )
    return {name: place for name in names if (place := _position(table, name)) is not None}


def _side(
    table: Table, numbers: Array, columns: Columns, measure: Measure, options: SideOptions
) -> Side:
    encoder, is_placed = measure.encoder, measure.is_placed(columns)
    if not is_placed.any():
        raise ValueError(f"{table.source} has no row with values in {listed(measure.layout.names)}")
    passed, position = passed_columns(table), options.id_position(table)
    ids = Passed(pa.array(numbers), True) if position is None else passed[position]
    rows = slice(None) if is_placed.all() else np.flatnonzero(is_placed)
    places, columns = shown_positions(table, options.show), columns.take(rows)
    labels = Labels(
        ids.take(rows),
        None if position is None else table.name(position),
        {table.name(place): passed[place].take(rows) for place in places.values()},
    )
    notices = [*map(advised, table.notices), *measures.skipped_notices(table, is_placed)]
    if encoder.metric != "nan_euclidean":
        blanks = blank_notices(encoder.features, count_blanks(columns))
        notices += [f"{table.source}: {notice}" for notice in blanks]
    return Side(encoder.points(columns), labels, measure, notices, set(places))


class Source(NamedTuple):
    table: Table
    numbers: Array  # of its rows in the file


def read_later(
    path: Path, reading: ReadOptions, options: SideOptions, layout: TableLayout
) -> Source:
    """A table whose columns will be matched to an earlier one's."""
    if options.latlon:
        return Source(*read_table(path, replace(reading, expected_names=options.latlon.split(","))))
    return Source(*read_table(path, reading.expecting(layout)))


def shared(features: Features, base: Table, asked: Table) -> Features:
    """Without the labels and notes that only the base has. A missing number stays an error."""
    places, names = range(len(features.positions)), features.columns.names or []
    kept = [p for p in places if features.columns.meanings[p].kind in (NUMBER, VECTOR)]
    if base.has_names and asked.has_names:
        kept = [p for p in places if p in kept or asked.named(names[p]) is not None]
    elif len(asked.names) != len(kept):
        return features
    if len(kept) in (0, len(places)):
        return features
    absent = listed([repr(names[place]) for place in places if place not in kept])
    notice = f"left out {absent}, which {asked.source} does not have"
    return replace(features.take(kept), notices=[*features.notices, notice])


def first_side(source: Source, features: Features, options: SideOptions) -> Side:
    """A table that decides how rows are compared."""
    measure = options.measure(source.table, features)
    side = _side(*source, features.columns, measure, options)
    side.notices.extend([*features.notices, *sketch_notices(measure.encoder)])
    return side


def later_side(
    source: Source, reading: ReadOptions, options: SideOptions, measure: Measure
) -> Side:
    """A table that is compared as an earlier one was."""
    (table, numbers), layout, features = source, measure.layout, measure.encoder.features
    reader = NumberReader(table, reading.decimal, usual_decimal(features))
    if options.latlon:
        columns = measures.globe_columns(reader, options.latlon).columns
        return _side(table, numbers, columns, measure, options)
    readers, positions = [one.reader(reading.day_first) for one in features], layout.match(table)
    values = (one.read(reader, place) for one, place in zip(readers, positions, strict=True))
    columns = Columns(values, [one.meaning for one in features])
    if measure.encoder.metric == "haversine":
        measures.check_degrees(table, positions, columns)
    if options.is_id_optional and not (table.has_names and layout.has_names):
        has_id = options.id in layout.columns and len(table.names) == len(layout.columns)
        options = replace(
            options, id=str(layout.columns.index(options.id or "") + 1) if has_id else None
        )
    side = _side(table, numbers, columns, measure, options)
    unseen = [
        f"{count:,} in {one.name!r}"
        for one, column, blanks in zip(features, columns, count_blanks(columns), strict=True)
        if one.role == CATEGORY and (count := (one.codes(column) < 0).sum() - blanks)
    ]
    side.notices.extend(filter(None, (one.units.notice for one in readers)))
    if unseen:
        side.notices.append(f"{table.source}: new categories match none: {listed(unseen)}")
    return side
