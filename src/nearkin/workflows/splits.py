"""What counts as a new row, and so which rows a model learns from and which test it."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.categories import read_categories
from nearkin.columns.cells import Distinct
from nearkin.columns.meanings import NUMBER, UNCLEAR_DATE, decide
from nearkin.columns.notes import TableError
from nearkin.columns.numbers import NumberReader
from nearkin.files.options import ReadOptions
from nearkin.learn.auto.inputs import group_codes
from nearkin.workflows.datasets import Dataset
from nearkin.workflows.groups import value_codes
from nearkin.workflows.roles import GROUP
from nearkin.workflows.structure import find_copies, find_runs, find_time

SHUFFLED, FIRST_ROWS, TEST_TABLE = "shuffled", "first rows", "test table"
GROUPS, TIME, RUNS, COPIES = "groups", "time", "runs", "copies"

_DEFAULT_HOLDOUT, _DEFAULT_FOLDS = 0.2, 5
_MAX_CROSS_VALIDATED, _MAX_TESTED_FOR_TRAINING = 1000, 10_000
_FEW_GROUPS, _MAX_ROWS_OF_FEW_GROUPS = 50, 30_000  # a fifth of so few would say too little
_MAX_STRATIFIED_GROUPS = 2000  # scikit-learn's splitter is slow with more
_PERIODS = 12  # into which time is cut, for tuning and for the score's interval

Round = tuple[Array, Array]  # the rows to learn from, and those to test


@dataclass(frozen=True)
class SplitOptions:
    holdout: float | None = None
    folds: int | None = None
    shuffle: bool | None = None  # None lets the table decide
    seed: int = 0
    group: str | None = None
    time: str | None = None
    test: Path | None = None

    def __post_init__(self) -> None:
        if self.holdout is not None and not 0 < self.holdout < 1:
            raise ValueError(
                f"--holdout is a share between 0 and 1, such as 0.2, not {self.holdout:g}"
            )
        shuffle = "--shuffle" if self.shuffle else "--no-shuffle"
        for choices in (
            {"--holdout": self.holdout, "--cv": self.folds, "--test": self.test},
            {"--group": self.group, "--time": self.time, shuffle: self.shuffle},
        ):
            if len(given := [name for name, value in choices.items() if value is not None]) > 1:
                raise ValueError(f"give {given[0]} or {given[1]}, not both")


def _periods(times: Array) -> Array:
    """Stretches of time with about equally many rows. Rows with no time are one more."""
    edges = np.nanquantile(times, np.arange(1, _PERIODS) / _PERIODS)
    return np.where(np.isnan(times), -1, np.searchsorted(edges, times))


@dataclass(frozen=True)
class Split:
    kind: str
    column: str | None = None
    keys: Array | None = None  # each row's group or time
    is_found: bool = False  # in the table, and not asked for

    def units(self, rows: Any = slice(None)) -> Array | None:
        """For these rows, the sets that hang together, if any do."""
        if self.keys is None:
            return None
        return _periods(self.keys[rows]) if self.kind == TIME else self.keys[rows]

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, "column": self.column, "found": self.is_found}


def _by_group(dataset: Dataset, position: int, is_found: bool) -> Split:
    labels = read_categories(Distinct.of(dataset.table.columns[position]), "")[0]
    keys = group_codes(labels, len(labels))
    if len(np.unique(keys)) < 2:
        raise ValueError(f"{dataset.table.name(position)!r} has one group; a test needs two")
    return Split(GROUPS, dataset.table.name(position), keys, is_found)


def _by_time(dataset: Dataset, name: str, reading: ReadOptions) -> Split:
    table = dataset.table
    position = table.find(name)
    meaning, times, _ = decide(
        NumberReader(table, reading.decimal), position, day_first=reading.day_first
    )
    if meaning.kind == UNCLEAR_DATE:
        raise TableError(f"{name!r} could have the day or the month first", "day_first")
    if meaning.role != NUMBER or len(np.unique(times[~np.isnan(times)])) < 2:
        raise ValueError(
            f"--time needs a column of different dates or numbers, and {name!r} is not one"
        )
    return Split(TIME, table.name(position), times)


def choose_split(dataset: Dataset, options: SplitOptions, reading: ReadOptions) -> Split:
    """What the user asked for or else, cautiously, what the table suggests."""
    features, table = dataset.features, dataset.table
    if options.shuffle is not None:
        return Split(SHUFFLED if options.shuffle else FIRST_ROWS)
    if options.time is not None:
        return _by_time(dataset, options.time, reading)
    if options.group is not None:
        return _by_group(dataset, table.find(options.group), is_found=False)
    if GROUP in features.roles:
        return _by_group(dataset, features.roles.index(GROUP), is_found=True)
    if (index := find_time(dataset)) is not None:
        return Split(
            TIME, table.name(features.positions[index]), features.columns[index], is_found=True
        )
    runs, firsts = find_runs(dataset), find_copies(dataset)
    if runs is not None:
        return Split(RUNS, keys=runs if firsts is None else runs[firsts], is_found=True)
    return Split(SHUFFLED) if firsts is None else Split(COPIES, keys=firsts, is_found=True)


def sized(options: SplitOptions, split: Split, rows: int, is_training: bool) -> SplitOptions:
    """Unless told how much to test, enough for a steady estimate and no more."""
    if options.holdout or options.folds:
        return options
    if split.kind == TIME:
        return replace(options, holdout=_DEFAULT_HOLDOUT)
    units = rows if split.keys is None else len(np.unique(split.keys))
    are_few = split.keys is not None and units < _FEW_GROUPS and rows <= _MAX_ROWS_OF_FEW_GROUPS
    if are_few or (is_training and rows <= _MAX_CROSS_VALIDATED):
        return replace(options, folds=min(_DEFAULT_FOLDS, units))
    is_capped = is_training and split.keys is None
    return replace(
        options, holdout=min(_DEFAULT_HOLDOUT, _MAX_TESTED_FOR_TRAINING / rows if is_capped else 1)
    )


def _row_rounds(dataset: Dataset, options: SplitOptions, is_shuffled: bool) -> list[Round]:
    """Dealing from rows sorted by target keeps each class's share.

    Unlike scikit-learn's stratified splitters, it takes classes of a single row.
    """
    count, folds = len(dataset.y), options.folds
    order = rows = np.arange(count)
    if is_shuffled:
        order = np.random.default_rng(options.seed).permutation(count)
        order = order[np.argsort(dataset.y[order], kind="stable")] if dataset.has_classes else order
    if folds:
        parts = (
            [order[first::folds] for first in range(folds)]
            if is_shuffled
            else np.array_split(order, folds)
        )
    else:
        size = min(max(round(count * (options.holdout or 0)), 1), count - 1)
        parts = [
            order[(2 * np.arange(size) + 1) * count // (2 * size)] if is_shuffled else order[:size]
        ]
    return [(np.delete(rows, tested), np.sort(tested)) for tested in parts]


def _group_rounds(dataset: Dataset, options: SplitOptions, groups: Array) -> list[Round]:
    # Slow to import, and most tables need none of them.
    from sklearn.model_selection import GroupKFold, GroupShuffleSplit, StratifiedGroupKFold

    count, folds = len(np.unique(groups)), options.folds
    if not folds:
        size = min(max(round(count * (options.holdout or 0)), 1), count - 1)
        return list(
            GroupShuffleSplit(1, test_size=size, random_state=options.seed).split(
                groups, groups=groups
            )
        )
    codes = value_codes(dataset.y) if dataset.has_classes else np.zeros(1, int)
    if np.bincount(codes).max() >= folds and count <= _MAX_STRATIFIED_GROUPS:
        # The splitter takes equal groups in the order of their numbers.
        numbers = np.random.default_rng(options.seed).permutation(count)
        groups = numbers[np.unique(groups, return_inverse=True)[1]]
        with warnings.catch_warnings(action="ignore"):  # of a class with few rows
            rounds = list(StratifiedGroupKFold(folds).split(groups, codes, groups))
        if all(len(tested) for _, tested in rounds):
            return rounds
    return list(
        GroupKFold(folds, shuffle=True, random_state=options.seed).split(groups, groups=groups)
    )


def _time_rounds(options: SplitOptions, times: Array) -> list[Round]:
    """Rows of one time stay together, and a row with no time is never tested."""
    known = np.sort(times[~np.isnan(times)])
    moments = np.unique(known)
    if options.folds:
        from sklearn.model_selection import TimeSeriesSplit

        spans = [
            moments[tested[[0, -1]]] for _, tested in TimeSeriesSplit(options.folds).split(moments)
        ]
    else:
        first = known[-max(round(len(known) * (options.holdout or 0)), 1)]
        spans = [np.array([max(first, moments[1]), moments[-1]])]
    return [
        (np.flatnonzero(~(times >= start)), np.flatnonzero((times >= start) & (times <= end)))
        for start, end in spans
    ]


def rounds_of(dataset: Dataset, split: Split, options: SplitOptions) -> list[Round]:
    keys = np.arange(len(dataset.y)) if split.keys is None else split.keys[~np.isnan(split.keys)]
    count = len(np.unique(keys))
    if (options.folds or 0) + (split.kind == TIME) > count:
        what = (
            "rows" if split.keys is None else "different times" if split.kind == TIME else "groups"
        )
        raise ValueError(f"--cv {options.folds} needs more {what} than the {count} that there are")
    if split.keys is None:
        return _row_rounds(dataset, options, split.kind == SHUFFLED)
    if split.kind == TIME:
        return _time_rounds(options, split.keys)
    return _group_rounds(dataset, options, split.keys)
