"""The distance from each of some queries to every stored row."""

import numpy as np

from nearkin.kernels.distance.layout import (
    BATCH,
    TILE_QUERIES,
    TILE_ROWS,
    TILE_SIZE,
    DistanceComputer,
    Rows,
)
from nearkin.kernels.distance.measuring import estimate, measure
from nearkin.kernels.machine.bitmasks import bits
from nearkin.kernels.machine.compiler import inline, kernel
from nearkin.kernels.machine.spans import Span, part, stack_scratch
from nearkin.kernels.machine.vectors import convert, lane_numbers, load, store

_ESTIMATE_ROUNDING = 2.0**-47  # per column: over twice what a float64 estimate is lowered by


@inline
def _may_round_otherwise(estimates: Span, width: int) -> bool:
    """Whether some exact value above these float64 estimates could be another float32."""
    lows = load(estimates, 0, TILE_ROWS)
    highs = lows * (1 + (width + 16) * _ESTIMATE_ROUNDING)
    return bits(convert(lows, np.float32) != convert(highs, np.float32)) != 0


@kernel
def measure_all(
    computer: DistanceComputer, queries: Rows, start: int, stop: int, matrix: Span
) -> None:
    """Fill ``matrix`` from a range of queries and every stored row.

    For a float32 matrix of Euclidean distances to float64 rows, the computer may have an
    estimator. Its value is kept wherever the exact one would round to the same float32.
    """
    count = len(matrix) // (stop - start)
    places, distances = stack_scratch(np.int64, TILE_ROWS), stack_scratch(np.float64, TILE_SIZE)
    for group in range(start, stop, TILE_QUERIES):
        group_end = min(group + TILE_QUERIES, stop)
        for first in range(0, count, TILE_ROWS):
            size = min(TILE_ROWS, count - first)
            store(places, 0, lane_numbers(np.int64, TILE_ROWS) + first)
            estimate(computer, queries, group, group_end, part(places, 0, size), distances)
            for query in range(group, group_end):
                source, target = (query - group) * TILE_ROWS, (query - start) * count + first
                found = part(distances, source, TILE_ROWS)
                for index in range(size, TILE_ROWS):
                    found[index] = 0.0
                if computer.estimator and _may_round_otherwise(found, computer.width):
                    measure(computer, queries, query, part(places, 0, size), found)
                for index in range(0, size & -BATCH, BATCH):
                    values = load(distances, source + index, BATCH)
                    store(matrix, target + index, convert(values, matrix))
                for index in range(size & -BATCH, size):
                    matrix[target + index] = distances[source + index]
