"""From a file to rows and targets that a model can learn from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.files.cells import NumberReader, as_strings
from nearkin.files.reading import read_table
from nearkin.files.table import ReadOptions, Table, counted
from nearkin.learn.auto.features import NUMBER
from nearkin.workflows.roles import DATE, Features, RoleOptions, read_features
from nearkin.workflows.targets import CLASSIFICATION, find_target, read_target


@dataclass(frozen=True)
class TargetOptions:
    column: str | None = None
    task: str | None = None
    labels: dict[str, str] = field(default_factory=dict)


def describe_columns(table: Table, features: Features) -> list[dict[str, Any]]:
    return [
        {"name": table.name(position), "role": role} for position, role in enumerate(features.roles)
    ]


@dataclass(frozen=True)
class Dataset:
    table: Table  # the rows that have a target
    row_numbers: Array  # in the file's table, from 0
    features: Features
    target: int
    task: str
    y: Array
    notices: list[str]
    decimal: str | None
    units: list[str | None]  # of each feature

    @property
    def has_classes(self) -> bool:
        return self.task == CLASSIFICATION

    def describe(self) -> dict[str, Any]:
        return {
            "task": self.task,
            "target": self.table.name(self.target),
            "rows": len(self.y),
            "header": self.table.has_names,
            "columns": describe_columns(self.table, self.features),
        }

    def layout(self) -> dict[str, Any]:
        """What a model needs to find its columns in another file."""
        return {
            "columns": [self.table.name(position) for position in range(len(self.table.names))],
            "has_names": self.table.has_names,
            "target": self.target,
            "decimal": self.decimal,
            "units": self.units,
            "features": self.features.positions,
            "dates": [
                position for position, role in enumerate(self.features.roles) if role == DATE
            ],
        }


def _left_out(table: Table, position: int, is_known: Array, task: str) -> str:
    cells = table.columns[position].filter(~is_known)
    notice = f"left out {counted(len(cells), 'row')} with no {table.name(position)!r}"
    words = as_strings(cells, ("",)).drop_null().to_pylist()
    if words and task == CLASSIFICATION:
        return f"{notice}. If {words[0]!r} is a class, add --labels {words[0]}={words[0]}"
    return notice


def load_dataset(
    path: Path, reading: ReadOptions, roles: RoleOptions, target: TargetOptions
) -> Dataset:
    table = read_table(path, reading)
    position, reader = find_target(table, target.column), NumberReader(table, reading.decimal)
    is_category = position in table.find_all(roles.categorical)
    task, y, is_known = read_target(
        reader, position, target.task or (CLASSIFICATION if is_category else None), target.labels
    )
    kept, notices = np.flatnonzero(is_known), list(table.notices)
    if len(kept) < 2:
        raise ValueError(
            f"{table.source}: {table.name(position)!r} has a value in "
            f"{counted(len(kept), 'row')}; at least 2 are needed"
        )
    if len(kept) < len(table):
        notices.append(_left_out(table, position, is_known, task))
        table, y = table.take(kept), y[kept]
        reader = reader.moved_to(table)
    features = read_features(reader, roles, position)
    if task == CLASSIFICATION and max(map(len, set(y))) <= 16:
        y = y.astype(str)  # sorts much faster than objects do
    units = [reader.unit(p) if features.roles[p] == NUMBER else None for p in features.positions]
    return Dataset(
        table,
        kept,
        features,
        position,
        task,
        y,
        notices + features.notices,
        reader.decimal or reader.table_mark(),
        units,
    )
