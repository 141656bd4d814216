"""How Python's values become a kernel's arguments.

Numbers take the types that their parameters and fields declare, so only the arrays' element types
tell a kernel's versions apart. Each version checks those itself, far sooner than Python could, and
raises ``BufferError`` before it starts if they are not its own.
"""

import sys
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, unbox
from numba.np.numpy_support import as_dtype

from nearkin.kernels.machine.spans import SpanType, make_span

_NUMBERS = {int: types.int64, float: types.float64, bool: types.boolean}

_BYTE, _INT, _SIZE, _POINTER = cgutils.int8_t, cgutils.int32_t, ir.IntType(64), cgutils.voidptr_t
# What follows an object's header in NumPy 2's PyArrayObject and PyArray_Descr (ndarraytypes.h).
_ARRAY = ir.LiteralStructType([_POINTER, _INT, _SIZE.as_pointer(), *[_POINTER] * 3, _INT])
_DTYPE = ir.LiteralStructType([_POINTER, *[_BYTE] * 4, _INT, _SIZE, _SIZE])
_C_CONTIGUOUS = 1
_SWAPPED = ord(">" if sys.byteorder == "little" else "<")

# Cached code cannot hold an address, so it is linked to this name.
_NDARRAY = "nearkin_ndarray_type"
binding.add_symbol(_NDARRAY, id(np.ndarray))


def types_of(values: tuple[Any, ...], declared_by: Any) -> tuple[Any, ...]:
    """The types that a kernel sees, for a function's arguments or a named tuple's fields."""
    declared = [kind for name, kind in declared_by.__annotations__.items() if name != "return"]
    return tuple(_type_of(*both) for both in zip(values, declared, strict=True))


def _type_of(value: Any, declared: Any) -> Any:
    if declared in _NUMBERS and np.can_cast(type(value), declared, "same_kind"):
        return _NUMBERS[declared]
    if isinstance(value, tuple) and type(value) is declared:
        return types.BaseTuple.from_types(list(types_of(value, declared)), declared)
    if isinstance(value, np.ndarray) and value.flags.c_contiguous:
        return SpanType(numba.from_dtype(value.dtype))
    raise TypeError(f"a kernel takes C-contiguous arrays and its declared types, not {value!r}")


def _fields(builder: Any, python_object: Any, layout: Any) -> list[Any]:
    start = builder.gep(builder.bitcast(python_object, _POINTER), [_SIZE(object.__basicsize__)])
    return cgutils.unpack_tuple(builder, builder.load(builder.bitcast(start, layout.as_pointer())))


def _define_reader(function: Any, context: Any) -> None:
    """(object, dtype kind, item size) -> (data, elements), with -1 elements for a refusal."""
    builder = ir.IRBuilder(function.append_basic_block())
    python, (array, wanted_kind, wanted_size) = context.get_python_api(builder), function.args

    def refuse_if(is_wrong: Any) -> None:
        with cgutils.if_unlikely(builder, is_wrong):
            python.err_set_none("PyExc_BufferError")
            builder.ret(function.ftype.return_type([None, -1]))

    ndarray = ir.GlobalVariable(builder.module, _BYTE, _NDARRAY)
    is_subtype = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_INT, [_POINTER] * 2), "PyType_IsSubtype"
    )
    refuse_if(cgutils.is_null(builder, builder.call(is_subtype, [python.get_type(array), ndarray])))
    data, axes, shape, _, _, dtype, flags = _fields(builder, array, _ARRAY)
    _, kind, _, order, *_, item_size = _fields(builder, dtype, _DTYPE)
    refuse_if(cgutils.is_null(builder, builder.and_(flags, _INT(_C_CONTIGUOUS))))
    refuse_if(builder.icmp_signed("!=", kind, wanted_kind))
    refuse_if(builder.icmp_signed("!=", item_size, wanted_size))
    refuse_if(builder.icmp_signed("==", order, _BYTE(_SWAPPED)))
    size = cgutils.alloca_once_value(builder, _SIZE(1))
    with cgutils.for_range(builder, axes) as loop:
        length = builder.load(builder.gep(shape, [loop.index]))
        builder.store(builder.mul(builder.load(size), length), size)
    builder.ret(cgutils.pack_struct(builder, [data, builder.load(size)]))


@unbox(SpanType)
def _from_array(span: SpanType, array: Any, c: Any) -> NativeValue:
    """The call's arguments keep the memory alive."""
    builder, dtype = c.builder, as_dtype(span.dtype)
    signature = ir.FunctionType(ir.LiteralStructType([_POINTER, _SIZE]), [_POINTER, _BYTE, _SIZE])
    reader = cgutils.get_or_insert_function(builder.module, signature, "nearkin.read_array")
    if reader.is_declaration:
        reader.linkage = "internal"
        reader.attributes.add("noinline")
        _define_reader(reader, c.context)
    read = builder.call(reader, [array, _BYTE(ord(dtype.kind)), _SIZE(dtype.itemsize)])
    data, length = cgutils.unpack_tuple(builder, read)
    is_refused = cgutils.is_neg_int(builder, length)
    return NativeValue(make_span(c.context, builder, span, data, length), is_refused)
