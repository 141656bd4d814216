"""Bitmasks: the results of comparisons as the bits of an integer, lane 0 in the lowest."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.spans import Span
from nearkin.kernels.machine.vectors import (
    REGISTER_BITS,
    VectorType,
    broadcast,
    comparison,
    shuffle,
    store,
)


@intrinsic
def bits(typer: Any, mask: Any) -> Any:
    return types.int64(mask), lambda context, builder, signature, args: builder.zext(
        builder.bitcast(args[0], ir.IntType(mask.lanes)), ir.IntType(64)
    )


def _marker(symbol: str) -> Any:
    def define(typer: Any, vector: Any, limit: Any) -> Any:
        piece = min(vector.lanes, REGISTER_BITS // vector.dtype.bitwidth)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            limits = broadcast(context, builder, args[1], limit, VectorType(vector.dtype, piece))
            word = ir.IntType(64)
            bitmask = word(0)
            for first in range(0, vector.lanes, piece):
                values = shuffle(builder, args[0], args[0], range(first, first + piece))
                mask = comparison(symbol)(builder, vector, values, limits)
                some = builder.zext(builder.bitcast(mask, ir.IntType(piece)), word)
                # An empty assembly statement stops LLVM from packing the masks together, slowly.
                some = builder.asm(ir.FunctionType(word, [word]), "", "=r,0", [some], False)
                bitmask = builder.or_(bitmask, builder.shl(some, word(first)))
            return bitmask

        return types.int64(vector, limit), generate

    return intrinsic(define)


# ``bits(vector <= limit)`` and its kin for the hottest loops, a register at a time.
bits_at_most, bits_below, bits_above = _marker("<="), _marker("<"), _marker(">")


@intrinsic
def lowest_bit(typer: Any, number: Any) -> Any:
    """The position of the lowest set bit."""
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(
        args[0], cgutils.false_bit
    )


@intrinsic
def count_bits(typer: Any, number: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])


# For each 8-bit mask, its set lanes first.
_SET_LANES = bytes(
    lane for mask in range(256) for lane in sorted(range(8), key=lambda lane: ~mask >> lane & 1)
)


@intrinsic
def set_lanes(typer: Any, bitmask: Any) -> Any:
    """Eight int32 lanes that start with the positions of the set bits among the lowest eight."""
    vector = VectorType(types.int32, 8)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table = context.insert_unique_const(
            builder.module, "nearkin.set_lanes", cgutils.make_bytearray(_SET_LANES)
        )
        rows = builder.bitcast(table, ir.VectorType(ir.IntType(8), 8).as_pointer())
        row = builder.gep(rows, [builder.and_(args[0], args[0].type(255))])
        return builder.zext(builder.load(row, align=1), context.get_value_type(vector))

    return vector(types.int64), generate


# A store whose address waits on a comparison holds up every load after it on many machines, so
# callers gather a whole bitmask before they list any of it.
BITMASK_SIZE = 64


@inline
def append_set_bits(places: Span, count: int, bitmask: int, first: int, length: int) -> int:
    """Append ``first`` plus each set bit below ``length``. ``places`` needs 8 to spare."""
    bitmask &= (2 << length - 1) - 1
    for shift in range(0, length, 8):
        store(places, count, set_lanes(bitmask >> shift) + (first + shift))
        count += count_bits(bitmask >> shift & 255)
    return count
