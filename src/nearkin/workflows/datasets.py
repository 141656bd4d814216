"""From a file to rows and targets that a model can learn from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.cells import Distinct
from nearkin.columns.matching import TableLayout
from nearkin.columns.notes import counted
from nearkin.columns.numbers import NumberReader
from nearkin.columns.table import Table
from nearkin.files.options import ReadOptions
from nearkin.files.reading import read_table
from nearkin.workflows.blanks import training_blank_notices
from nearkin.workflows.roles import Features, RoleOptions, read_features
from nearkin.workflows.targets import CLASSIFICATION, find_target, read_target
from nearkin.workflows.wording import advised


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

    def layout(self) -> TableLayout:
        names = list(map(self.table.name, range(len(self.table.names))))
        return TableLayout(names, self.table.has_names, self.target, self.features.positions)


def _left_out(table: Table, position: int, is_known: Array, task: str) -> str:
    cells = table.columns[position].filter(~is_known)
    notice = f"left out {counted(len(cells), 'row')} with no {table.name(position)!r}"
    words = list(filter(None, Distinct.of(cells).texts.to_pylist()))
    if words and task == CLASSIFICATION:
        return f"{notice}. If {words[0]!r} is a class, add --labels {words[0]}={words[0]}"
    return notice


def load_dataset(
    path: Path, reading: ReadOptions, roles: RoleOptions, target: TargetOptions
) -> Dataset:
    table, numbers = read_table(path, reading)
    reader = NumberReader(table, reading.decimal)
    position = find_target(reader, target.column)
    task = target.task or (
        CLASSIFICATION if position in table.find_all(roles.categorical) else None
    )
    task, y, is_known, notes = read_target(reader, position, task, target.labels)
    kept, notices = np.flatnonzero(is_known), list(map(advised, [*table.notices, *notes]))
    if len(kept) < 2:
        raise ValueError(
            f"{table.source}: {table.name(position)!r} has a value in "
            f"{counted(len(kept), 'row')}; at least 2 are needed"
        )
    if len(kept) < len(table):
        notices.append(_left_out(table, position, is_known, task))
        table, y = table.take(kept), y[kept]
        reader = reader.moved_to(table)
    features = read_features(reader, roles, reading.day_first, position)
    if task == CLASSIFICATION and max(map(len, set(y))) <= 16:
        y = y.astype(str)  # sorts much faster than objects do
    notices += features.notices + training_blank_notices(features.columns)
    return Dataset(table, numbers[kept], features, position, task, y, notices)
