"""Widening the narrow types that rows are stored in: int8, uint8, and float16 held as uint16."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nearkin.kernels.machine.cache import has_feature
from nearkin.kernels.machine.vectors import VectorType

# Without one of these, LLVM would call a library function that may not be there.
_CONVERTS_HALVES = has_feature("f16c") or has_feature("neon")
_EXPONENT_STEP = (127 - 15) << 23  # from float16's bias to float32's


def _from_halves(builder: Any, halves: Any, floats: Any) -> Any:
    if _CONVERTS_HALVES:
        return builder.fpext(
            builder.bitcast(halves, ir.VectorType(ir.HalfType(), floats.count)), floats
        )
    words = ir.VectorType(ir.IntType(32), floats.count)

    def each(value: int) -> Any:
        return words([value] * floats.count)

    signed = builder.sext(halves, words)
    size = builder.and_(signed, each(0x7FFF))
    is_special = builder.icmp_signed(">=", size, each(0x7C00))
    step = builder.select(is_special, each(2 * _EXPONENT_STEP), each(_EXPONENT_STEP))
    normal = builder.add(builder.shl(size, each(13)), step)
    small = builder.fmul(builder.sitofp(size, floats), floats([2.0**-24] * floats.count))
    is_small = builder.icmp_signed("<", size, each(0x400))
    unsigned = builder.select(is_small, builder.bitcast(small, words), normal)
    return builder.bitcast(builder.or_(unsigned, builder.and_(signed, each(-(2**31)))), floats)


@intrinsic
def as_float(typer: Any, vector: Any) -> Any:
    """Stored values as floats: float32 for the narrow types, and the others as they are."""
    result = vector if vector.is_float else VectorType(types.float32, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        floats = context.get_value_type(result)
        if vector.is_float:
            return args[0]
        if vector.dtype == types.uint16:
            return _from_halves(builder, args[0], floats)
        return (builder.sitofp if vector.dtype.signed else builder.uitofp)(args[0], floats)

    return result(vector), generate
