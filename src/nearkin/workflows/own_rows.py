"""Recognising the training table, whose rows must be answered without themselves."""

import numpy as np

from nearkin.arrays import Array
from nearkin.columns.meanings import Columns
from nearkin.learn.auto.parts import Parts
from nearkin.workflows.structure import cell_hashes

_MIN_ROWS = 20  # fewer could be new rows that happen to equal old ones
_MIN_SHARE = 0.95


class OwnRows:
    """Finds each row of a table among a model's training rows."""

    def __init__(self, parts: Parts, first: Columns) -> None:
        """``first`` has the table's first rows."""
        self._numbers, self._hashes = parts.rows, cell_hashes(parts.columns)
        self._order = np.argsort(self._hashes, kind="stable")
        count, hashes = len(first[0]), cell_hashes(first)
        expected = np.searchsorted(self._numbers, count)
        is_enough = count >= min(_MIN_ROWS, self._numbers[-1] + 1) and len(self._numbers) > 1
        self._is_in_order = (self._in_place(hashes, 0) >= 0).sum() >= max(_MIN_SHARE * expected, 2)
        # In another order, only rows that seldom repeat can be told from new ones.
        is_reordered = (self._anywhere(hashes) >= 0).mean() >= _MIN_SHARE and (
            len(np.unique(self._hashes)) >= 0.8 * len(self._hashes)
        )
        self.is_training_table = bool(is_enough and (self._is_in_order or is_reordered))

    def _in_place(self, hashes: Array, start: int) -> Array:
        numbers = start + np.arange(len(hashes))
        places = np.searchsorted(self._numbers, numbers).clip(max=len(self._numbers) - 1)
        return np.where(
            (self._numbers[places] == numbers) & (self._hashes[places] == hashes), places, -1
        )

    def _anywhere(self, hashes: Array) -> Array:
        ranks = np.searchsorted(self._hashes, hashes, sorter=self._order)
        places = self._order[ranks.clip(max=len(self._order) - 1)]
        return np.where(self._hashes[places] == hashes, places, -1)

    def find(self, columns: Columns, start: int) -> Array:
        """For rows from number ``start`` on, their positions among the training rows, or -1."""
        hashes = cell_hashes(columns)
        return self._in_place(hashes, start) if self._is_in_order else self._anywhere(hashes)
