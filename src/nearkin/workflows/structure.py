"""Finding out whether a table's rows are independent, or hang together in time, runs or copies.

A shuffled test puts related rows on both sides, and nearest neighbours then only have to look
the answer up.
"""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.meanings import DATE, NUMBER, TEXT
from nearkin.learn.auto.features import Feature, encode
from nearkin.learn.auto.geometry import Geometry
from nearkin.learn.metric_learning import others_nearest
from nearkin.search.equal_rows import row_hashes
from nearkin.search.index import Index
from nearkin.workflows.datasets import Dataset
from nearkin.workflows.groups import value_codes
from nearkin.workflows.targets import mid_ranks

_MIN_ROWS, _MIN_TIMES = 40, 10
_MIN_LIKENESS = 0.3  # of neighbours in time, where 0 is chance and 1 is equal
_NEAR_ROWS = 3  # rows this close in the file are next to each other
_MIN_NEXT_SHARE = 0.15  # of rows, beyond chance, whose nearest neighbour is next to them
_MAX_EXAMINED, _MAX_ASKED = 30_000, 1000
_RUNS, _RUNS_PER_CLASS = 25, 10
_MIN_COPIED_SHARE, _MIN_COPIES, _MIN_ORIGINALS = 0.03, 5, 20
_BIRTH_NAME = re.compile("birth|born|dob", re.IGNORECASE)
_TIME_NAME = re.compile("year|yr|date|time|timestamp|period|quarter|month|week|day", re.IGNORECASE)


def likeness(dataset: Dataset, pairs: tuple[Array, Array]) -> float:
    """How alike these pairs of rows are in the target: 0 for chance, and 1 for equal."""
    one, other = pairs
    if dataset.has_classes:
        codes = value_codes(dataset.y)
        chance = 1 - ((np.bincount(codes) / len(codes)) ** 2).sum()
        return 1 - (codes[one] != codes[other]).mean() / chance if chance else 0.0
    ranks = mid_ranks(dataset.y)
    return 1 - ((ranks[one] - ranks[other]) ** 2).mean() / (2 * ranks.var()) if ranks.var() else 0.0


def order_along(values: Array) -> Array:
    """The rows that have a value, sorted by it, with ties in no order of the file's."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(values)))
    return rows[np.argsort(values[rows], kind="stable")]


def _is_sorted(values: Array) -> bool:
    steps = np.diff(values[~np.isnan(values)])
    return bool((steps >= 0).all() or (steps <= 0).all())


def _points(dataset: Dataset, rows: Array) -> Array | None:
    """These rows by their plain columns, less any that they are merely sorted by."""
    columns = dataset.features.columns.take(rows)
    described = [
        (Feature.fit("", meaning, values), values)
        for meaning, values in zip(columns.meanings, columns, strict=True)
        if meaning.role != TEXT and not (meaning.role == NUMBER and _is_sorted(values))
    ]
    described = [pair for pair in described if not pair[0].has_codewords]
    if not described:
        return None
    encoded = encode([feature for feature, _ in described], [values for _, values in described])
    return Geometry.fit("zscore", "euclidean", encoded).dense(encoded)


def _class_stretches(dataset: Dataset, order: Array) -> list[Array]:
    """The rows of each class if they are sorted by class, or else all of them."""
    if dataset.has_classes:
        codes = value_codes(dataset.y[order])
        if len(ends := np.flatnonzero(np.diff(codes)) + 1) == codes.max():
            return np.split(order, ends)
    return [order]


def _are_neighbours_next(dataset: Dataset, order: Array) -> bool:
    """Whether a row's nearest neighbour is next to it in this order, more than sorting explains."""
    order, random = order[:_MAX_EXAMINED], np.random.default_rng(0)
    if (points := _points(dataset, order)) is None:
        return False
    mixed = random.permutation(len(points))  # so that ties do not favour any place
    asked = np.arange(min(len(points), _MAX_ASKED))
    distances, found = others_nearest(Index(points[mixed]), points[mixed], asked, 1)
    is_next = (abs(mixed[found[:, 0]] - mixed[asked]) <= _NEAR_ROWS) & (distances[:, 0] > 0)
    chance = min(2 * _NEAR_ROWS * len(_class_stretches(dataset, order)) / len(order), 1)
    noise = 4 * (chance / len(asked)) ** 0.5
    return bool(is_next.mean() - chance > max(_MIN_NEXT_SHARE, noise))


def find_time(dataset: Dataset) -> int | None:
    """Among the used columns, the dates along which neighbouring rows are the most alike."""
    columns, scores = dataset.features.columns, {}
    for index, (meaning, values) in enumerate(zip(columns.meanings, columns, strict=True)):
        name = dataset.table.name(dataset.features.positions[index])
        is_counted_time = (
            meaning.kind == NUMBER and _TIME_NAME.fullmatch(name) and _is_sorted(values)
        )
        if not (is_counted_time or (meaning.kind == DATE and not _BIRTH_NAME.search(name))):
            continue
        order = order_along(values)
        if (
            len(order) < max(_MIN_ROWS, 0.9 * len(values))
            or len(np.unique(values[order])) < _MIN_TIMES
        ):
            continue
        score = likeness(dataset, (order[:-1], order[1:]))
        if score > max(_MIN_LIKENESS, 3 / len(order) ** 0.5) or _are_neighbours_next(
            dataset, order
        ):
            scores[index] = score
    return max(scores, key=scores.__getitem__, default=None)


def find_runs(dataset: Dataset) -> Array | None:
    """If rows are like the rows beside them, a number for each stretch of the table."""
    rows = np.arange(len(dataset.y))
    is_merely_sorted = not dataset.has_classes and _is_sorted(dataset.y)
    if len(rows) < _MIN_ROWS or is_merely_sorted or not _are_neighbours_next(dataset, rows):
        return None
    stretches, starts = _class_stretches(dataset, rows), np.zeros(len(rows), int)
    for stretch in stretches:
        size = max(len(stretch) // (_RUNS if len(stretches) == 1 else _RUNS_PER_CLASS), 4)
        points = _points(dataset, stretch)
        jumps = (
            np.zeros(len(stretch)) if points is None else abs(np.diff(points, axis=0)).sum(axis=1)
        )
        starts[stretch[0]] = 1
        # Each cut is at the largest jump nearby, which is where one run ends and another starts.
        for first in range(size // 2, len(stretch) - size, size):
            starts[stretch[first + jumps[first : first + size].argmax() + 1]] = 1
    return np.cumsum(starts)


def _column_hashes(values: Array) -> Array:
    if values.dtype == object:
        return np.fromiter(map(hash, values), np.int64, len(values)).view(np.uint64)
    return row_hashes(np.nan_to_num(values.reshape(len(values), -1), nan=np.pi))


def cell_hashes(columns: Iterable[Array], random: np.random.Generator | None = None) -> Array:
    """A number for each row's values; with ``random``, after each column is shuffled alone."""
    hashes: Any = np.uint64(0)
    for values in map(_column_hashes, columns):
        shuffled = values if random is None else random.permutation(values)
        hashes = (shuffled + hashes) * np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> 29
    return hashes


def find_copies(dataset: Dataset) -> Array | None:
    """If more rows are equal than chance would make them, each row's first equal."""
    columns, count = dataset.features.columns, len(dataset.y)
    _, firsts, codes = np.unique(cell_hashes(columns), return_index=True, return_inverse=True)
    copies = count - len(firsts)
    if copies < max(_MIN_COPIED_SHARE * count, _MIN_COPIES) or len(firsts) < _MIN_ORIGINALS:
        return None
    by_chance = count - len(np.unique(cell_hashes(columns, np.random.default_rng(0))))
    # Rows that only happen to be equal often differ in their targets.
    whole_copies = count - len(np.unique(cell_hashes([*columns, dataset.y.astype(object)])))
    return firsts[codes] if by_chance < copies / 4 and whole_copies > 0.8 * copies else None
