"""Marks: the results of comparisons as the bits of an integer, lane 0 in the lowest."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nearkin.kernels.machine.vectors import (
    REGISTER_BITS,
    VectorType,
    broadcast,
    comparison,
    shuffle,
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
            marks = word(0)
            for first in range(0, vector.lanes, piece):
                values = shuffle(builder, args[0], args[0], range(first, first + piece))
                mask = comparison(symbol)(builder, vector, values, limits)
                some = builder.zext(builder.bitcast(mask, ir.IntType(piece)), word)
                # An empty assembly statement stops LLVM from packing the masks together, slowly.
                some = builder.asm(ir.FunctionType(word, [word]), "", "=r,0", [some], False)
                marks = builder.or_(marks, builder.shl(some, word(first)))
            return marks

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
def set_lanes(typer: Any, marks: Any) -> Any:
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
