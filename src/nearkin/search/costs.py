"""The cost model: how many processor cycles each piece of work takes.

The planner chooses engines by these, and tasks are sized by them. No answer depends on any: the
constants that proofs depend on stand beside the proofs.

The figures are round numbers from timings on one core with AVX-512. ``benchmarks/costs.py``
times the main ones, and prints each beside its model. Within a factor of two is close enough,
since the planner tries the data itself where the choice is close.
"""

from typing import NamedTuple

from nearkin.arrays import Array
from nearkin.kernels.machine.instructions import HAS_QUAD_PRODUCTS, QUAD_LANES
from nearkin.kernels.machine.vectors import REGISTER_BITS
from nearkin.kernels.tree.layout import LEAF_LANES
from nearkin.search.metric_table import Definition


class Linear(NamedTuple):
    """A cost that grows with the rows' width."""

    per_column: float
    fixed: float

    def at(self, width: float) -> float:
        return self.per_column * width + self.fixed


# Python and threads
CALL = 100_000_000  # the most work in one call of a kernel, so that Ctrl-C is soon heard
MIN_TASK = 5_000_000  # repays the Python around a scan's task
TREE_TASK = 12_000_000  # a thread gets another task of a tree search for each so much
PREPARING = 600_000  # the Python around building any engine
MIN_TRIED = 20_000_000  # a smaller job cannot win back a trial
WAKING = 125_000  # a thread and handing it a task, one thread after another

# The exact function
EXACT_PAIR = Linear(0.45, 4)  # Euclidean, with a batch of queries; a metric's cost scales the width
ESTIMATED_PAIR = Linear(16 / REGISTER_BITS, 7)  # per byte of a row
SPARSE_PAIR = Linear(20, 50)  # per stored value of a row

READING = 0.2  # a byte that is not in the cache; this bounds a few queries, not their arithmetic
TAKING = Linear(0.6, 12)  # copying a row of so many bytes from among others into new memory
LISTING = 12  # an allowed row, found among the flags
EXCLUDED = 200  # a row that is near enough but not allowed, with those that came before it

# Result sets
KEEPING = 60  # a row, each time that it is among the best k so far
OPENING = 650  # and closing a query's result set in a scan
SORTING = 30  # a pair of a radius search

# Trees
TREE_STEP = Linear(17, 55)  # bounding a node's children, or reading a leaf
PACKET_STEP = 1000  # a leaf, for a packet of queries
JOIN_CANDIDATE = 2  # for one query of a group
TREE_QUERY = Linear(50, 0)  # putting a query in order with the others
TREE_LEVEL = Linear(1.2, 4)  # building, per row and binary split
_RADIUS_K = 50  # a radius is taken to hold about so many rows

# Filtered scans
FLOAT_PRODUCT = 1 / 12  # one multiply-add in a float32 tile
FLOAT_PAIR = Linear(FLOAT_PRODUCT, 1.2)
BYTE_PAIR = Linear(1 / 64, 0.45) if HAS_QUAD_PRODUCTS and QUAD_LANES > 16 else Linear(1 / 38, 0.9)
CANDIDATE = Linear(1.5, 150)  # a row that gets through a filter
NEIGHBOR = Linear(2, 170)  # a row of the answer, with the candidates that it displaced
ENCODING = Linear(2, 30)  # a row
CELL = Linear(FLOAT_PRODUCT / 2, 1.5)  # a point's score for a cell

# The inverted index, per query
INVERTED_ROW, POSTING, INVERTED_QUERY = 2, 3, 10_000

# k-means, per row
CENTRING = Linear(1, 30)
SQUARE_TO_CENTRE = Linear(1, 4)
SUMMING = Linear(2, 20)
SEEDING = Linear(1, 8)  # for each new centre
ASSIGNING = Linear(FLOAT_PRODUCT, 30)  # per value of the centres, when no bound helps
SILHOUETTE_PAIR = Linear(0.5, 2)


def tree_build(size: int, width: int, leaf_size: int = LEAF_LANES) -> float:
    return size * TREE_LEVEL.at(width) * (size // leaf_size + 1).bit_length()


def tree_steps(size: int, width: float, k: int) -> float:
    """About how many steps a query takes among uniform points, which are a tree's worst case."""
    # The leaves that a ball of k rows touches, where a leaf holds about 20.
    leaves = (1 + 0.98 * (max(k, 1) / 20) ** (1 / width)) ** min(width, 64)
    return min(leaves + size.bit_length() / 2, size / 16 + 2)


def tree_query(size: int, width: int, k: int) -> float:
    steps = tree_steps(size, width, k or _RADIUS_K)
    return steps * TREE_STEP.at(width) + KEEPING * k + TREE_QUERY.at(width)


def exact_pair(metric: Definition, width: int) -> float:
    return EXACT_PAIR.at(width * metric.cost(width))


def unfiltered_pair(metric: Definition, rows: Array) -> float:
    width = rows.shape[1]
    if metric.has_estimate(width):
        return ESTIMATED_PAIR.at(width * max(rows.itemsize, 4))
    return exact_pair(metric, width)


def unfiltered_query(metric: Definition, rows: Array, k: int) -> float:
    keeping = KEEPING * k * (len(rows) // max(k, 8) + 1).bit_length()
    return len(rows) * unfiltered_pair(metric, rows) + keeping + OPENING


def filtered_pair(width: int, in_bytes: bool) -> float:
    return (BYTE_PAIR if in_bytes else FLOAT_PAIR).at(width)


def filtered_query(size: int, width: int, k: int, in_bytes: bool) -> float:
    """A query whose filter works well, and lets about three rows too many through."""
    return size * filtered_pair(width, in_bytes) + (k + 3) * NEIGHBOR.at(width) + OPENING


def encoding(size: int, width: int) -> float:
    return size * ENCODING.at(width)


def cell_count(size: int) -> int:
    return int(size**0.5 / 1.5) + 1


def partitioning(size: int, width: int) -> float:
    """One pass finds each row's cell, and another each cell's reach."""
    return 2.5 * (size * cell_count(size) * CELL.at(width) + encoding(size, width)) + 10 * PREPARING


def cell_query(size: int, scanned: int, width: int, k: int, in_bytes: bool) -> float:
    return filtered_query(scanned, width, k, in_bytes) + 2 * cell_count(size) * CELL.at(width)
