"""From a file to rows and targets that a model can learn from."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.categories import Levels
from nearkin.columns.cells import Distinct
from nearkin.columns.matching import TableLayout
from nearkin.columns.meanings import NUMBER, Meaning, is_blank
from nearkin.columns.notes import counted
from nearkin.columns.numbers import NumberReader
from nearkin.columns.table import Table
from nearkin.files.options import ReadOptions
from nearkin.files.reading import read_table
from nearkin.learn.auto.base import AutoKNN
from nearkin.learn.auto.features import Feature, usual_decimal
from nearkin.workflows.blanks import training_blank_notices
from nearkin.workflows.ids import ID, ROW_NUMBER
from nearkin.workflows.new_rows import NewRows
from nearkin.workflows.roles import GROUP, IGNORED, Features, RoleOptions, read_features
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

    @property
    def id_positions(self) -> list[int]:
        """The columns that name the rows, the most telling first."""
        roles = self.features.roles
        return [
            p for kind in (ID, ROW_NUMBER, GROUP) for p, role in enumerate(roles) if role == kind
        ]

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


def load_test_table(
    path: Path, reading: ReadOptions, training: Dataset, model: AutoKNN, renames: dict[str, str]
) -> Dataset:
    """Another table, read as the training table was, and with its target."""
    layout = training.layout()
    layout = layout._replace(features=[*layout.features, training.target], target=None)
    table, numbers = read_table(path, replace(reading.expecting(layout), sheet=None))
    *positions, target = layout.match(table)
    reader = NumberReader(table, reading.decimal, usual_decimal(model.features_))
    if training.has_classes:
        labels = Levels([*{*map(str, training.y), *renames}]).read(reader.distinct(target))
        y = np.array([renames.get(label, label) for label in labels], object)
    else:
        unit = NumberReader(training.table).unit(training.target)
        y = Feature.fit("", Meaning(NUMBER, unit), training.y).reader().read(reader, target)
    kept, notices = np.flatnonzero(~is_blank(y)), list(map(advised, table.notices))
    if not len(kept):
        raise ValueError(f"{table.source} has no row with a value for {table.name(target)!r}")
    if len(kept) < len(y):
        notices.append(
            f"{table.source}: left out {counted(len(y) - len(kept), 'row')} with no target"
        )
    new = NewRows(model.features_, positions, reading.day_first)
    columns = new.read(reader.moved_to(table := table.take(kept)))
    roles = [IGNORED] * len(table.names)
    for position in training.id_positions if table.has_names else ():
        if (same := table.named(training.table.name(position))) is not None:
            roles[same] = training.features.roles[position]
    notices += [f"{table.source}: {notice}" for notice in new.notices()]
    features = Features(roles, positions, columns, [])
    return Dataset(table, numbers[kept], features, target, training.task, y[kept], notices)
