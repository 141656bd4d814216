"""The one place that chooses a processor's instructions. Each has a portable form."""

from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nearkin.kernels.machine.cache import processor
from nearkin.kernels.machine.spans import element_pointer
from nearkin.kernels.machine.vectors import call_llvm, shuffle


@cache
def has_byte_products() -> bool:
    """Whether ``byte_products`` is a single instruction, and so faster than float32."""
    return "+avx2" in processor()[2].split(",")


def _avx2_products(builder: Any, unsigned: Any, signed: Any) -> Any:
    halves = [
        call_llvm(
            builder,
            "llvm.x86.avx2.pmadd.ub.sw",
            ir.VectorType(ir.IntType(16), 16),
            *(
                builder.bitcast(
                    shuffle(builder, operand, operand, range(start, start + 16)),
                    ir.VectorType(ir.IntType(8), 32),
                )
                for operand in (unsigned, signed)
            ),
        )
        for start in (0, 16)
    ]
    return shuffle(builder, halves[0], halves[1], range(32))


def _portable_products(builder: Any, unsigned: Any, signed: Any) -> Any:
    eight = signed.type([8] * 32)
    low = builder.mul(
        builder.lshr(builder.shl(unsigned, eight), eight),
        builder.ashr(builder.shl(signed, eight), eight),
    )
    return builder.add(low, builder.mul(builder.lshr(unsigned, eight), builder.ashr(signed, eight)))


def _products(builder: Any, unsigned: Any, signed: Any) -> Any:
    products = _avx2_products if has_byte_products() else _portable_products
    return products(builder, unsigned, signed)


def _in_every_lane(builder: Any, twice: Any, like: Any) -> Any:
    pair = builder.bitcast(twice, ir.VectorType(ir.IntType(32), 1))
    return builder.bitcast(shuffle(builder, pair, pair, [0] * 16), like.type)


@intrinsic
def byte_products(typer: Any, unsigned_pair: Any, signed_pairs: Any) -> Any:
    """For each of 32 int16 lanes, the dot product of its two signed bytes with two unsigned ones.

    ``unsigned_pair`` is an int32 that holds its pair twice, since a 32-bit broadcast is a plain
    load. AVX2 saturates where the portable form wraps: callers keep each result within int16.
    """
    return signed_pairs(types.int32, signed_pairs), lambda context, builder, _, args: _products(
        builder, _in_every_lane(builder, *args), args[1]
    )


@intrinsic
def byte_minima(typer: Any, pair: Any, pairs: Any) -> Any:
    """As ``byte_products``, but all bytes are signed, and the smaller of each two is summed."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        one, other = (
            builder.bitcast(side, ir.VectorType(ir.IntType(8), 64))
            for side in (_in_every_lane(builder, *args), args[1])
        )
        smaller = builder.select(builder.icmp_signed("<", one, other), one, other)
        return _products(
            builder, args[1].type([0x101] * 32), builder.bitcast(smaller, args[1].type)
        )

    return pairs(types.int32, pairs), generate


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
