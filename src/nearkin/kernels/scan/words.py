"""How byte codes are packed into words, a word to a row, as this processor multiplies them.

**Quads** are four codes in an int32, whose sums cannot overflow. **Pairs** are two in an int16,
which has room for the sum of only a chunk of small codes.
"""

import numpy as np

from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.instructions import HAS_QUAD_PRODUCTS, HAS_SIGNED_PRODUCTS
from nearkin.kernels.machine.vectors import Vector, convert, narrow_zipped, widen_unzipped

MAX_BYTE_WIDTH = 1 << 14
LARGEST_EVEN_CODE = 127  # for minima

if HAS_QUAD_PRODUCTS:
    WORD: type = np.int32
    CHUNK = MAX_BYTE_WIDTH  # coordinates
    LARGEST_CODE = 127
    LARGEST_CHUNK_NORM = np.inf
    FLOAT_UNIT = 1.0  # of ``as_floats``

    @inline
    def as_words(numbers: Vector) -> Vector:
        return numbers

    @inline
    def as_floats(words: Vector) -> Vector:
        return convert(words, np.float32)

    @inline
    def lane_of(row: int) -> int:
        return row

else:
    WORD = np.int16
    CHUNK = 64
    LARGEST_CODE = 90  # 2 × 180 × 90 cannot saturate int16
    LARGEST_CHUNK_NORM = 175.9  # rounding moves a chunk by at most √64 / 2, so it stays within 180
    FLOAT_UNIT = 2.0**-16

    @inline
    def as_words(numbers: Vector) -> Vector:
        return narrow_zipped(numbers)

    @inline
    def as_floats(words: Vector) -> Vector:
        return widen_unzipped(words)

    @inline
    def lane_of(row: int) -> int:
        return row & 16 | (row & 7) << 1 | row >> 3 & 1


QUERY_OFFSET = 0 if HAS_SIGNED_PRODUCTS else LARGEST_CODE  # raises a query's codes to be unsigned
WORD_CODES = np.dtype(WORD).itemsize
CHUNK_STEPS = 1 + CHUNK // WORD_CODES
