"""Multiplying rows by a learned matrix."""

from nearkin.kernels.machine.compiler import auto_vectorised
from nearkin.kernels.machine.spans import Span, part


@auto_vectorised
def apply_map(rows: Span, width: int, matrix: Span, mapped: Span) -> None:
    """``mapped += rows @ matrix``, summed in one order whatever the batch, as a BLAS would not."""
    columns = len(matrix) // width
    for row in range(len(rows) // width):
        target = part(mapped, row * columns, columns)
        for axis in range(width):
            value, direction = rows[row * width + axis], part(matrix, axis * columns, columns)
            for column in range(columns):
                target[column] += value * direction[column]
