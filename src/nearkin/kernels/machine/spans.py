"""Spans: how a kernel sees an array.

A span is a pointer and a length over the elements of a C-contiguous array of any shape. Unlike a
Numba array it has no reference count, no negative indices and no read-only variant, so kernels
compile quickly and once per element type. ``NUMBA_BOUNDSCHECK=1`` checks every access.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    register_model,
    type_callable,
)

type Span = Any

_INDEX = ir.IntType(64)
_LINE = 64  # bytes


class SpanType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Span({dtype})")


@register_model(SpanType)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, span: SpanType) -> None:
        super().__init__(manager, span, [("data", types.voidptr), ("length", types.int64)])


def make_span(context: Any, builder: Any, span: SpanType, data: Any, length: Any) -> Any:
    return context.make_tuple(
        builder,
        types.Tuple((types.voidptr, types.int64)),
        (builder.bitcast(data, cgutils.voidptr_t), length),
    )


def _item_size(context: Any, span: SpanType) -> Any:
    return _INDEX(context.get_abi_sizeof(context.get_data_type(span.dtype)))


def element_pointer(
    context: Any, builder: Any, span: SpanType, value: Any, index: Any, count: int = 1
) -> Any:
    """Point at ``count`` elements that start at ``index``."""
    if config.BOUNDSCHECK and count:
        for end in (index, builder.add(index, _INDEX(count - 1))):
            cgutils.do_boundscheck(context, builder, end, builder.extract_value(value, 1))
    pointer_type = context.get_data_type(span.dtype).as_pointer()
    data = builder.bitcast(builder.extract_value(value, 0), pointer_type)
    return builder.gep(data, [index], inbounds=True)


def aligned(shape: tuple[int, ...], dtype: Any) -> Any:
    """``numpy.empty`` at the start of a cache line, so that no vector lies across two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % _LINE)


@type_callable(len)
def _type_length(context: Any) -> Any:
    return lambda span: types.int64 if isinstance(span, SpanType) else None


@lower_builtin(len, SpanType)
def _length(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.extract_value(args[0], 1)


@type_callable(operator.getitem)
def _type_get(context: Any) -> Any:
    def typer(span: Any, index: Any) -> Any:
        if isinstance(span, SpanType) and isinstance(index, types.Integer):
            return span.dtype(span, types.int64)
        return None

    return typer


@lower_builtin(operator.getitem, SpanType, types.Integer)
def _get(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    span = signature.args[0]
    return context.unpack_value(builder, span.dtype, element_pointer(context, builder, span, *args))


@type_callable(operator.setitem)
def _type_set(context: Any) -> Any:
    def typer(span: Any, index: Any, value: Any) -> Any:
        if isinstance(span, SpanType) and isinstance(index, types.Integer):
            return types.none(span, types.int64, span.dtype)
        return None

    return typer


@lower_builtin(operator.setitem, SpanType, types.Integer, types.Any)
def _set(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    span = signature.args[0]
    pointer = element_pointer(context, builder, span, *args[:2])
    context.pack_value(builder, span.dtype, args[2], pointer)
    return context.get_dummy_value()


@intrinsic
def part(typer: Any, span: Any, start: Any, length: Any) -> Any:
    """``span[start : start + length]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, first, count = args
        if config.BOUNDSCHECK:
            past_end = builder.add(builder.extract_value(value, 1), _INDEX(1))
            for end in (first, builder.add(first, count)):
                cgutils.do_boundscheck(context, builder, end, past_end)
        data = element_pointer(context, builder, span, value, first, count=0)
        return make_span(context, builder, span, data, count)

    return span(span, types.int64, types.int64), generate


@intrinsic
def view(typer: Any, span: Any, dtype: Any) -> Any:
    """The same memory as elements of another type, given as a NumPy type or by another span."""
    result = dtype if isinstance(dtype, SpanType) else SpanType(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = builder.mul(builder.extract_value(args[0], 1), _item_size(context, span))
        length = builder.udiv(size, _item_size(context, result))
        return make_span(context, builder, result, builder.extract_value(args[0], 0), length)

    return result(span, dtype), generate


@intrinsic
def per_line(typer: Any, span: Any) -> Any:
    """How many of the span's elements fill a cache line."""
    return types.int64(span), lambda context, builder, *_: builder.udiv(
        _INDEX(_LINE), _item_size(context, span)
    )


@intrinsic
def from_line_start(typer: Any, span: Any) -> Any:
    """The span from its first cache line on, which costs it up to 64 bytes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, length = (builder.extract_value(args[0], index) for index in range(2))
        skipped = builder.and_(builder.neg(builder.ptrtoint(data, _INDEX)), _INDEX(_LINE - 1))
        left = builder.sub(length, builder.udiv(skipped, _item_size(context, span)))
        return make_span(context, builder, span, builder.gep(data, [skipped]), left)

    return span(span), generate


@intrinsic(prefer_literal=True)
def stack_scratch(typer: Any, dtype: Any, length: Any) -> Any:
    """Uninitialised numbers or records on the stack, valid until the calling function returns."""
    if not isinstance(length, types.IntegerLiteral):
        return None
    result = SpanType(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():
            scratch = builder.alloca(context.get_data_type(result.dtype), length.literal_value)
            scratch.align = _LINE
        return make_span(context, builder, result, scratch, _INDEX(length.literal_value))

    return result(dtype, length), generate


@intrinsic
def pointer_to(typer: Any, span: Any) -> Any:
    """The first element's address, for code that does not know spans."""
    return types.CPointer(span.dtype)(span), lambda context, builder, _, args: element_pointer(
        context, builder, span, args[0], _INDEX(0), count=0
    )
