"""Prediction intervals, from the errors on rows that a model did not learn from.

This is split conformal prediction. Errors are measured in the spread of each row's neighbours, so
an interval is wider where they disagree.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array


class Calibration(NamedTuple):
    errors: Array  # actual less predicted
    spreads: Array

    def take(self, rows: Any) -> Calibration:
        return Calibration(self.errors[rows], self.spreads[rows])

    def is_enough_for(self, coverage: float) -> bool:
        return len(self.errors) >= rows_needed(coverage)

    def bounds(self, spreads: Array, coverage: float) -> tuple[Array, Array]:
        """What to add to predictions with these spreads, for each end of their intervals."""
        if not 0 < coverage < 1:
            raise ValueError(
                f"an interval's coverage is between 0 and 1, such as 0.9, not {coverage:g}"
            )
        if not self.is_enough_for(coverage):
            raise ValueError(
                f"an interval of {coverage:g} needs {rows_needed(coverage):,} tested rows, and "
                f"this model has {len(self.errors):,}; ask for a smaller one"
            )
        floor = self.spreads.mean() / 2 or 1.0  # neighbours that agree can still be wrong
        scores = np.sort(self.errors / (self.spreads + floor))
        outside = max(int((len(scores) + 1) * (1 - coverage) / 2 + 1e-9), 1)  # on each side
        return min(scores[outside - 1], 0) * (spreads + floor), max(scores[-outside], 0) * (
            spreads + floor
        )


def rows_needed(coverage: float) -> int:
    return math.ceil(round(2 / (1 - coverage) - 1, 6))
