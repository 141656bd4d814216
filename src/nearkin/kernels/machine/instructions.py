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


@intrinsic
def byte_products(typer: Any, unsigned_pair: Any, signed_pairs: Any) -> Any:
    """For each of 32 int16 lanes, the dot product of its two signed bytes with two unsigned ones.

    ``unsigned_pair`` is an int32 that holds its pair twice, since a 32-bit broadcast is a plain
    load. AVX2 saturates where the portable form wraps: callers keep each result within int16.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pair = builder.bitcast(args[0], ir.VectorType(ir.IntType(32), 1))
        unsigned = builder.bitcast(shuffle(builder, pair, pair, [0] * 16), args[1].type)
        products = _avx2_products if has_byte_products() else _portable_products
        return products(builder, unsigned, args[1])

    return signed_pairs(types.int32, signed_pairs), generate


@intrinsic
def pause_and_read(typer: Any, span: Any) -> Any:
    """Read a span's first element as another thread may have left it, in a waiting loop."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if processor()[0].startswith("x86_64"):
            call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())
        first = element_pointer(context, builder, span, args[0], ir.IntType(64)(0))
        return builder.load_atomic(first, "monotonic", 8)

    return types.int64(span), generate
