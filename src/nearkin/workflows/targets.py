"""The column to predict, and whether it holds classes or amounts."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.categories import read_categories
from nearkin.columns.cells import MISSING, is_among
from nearkin.columns.meanings import MAX_GRADES, NUMBER, Column, Meaning, decide, is_blank
from nearkin.columns.notes import Note
from nearkin.columns.numbers import NumberReader

CLASSIFICATION, REGRESSION = "classification", "regression"
MAX_CLASSES = 10_000


class Target(NamedTuple):
    task: str
    values: Array  # labels as typed, or numbers; None or NaN where there is none
    is_known: Array
    notes: Sequence[Note] = ()


def _known_counts(reader: NumberReader, position: int) -> Array:
    """How often each of a column's values comes."""
    distinct = reader.distinct(position)
    return distinct.counts[~is_among(distinct.texts, MISSING)]


def _likely_targets(reader: NumberReader) -> str:
    table = reader.table
    columns = ((table.name(p), _known_counts(reader, p)) for p in range(len(table.names)))
    likely = [
        f"{name!r} ({len(counts)} values)"
        for name, counts in columns
        if 2 * counts.sum() > len(table) and 2 <= len(counts) <= MAX_GRADES
    ]
    return f" Likely columns: {', '.join(likely[:10])}." if likely else ""


def find_target(reader: NumberReader, column: str | None) -> int:
    table = reader.table
    if column is not None:
        return table.find(column)
    last = len(table.names) - 1
    if 2 * (empty := len(table) - _known_counts(reader, last).sum()) > len(table):
        raise ValueError(
            f"{table.source}: the last column, {table.name(last)!r}, is empty in {empty} of "
            f"{len(table)} "
            f"rows. Choose the column to predict with --target.{_likely_targets(reader)}"
        )
    return last


def _classes(
    reader: NumberReader, position: int, renames: dict[str, str], is_asked: bool
) -> Target:
    table, distinct = reader.table, reader.distinct(position)
    counts = _known_counts(reader, position)
    if len(counts) > MAX_CLASSES or (not is_asked and len(counts) > 0.8 * counts.sum() >= 16):
        raise ValueError(
            f"{table.source}: {table.name(position)!r} has {len(counts):,} different values in "
            f"{counts.sum():,} rows, too many to be classes. Choose the column to predict with "
            f"--target.{_likely_targets(reader)}"
        )
    texts = distinct.texts.to_pylist()
    if unknown := [label for label in renames if label not in texts]:
        classes = ", ".join(sorted(filter(None, texts))[:30])
        raise ValueError(f"--labels names {unknown[0]!r}, but the classes are {classes}")
    labels, notes = read_categories(distinct, table.name(position), renames)
    return Target(CLASSIFICATION, labels, ~is_blank(labels), notes)


def _are_amounts(known: Array) -> bool:
    """Classes are a few whole numbers that come again and again."""
    different = len(np.unique(known))
    if (known % 1).any() or different > MAX_GRADES:
        return True
    are_scattered = 2 * different > len(known) and np.ptp(known) > 2 * different
    return different > 3 and (different == len(known) or bool(are_scattered))


def read_target(
    reader: NumberReader, position: int, task: str | None, renames: dict[str, str]
) -> Target:
    if task == REGRESSION:
        column = Column(Meaning(NUMBER), reader.read(position))
    elif task is None:
        column = decide(reader, position, remedy="classes")
    if task == CLASSIFICATION or column.meaning.kind != NUMBER:
        return _classes(reader, position, renames, is_asked=task is not None)
    is_known = ~np.isnan(column.values)
    if task is None and not _are_amounts(column.values[is_known]):
        classes = _classes(reader, position, renames, is_asked=True)
        is_named = np.isin(classes.values, [*renames.values()])
        return classes._replace(is_known=classes.is_known & (is_known | is_named))
    if renames:
        raise ValueError(
            "--labels names classes, but the target holds amounts; add --task classification"
        )
    return Target(REGRESSION, column.values, is_known, column.notes)


def natural_order(labels: list[str]) -> list[str]:
    """Sorted with 2 before 10."""

    def key(label: str) -> list[object]:
        pieces = re.split(r"(-?[0-9]{1,18})", label)
        return [int(piece) if index % 2 else piece.casefold() for index, piece in enumerate(pieces)]

    return sorted(sorted(labels), key=key)


def mid_ranks(values: Array) -> Array:
    """Ranks from 1, shared among equals. SciPy's would take longer to import than a small job."""
    _, kinds, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[kinds]
