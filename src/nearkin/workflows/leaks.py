"""Naming any input that alone all but gives the target away."""

from dataclasses import replace

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.meanings import CATEGORY, NUMBER
from nearkin.workflows.datasets import Dataset
from nearkin.workflows.groups import value_codes
from nearkin.workflows.splits import RUNS, TIME, Split
from nearkin.workflows.structure import likeness, order_along

_MIN_ROWS, _MAX_ROWS, _MAX_COLUMNS = 30, 5000, 2000
_MIN_LIKENESS = 0.99


def _gives_away(dataset: Dataset, values: Array) -> bool:
    """Whether rows that are neighbours in this column alone have the same target."""
    if values.dtype == object:
        values = np.where((codes := value_codes(values)) < 0, np.nan, codes)
        order = order_along(values)
        is_pair = np.diff(values[order]) == 0
    else:
        order = order_along(values)
        is_pair = np.ones(max(len(order) - 1, 0), bool)
        if dataset.has_classes:  # even a perfect column changes class between the classes
            changes = np.flatnonzero(np.diff(value_codes(dataset.y[order])))
            is_pair[changes[: min(len(np.unique(dataset.y)) - 1, len(order) // 10)]] = False
    pairs = order[:-1][is_pair], order[1:][is_pair]
    return 2 * is_pair.sum() > len(values) and likeness(dataset, pairs) > _MIN_LIKENESS


def find_leaks(dataset: Dataset, split: Split) -> list[str]:
    columns = dataset.features.columns
    if len(dataset.y) < _MIN_ROWS or not 1 < len(columns) <= _MAX_COLUMNS:
        return []
    rows = np.random.default_rng(0).permutation(len(dataset.y))[:_MAX_ROWS]
    sample = replace(dataset, y=dataset.y[rows])
    order = order_along(np.asarray(split.keys)) if split.kind == TIME else np.arange(len(dataset.y))

    def is_clock(values: Array) -> bool:
        """A smooth target is no surprise along time, or along anything that only grows with it."""
        is_smooth = split.kind in (TIME, RUNS) and values.dtype != object
        return bool(
            is_smooth and abs(np.sign(np.diff(values[order][:: len(order) // 50 + 1])).mean()) > 0.9
        )

    return [
        name
        for name, meaning, values in zip(
            columns.names or (), columns.meanings, columns, strict=True
        )
        if meaning.role in (NUMBER, CATEGORY)
        and not is_clock(values)
        and _gives_away(sample, values[rows])
    ]
