"""The one place that chooses a processor's instructions. Each has a portable form."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nearkin.kernels.machine.bitmasks import count_bits, set_lanes
from nearkin.kernels.machine.cache import has_feature
from nearkin.kernels.machine.compiler import inline
from nearkin.kernels.machine.internals import processor
from nearkin.kernels.machine.spans import Span, element_pointer
from nearkin.kernels.machine.vectors import Vector, call_llvm, convert, gather, load, shuffle, store

# Arm's instruction multiplies signed bytes by signed ones. The others need one side unsigned.
HAS_SIGNED_PRODUCTS = has_feature("dotprod")
# Whether a lane sums the products of four bytes in one instruction.
HAS_QUAD_PRODUCTS = has_feature("avx512vnni") or has_feature("avxvnni") or HAS_SIGNED_PRODUCTS
# Or at least of two, which still beats float32.
HAS_BYTE_PRODUCTS = HAS_QUAD_PRODUCTS or has_feature("avx2")
# The lanes of four bytes whose sums for five queries fit in the registers.
QUAD_LANES = 32 if has_feature("avx512vnni") else 16


def _half(builder: Any, vector: Any, half: int) -> Any:
    size = vector.type.count // 2
    return shuffle(builder, vector, vector, range(size * half, size * half + size))


def _quad_instruction(builder: Any, so_far: Any, query: Any, rows: Any) -> Any:
    if HAS_SIGNED_PRODUCTS:
        factors = (builder.bitcast(one, ir.VectorType(ir.IntType(8), 16)) for one in (query, rows))
        return call_llvm(
            builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", so_far.type, so_far, *factors
        )
    name = f"llvm.x86.avx512.vpdpbusd.{32 * so_far.type.count}"  # AVX-VNNI goes by this name too
    return call_llvm(builder, name, so_far.type, so_far, query, rows)


def _quad_sums(builder: Any, *operands: Any) -> Any:
    """One instruction for each register of the operands."""
    lanes = operands[0].type.count
    if lanes == (4 if HAS_SIGNED_PRODUCTS else QUAD_LANES // 2):
        return _quad_instruction(builder, *operands)
    low, high = (
        _quad_sums(builder, *(_half(builder, one, half) for one in operands)) for half in range(2)
    )
    return shuffle(builder, low, high, range(lanes))


def _avx2_sums(builder: Any, so_far: Any, *factors: Any) -> Any:
    as_bytes = ir.VectorType(ir.IntType(8), 32)
    halves = [
        call_llvm(
            builder,
            "llvm.x86.avx2.pmadd.ub.sw",
            ir.VectorType(ir.IntType(16), 16),
            *(builder.bitcast(_half(builder, factor, half), as_bytes) for factor in factors),
        )
        for half in range(2)
    ]
    return builder.add(so_far, shuffle(builder, halves[0], halves[1], range(32)))


def _portable_sums(builder: Any, so_far: Any, unsigned: Any, signed: Any) -> Any:
    bits = signed.type.element.width
    down = signed.type([bits - 8] * signed.type.count)
    for above in range(0, bits, 8):
        up = signed.type([above] * signed.type.count)
        one = builder.lshr(builder.shl(unsigned, up), down)
        other = builder.ashr(builder.shl(signed, up), down)
        so_far = builder.add(so_far, builder.mul(one, other))
    return so_far


def _sums(builder: Any, so_far: Any, unsigned: Any, signed: Any) -> Any:
    if signed.type.element.width == 32:
        native = _quad_sums if HAS_QUAD_PRODUCTS else None
    else:
        native = _avx2_sums if has_feature("avx2") else None
    return (native or _portable_sums)(builder, so_far, unsigned, signed)


def _in_every_lane(builder: Any, four_bytes: Any, like: Any) -> Any:
    word = builder.bitcast(four_bytes, ir.VectorType(ir.IntType(32), 1))
    words = like.type.count * like.type.element.width // 32
    return builder.bitcast(shuffle(builder, word, word, [0] * words), like.type)


@intrinsic
def add_byte_products(typer: Any, so_far: Any, signed: Any, unsigned: Any) -> Any:
    """To each of its int16 or int32 lanes, add the dot product of its signed bytes with others.

    ``unsigned`` is an int32, and holds a pair twice, since a 32-bit broadcast is a plain load.
    With ``HAS_SIGNED_PRODUCTS``, its bytes are signed too.
    AVX2 saturates where the portable form wraps: callers keep each pair's sum within int16.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _sums(builder, args[0], _in_every_lane(builder, args[2], args[1]), args[1])

    return so_far(so_far, signed, types.int32), generate


@intrinsic
def add_byte_minima(typer: Any, so_far: Any, signed: Any, others: Any) -> Any:
    """As ``add_byte_products``, but all bytes are signed, and the smaller of each two is summed."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words, as_bytes = (
            args[1].type,
            ir.VectorType(ir.IntType(8), signed.lanes * signed.dtype.bitwidth // 8),
        )
        one = builder.bitcast(_in_every_lane(builder, args[2], args[1]), as_bytes)
        other = builder.bitcast(args[1], as_bytes)
        smaller = builder.select(builder.icmp_signed("<", one, other), one, other)
        ones = builder.bitcast(as_bytes([1] * as_bytes.count), words)
        return _sums(builder, args[0], ones, builder.bitcast(smaller, words))

    return so_far(so_far, signed, types.int32), generate


@intrinsic
def pause(typer: Any) -> Any:
    """Tell the processor that this loop only waits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if processor()[0].startswith("x86_64"):
            call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())
        return context.get_dummy_value()

    return types.none(), generate


# On int64 elements that threads share. What a thread wrote before it changed one, a thread that has
# read the change can see.


@intrinsic
def read_shared(typer: Any, span: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(element_pointer(context, builder, span, *args), "seq_cst", 8)

    return types.int64(span, types.int64), generate


@intrinsic
def add_shared(typer: Any, span: Any, index: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = element_pointer(context, builder, span, *args[:2])
        return builder.atomic_rmw("add", pointer, args[2], "seq_cst")

    return types.int64(span, types.int64, types.int64), generate


@intrinsic
def swap_shared(typer: Any, span: Any, index: Any, old: Any, new: Any) -> Any:
    """Write ``new`` if the element is still ``old``, and say whether it was."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = element_pointer(context, builder, span, *args[:2])
        return builder.extract_value(builder.cmpxchg(pointer, *args[2:], "seq_cst"), 1)

    return types.boolean(span, types.int64, types.int64, types.int64), generate


@intrinsic
def _compress(typer: Any, vector: Any, bitmask: Any) -> Any:
    """Of eight lanes, those whose bits are set, moved to the front."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.bitcast(
            builder.trunc(args[1], ir.IntType(8)), ir.VectorType(ir.IntType(1), 8)
        )
        lane = f"{'f' if vector.is_float else 'i'}{vector.dtype.bitwidth}"
        name = f"llvm.x86.avx512.mask.compress.v8{lane}"
        return call_llvm(builder, name, args[0].type, args[0], args[0], mask)

    return vector(vector, types.int64), generate


if has_feature("avx512vl"):

    @inline
    def chosen(values: Span, first: int, bitmask: int) -> Vector:
        return _compress(load(values, first, 8), bitmask)

else:

    @inline
    def chosen(values: Span, first: int, bitmask: int) -> Vector:
        return gather(values, convert(set_lanes(bitmask), np.int64), first)


@inline
def append_chosen(target: Span, count: int, values: Span, bitmask: int) -> int:
    """Append those of 32 values whose bits are set. ``target`` needs 8 to spare."""
    second, third = count + count_bits(bitmask & 0xFF), count + count_bits(bitmask & 0xFFFF)
    store(target, count, chosen(values, 0, bitmask))
    store(target, second, chosen(values, 8, bitmask >> 8))
    store(target, third, chosen(values, 16, bitmask >> 16))
    store(target, count + count_bits(bitmask & 0xFFFFFF), chosen(values, 24, bitmask >> 24))
    return count + count_bits(bitmask)
