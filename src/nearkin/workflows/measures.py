"""How ``search`` compares rows: by true distances, on one scale, or as a model does."""

from dataclasses import dataclass, replace

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.matching import TableLayout
from nearkin.columns.meanings import CATEGORY, NUMBER, VECTOR, Column, Columns, Meaning, is_blank
from nearkin.columns.notes import counted, listed
from nearkin.columns.numbers import NumberReader
from nearkin.columns.table import Table
from nearkin.learn.auto.records import RecordEncoder, fit_features
from nearkin.workflows.roles import CONSTANT, Features, RoleOptions, read_features
from nearkin.workflows.wording import number

EARTH_RADIUS_KM = 6371.0088  # the mean radius
_MAX_SPREAD_RATIO = 100
_MAX_COORDINATES = 3


@dataclass(frozen=True)
class Measure:
    encoder: RecordEncoder
    layout: TableLayout

    @property
    def unit(self) -> float:
        """Of the reported distances, in the metric's."""
        return EARTH_RADIUS_KM if self.encoder.metric == "haversine" else 1.0

    def is_placed(self, columns: Columns) -> Array:
        """Which rows can be searched. A median is no place for a point that lacks a coordinate."""
        blanks = np.column_stack(list(map(is_blank, columns)))
        is_strict = self.encoder.geometry is None and len(columns) <= _MAX_COORDINATES
        if is_strict and self.encoder.metric != "nan_euclidean":
            return ~blanks.any(axis=1)
        return ~blanks.all(axis=1)

    def words(self) -> str:
        encoder, names = self.encoder, listed(list(map(repr, self.layout.names)))
        if encoder.metric == "haversine":
            return f"distances are kilometres on the globe, from {names}"
        if encoder.geometry is None:
            return f"true {encoder.metric} distances in {names}, with no scaling"
        scale = encoder.geometry.scaling.name
        if encoder.geometry.projection is not None:
            scale += ", with the model's weights"
        return f"{encoder.metric} distances in {names}, with scale {scale}"


def are_numbers(features: Features) -> bool:
    return all(meaning.kind in (NUMBER, VECTOR) for meaning in features.columns.meanings)


def _may_differ(table: Table, position: int, role: str, column: Column) -> bool:
    """A constant number stays, since the queries may have another."""
    is_number = column.meaning.kind in (NUMBER, VECTOR)
    return role == CONSTANT and is_number and not is_blank(column.values).all()


def measured_columns(reader: NumberReader, roles: RoleOptions, day_first: bool | None) -> Features:
    table = reader.table
    features = read_features(reader, roles, day_first, spared=_may_differ)
    stated = table.find_all(roles.categorical)
    for position, meaning in zip(features.positions, features.columns.meanings, strict=True):
        is_open = meaning.kind == CATEGORY and position not in stated
        if is_open and reader.plain(position) is not None:
            reader.read(position)  # refuses integers that are too long to measure
    named = [p for p in dict.fromkeys(table.find_all(roles.columns)) if p in features.positions]
    rest = [p for p in features.positions if p not in named]
    places = {position: place for place, position in enumerate(features.positions)}
    return features.take([places[position] for position in named + rest])


def globe_columns(reader: NumberReader, latlon: str) -> Features:
    table = reader.table
    if len(positions := table.find_all([latlon])) != 2:
        raise ValueError("--latlon takes two columns, as in --latlon lat,lon")
    meanings = [Meaning(unit=reader.unit(p), decimal=reader.table_mark()) for p in positions]
    columns = Columns(map(reader.read, positions), meanings, list(map(table.name, positions)))
    check_degrees(table, positions, columns)
    return Features([], positions, columns, [])


def check_degrees(table: Table, positions: list[int], columns: list[Array]) -> None:
    limits = {"latitude": 90, "longitude": 360}
    for position, values, (name, limit) in zip(positions, columns, limits.items(), strict=True):
        problem = f"is not a {name} in degrees; --latlon takes the latitude first"
        table.refuse(np.abs(values) > limit, position, problem)


def _spread(values: Array) -> float:
    known = values[~is_blank(values)]
    unit = np.abs(known).max(initial=0) or 1.0  # keeps the squares in range
    return float(np.sqrt((known / unit).var(axis=0).mean()) * unit) if len(known) else 0.0


def check_spreads(columns: Columns) -> None:
    spreads = np.array(list(map(_spread, columns)))
    # Equal numbers can round to a tiny variance.
    spreads[[not (np.fmin.reduce(one) < np.fmax.reduce(one)).any() for one in columns]] = np.nan
    if np.fmax.reduce(spreads) > _MAX_SPREAD_RATIO * np.fmin.reduce(spreads):
        wide, narrow = (
            f"{(columns.names or [])[place]!r} by {number(spreads[place])}"
            for place in (np.nanargmax(spreads), np.nanargmin(spreads))
        )
        raise ValueError(
            f"the columns' spreads differ too much for each to count: {wide} and {narrow}. Give "
            "--scale zscore to put them on one scale, or --scale none for true distances"
        )


def fit_measure(table: Table, features: Features, scale: str | None, metric: str) -> Measure:
    if are_numbers(features) and scale in (None, "none"):
        encoder = RecordEncoder(fit_features(features.columns), None, metric)
    else:
        encoder = RecordEncoder.fit(features.columns, scale or "zscore", metric)
    return Measure(encoder, features.layout(table))


def without(roles: RoleOptions, table: Table, position: int | None) -> RoleOptions:
    """The roles, less a column that only names the rows, unless it was asked for."""
    asked = table.find_all([*roles.columns, *roles.keep, *roles.categorical, *roles.text])
    if position is None or position in asked:
        return roles
    return replace(roles, ignore=[*roles.ignore, table.name(position)])


def skipped_notices(table: Table, is_placed: Array) -> list[str]:
    if is_placed.all():
        return []
    count, first = int((~is_placed).sum()), table.lines[is_placed.argmin()]
    return [
        f"{table.source}: skipped {counted(count, 'row')} that blanks leave with no place "
        f"({'the first is ' * (count > 1)}{table.line_word} {first})"
    ]
