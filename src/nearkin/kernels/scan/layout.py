"""How rows and queries are laid out for the tiles.

A **panel** is a few rows stored step by step, so that each step is one vector with a lane per row.
A **group** is five queries, stored likewise.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.machine.spans import Span

GROUP = 5
FLOAT_LANES, BYTE_LANES = 16, 32
UNIT, SQUARE, ERROR = range(3)
# A panel's row terms, each a vector with a lane per row.
BASE, ROW_UNIT, ROW_ERROR = range(3)
# A query's side of the test in ``filtered.py``.
QUERY_TERMS = np.dtype(
    [
        ("gain", np.float32),
        ("tolerance", np.float32),
        ("threshold", np.float32),
        ("square", np.float32),
        ("error", np.float64),  # the query's share in how far a key is from its estimate
        ("row_error", np.float64),  # the largest share of any row offered
        ("scale", np.float64),
        ("slack", np.float64),
    ],
    align=True,
)
BLOCK_BYTES = 1 << 17  # of rows, to stay in the second-level cache while the queries pass
NO_ROW_PASSES = np.nan  # the threshold of a query that only fills a group up
INFLATION = 1 + 2.0**-18  # on R and e_x, for the float32 rounding of the test itself


class PackedRows(NamedTuple):
    """Encoded rows, in the shuffled order in which they are scanned."""

    panels: Span
    row_terms: Span  # float32 [panel, BASE | ROW_UNIT | ROW_ERROR, lane]
    places: Span  # int32
    steps: int
    shift: int
    trust: float  # true distances are within this many errors above their keys, or very nearly
