"""A first-class vector type, so that SIMD loops read as Python and stay in registers.

Every operation here is portable LLVM: a vector wider than the processor's is split. Operators work
lane by lane and broadcast scalars; comparisons give masks. Only ``multiply_add`` may fuse.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from nearkin.kernels.machine.cache import has_feature
from nearkin.kernels.machine.spans import element_pointer

type Vector = Any

_LANE = ir.IntType(32)
REGISTER_BITS = 512 if has_feature("avx512f") else 256


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """Pick ``lanes`` from two LLVM vectors laid end to end."""
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(_LANE, len(lanes))(lanes))


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def broadcast(context: Any, builder: Any, value: Any, source: Any, vector: VectorType) -> Any:
    if isinstance(source, VectorType):
        return value
    empty = context.get_value_type(vector)(ir.Undefined)
    lane = context.cast(builder, value, source, vector.dtype)
    return shuffle(
        builder, builder.insert_element(empty, lane, _LANE(0)), empty, [0] * vector.lanes
    )


def _common(*operands: Any) -> VectorType | None:
    vectors = {operand for operand in operands if isinstance(operand, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _lanewise(
    function: Any, arity: int, emit: Callable[..., Any], gives_mask: bool = False
) -> None:
    """Define ``function`` on any mix of scalars and vectors of one type."""

    def result(*operands: Any) -> VectorType | None:
        vector = _common(*operands)
        return VectorType(types.boolean, vector.lanes) if vector and gives_mask else vector

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _common(*signature.args)
        assert vector is not None
        operands = zip(args, signature.args, strict=True)
        return emit(builder, vector, *(broadcast(context, builder, *op, vector) for op in operands))

    typers = (lambda a: result(a), lambda a, b: result(a, b), lambda a, b, c: result(a, b, c))
    type_callable(function)(lambda context: typers[arity - 1])
    lower_builtin(function, VectorType, *[types.Any] * (arity - 1))(lower)
    if arity == 2:
        lower_builtin(function, types.Number, VectorType)(lower)


def _instruction(on_floats: str, on_integers: str) -> Callable[..., Any]:
    return lambda builder, vector, *args: getattr(
        builder, on_floats if vector.is_float else on_integers
    )(*args)


def comparison(symbol: str) -> Callable[..., Any]:
    on_floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
    compare = _instruction(on_floats, "icmp_signed")
    return lambda builder, vector, left, right: compare(builder, vector, symbol, left, right)


def _keep(symbol: str) -> Callable[..., Any]:
    # Compare and select is one instruction on x86; minnum, with its NaN rule, is three.
    return lambda builder, vector, left, right: builder.select(
        comparison(symbol)(builder, vector, left, right), left, right
    )


def _llvm_function(name: str) -> Callable[..., Any]:
    return lambda builder, vector, *args: call_llvm(
        builder, f"llvm.{name}.v{vector.lanes}f{vector.dtype.bitwidth}", args[0].type, *args
    )


def _library_call(name: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: VectorType, *args: Any) -> Any:
        result = args[0]
        for lane in map(_LANE, range(vector.lanes)):
            values = [builder.extract_element(arg, lane) for arg in args]
            answer = call_llvm(builder, name, ir.DoubleType(), *values)
            result = builder.insert_element(result, answer, lane)
        return result

    return emit


def _clear_mantissa(builder: Any, vector: VectorType, value: Any) -> Any:
    words = ir.VectorType(ir.IntType(64), vector.lanes)
    exponents = builder.and_(builder.bitcast(value, words), words([0x7FF << 52] * vector.lanes))
    return builder.bitcast(exponents, value.type)


def _operation(name: str, arity: int, emit: Callable[..., Any]) -> Callable[..., Vector]:
    def stub(*operands: Vector) -> Vector:
        raise TypeError(f"{name} can only be called from a kernel")

    stub.__name__ = stub.__qualname__ = name
    _lanewise(stub, arity, emit)
    return stub


for _functions, _names in {
    (operator.add, operator.iadd): ("fadd", "add"),
    (operator.sub, operator.isub): ("fsub", "sub"),
    (operator.mul, operator.imul): ("fmul", "mul"),
    (operator.truediv, operator.itruediv): ("fdiv", "sdiv"),
    (operator.and_, operator.iand): ("and_", "and_"),
    (operator.rshift, operator.irshift): ("ashr", "ashr"),
    (operator.or_, operator.ior): ("or_", "or_"),
}.items():
    for _function in _functions:
        _lanewise(_function, 2, _instruction(*_names))
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "ne": "!=",
    "gt": ">",
    "ge": ">=",
}.items():
    _lanewise(getattr(operator, _name), 2, comparison(_symbol), gives_mask=True)
_lanewise(operator.invert, 1, _instruction("not_", "not_"))
_lanewise(abs, 1, _llvm_function("fabs"))

minimum = _operation("minimum", 2, _keep("<"))
maximum = _operation("maximum", 2, _keep(">"))
multiply_add = _operation("multiply_add", 3, _llvm_function("fmuladd"))
sqrt = _operation("sqrt", 1, _llvm_function("sqrt"))
power_of_two = _operation("power_of_two", 1, _clear_mantissa)  # rounds a float64 down to one


def c_function(name: str, arity: int = 1) -> Callable[..., Vector]:
    """A function of C's maths library, such as "log1p", on each lane of float64 vectors."""
    return _operation(name, arity, _library_call(name))


power, sine, cosine, arcsine = c_function("pow", 2), *map(c_function, ("sin", "cos", "asin"))


@intrinsic(prefer_literal=True)
def full(typer: Any, value: Any, dtype: Any, lanes: Any) -> Any:
    """A vector with ``value`` in every lane."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = VectorType(dtype.instance_type, lanes.literal_value)
    return vector(value, dtype, lanes), lambda context, builder, signature, args: broadcast(
        context, builder, args[0], value, vector
    )


@intrinsic(prefer_literal=True)
def lane_numbers(typer: Any, dtype: Any, lanes: Any) -> Any:
    """The vector 0, 1, 2, ..."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = VectorType(dtype.instance_type, lanes.literal_value)
    return vector(dtype, lanes), lambda context, *_: context.get_value_type(vector)(
        list(range(vector.lanes))
    )


def _vector_pointer(context: Any, builder: Any, span: Any, args: Any, vector: VectorType) -> Any:
    pointer = element_pointer(context, builder, span, args[0], args[1], vector.lanes)
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def load(typer: Any, span: Any, start: Any, lanes: Any) -> Any:
    """``span[start : start + lanes]`` as a vector."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = VectorType(span.dtype, lanes.literal_value)
    return vector(span, types.int64, lanes), lambda context, builder, signature, args: builder.load(
        _vector_pointer(context, builder, span, args, vector), align=1
    )


@intrinsic
def store(typer: Any, span: Any, start: Any, vector: Any) -> Any:
    """Write the lanes to ``span`` from ``start`` on."""
    if not isinstance(vector, VectorType) or vector.dtype != span.dtype:
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _vector_pointer(context, builder, span, args, vector), align=1)
        return context.get_dummy_value()

    return types.none(span, types.int64, vector), generate


def _prefetcher(will_write: bool) -> Any:
    def define(typer: Any, span: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = element_pointer(context, builder, span, args[0], args[1], count=0)
            hints = map(_LANE, (int(will_write), 3, 1))  # 3: keep it close; 1: data
            address = builder.bitcast(pointer, cgutils.voidptr_t)
            call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, *hints)
            return context.get_dummy_value()

        return types.none(span, types.int64), generate

    return intrinsic(define)


# Start fetching an element into the cache. Asking to write also takes it from other cores.
prefetch, prefetch_to_write = _prefetcher(False), _prefetcher(True)


@intrinsic
def gather(typer: Any, span: Any, starts: Any, offset: Any) -> Any:
    """The vector of ``span[start + offset]`` for each lane of ``starts``."""
    vector = VectorType(span.dtype, starts.lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = context.get_value_type(vector)(ir.Undefined)
        for lane in map(_LANE, range(vector.lanes)):
            index = builder.add(builder.extract_element(args[1], lane), args[2])
            value = builder.load(element_pointer(context, builder, span, args[0], index))
            result = builder.insert_element(result, value, lane)
        return result

    return vector(span, starts, types.int64), generate


@intrinsic
def gather_four(typer: Any, span: Any, starts: Any, offset: Any) -> Any:
    """``gather`` for eight starts at four consecutive offsets, in far fewer steps."""
    four = VectorType(span.dtype, 4)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def row(lane: int) -> Any:
            index = builder.add(builder.extract_element(args[1], _LANE(lane)), args[2])
            pointer = _vector_pointer(context, builder, span, (args[0], index), four)
            return builder.load(pointer, align=1)

        def mixed(first: Any, second: Any, picks: tuple[int, ...]) -> Any:
            return shuffle(builder, first, second, [half + i for half in (0, 4) for i in picks])

        # Each half of these is transposed as a 4 x 4 matrix.
        a, b, c, d = (shuffle(builder, row(lane), row(lane + 4), range(8)) for lane in range(4))
        columns: list[Any] = []
        for picks in ((0, 8, 1, 9), (2, 10, 3, 11)):
            pair = mixed(a, b, picks), mixed(c, d, picks)
            columns += mixed(*pair, (0, 1, 8, 9)), mixed(*pair, (2, 3, 10, 11))
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(VectorType(span.dtype, 8), 4)(span, starts, types.int64), generate


@intrinsic
def convert(typer: Any, vector: Any, dtype: Any) -> Any:
    """Change the lanes to a type, or to a span's. Floats truncate; a mask becomes 0 or -1."""
    result = VectorType(getattr(dtype, "instance_type", None) or dtype.dtype, vector.lanes)
    wider = getattr(vector.dtype, "bitwidth", 1) < result.dtype.bitwidth
    name = {
        (True, True): "fpext" if wider else "fptrunc",
        (True, False): "fptosi",
        (False, True): "sitofp",
        (False, False): "sext" if wider else "trunc",
    }[vector.is_float, result.is_float]
    return result(vector, dtype), lambda context, builder, signature, args: getattr(builder, name)(
        args[0], context.get_value_type(result)
    )


@intrinsic
def reinterpret(typer: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of another type of their size."""
    result = VectorType(dtype.instance_type, vector.lanes)
    return result(vector, dtype), lambda context, builder, signature, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


@intrinsic
def joined(typer: Any, low: Any, high: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return shuffle(builder, args[0], args[1], range(2 * low.lanes))

    return VectorType(low.dtype, 2 * low.lanes)(low, high), generate


@intrinsic
def narrow_zipped(typer: Any, vector: Any) -> Any:
    """16 int32 lanes cut to int16, the first eight in the even lanes, for ``widen_unzipped``."""
    result = VectorType(types.int16, 16)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        even, odd = (shuffle(builder, args[0], args[0], range(i, i + 8)) for i in (0, 8))
        words = builder.or_(
            builder.and_(even, even.type([0xFFFF] * 8)), builder.shl(odd, odd.type([16] * 8))
        )
        return builder.bitcast(words, context.get_value_type(result))

    return result(vector), generate


@intrinsic
def widen_unzipped(typer: Any, vector: Any) -> Any:
    """int16 lanes as float32, times 2¹⁶ and up to 2¹⁶ too large, in one step less than ``convert``.

    Of each 16 lanes, the even ones come first.
    """
    result = VectorType(types.float32, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        half = vector.lanes // 2
        odd = builder.bitcast(args[0], ir.VectorType(_LANE, half))
        even = builder.shl(odd, odd.type([16] * half))
        order = [
            side + first + lane
            for first in range(0, half, 8)
            for side in (0, half)
            for lane in range(8)
        ]
        return builder.sitofp(shuffle(builder, even, odd, order), context.get_value_type(result))

    return result(vector), generate


@intrinsic
def fold_minimum(typer: Any, vector: Any) -> Any:
    """The lane-by-lane minimum of the registers that a wide vector fills."""
    result = VectorType(vector.dtype, REGISTER_BITS // vector.dtype.bitwidth)
    return result(vector), lambda context, builder, signature, args: _fold(
        builder, vector, args[0], _keep("<"), result.lanes
    )


@intrinsic
def select(typer: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """``chosen`` in the lanes where ``mask`` holds, else ``otherwise``; float64 for two scalars."""
    vector = _common(chosen, otherwise) or VectorType(types.float64, mask.lanes)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = zip(args[1:], signature.args[1:], strict=True)
        return builder.select(args[0], *(broadcast(context, builder, *o, vector) for o in operands))

    return vector(mask, chosen, otherwise), generate


def _fold(builder: Any, vector: VectorType, value: Any, emit: Callable[..., Any], to: int) -> Any:
    lanes = vector.lanes
    while lanes > to:
        lanes //= 2
        low, high = (shuffle(builder, value, value, range(i, i + lanes)) for i in (0, lanes))
        value = emit(builder, vector, low, high)
    return value


def _reduction(emit: Callable[..., Any]) -> Any:
    def define(typer: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.extract_element(_fold(builder, vector, args[0], emit, 1), _LANE(0))

        return vector.dtype(vector), generate

    return intrinsic(define)


smallest = _reduction(_keep("<"))
largest = _reduction(_keep(">"))
total = _reduction(_instruction("fadd", "add"))


@intrinsic
def totals(typer: Any, vectors: Any) -> Any:
    """The ``total`` of each of four vectors, as one vector, in far fewer steps."""
    vector = vectors.dtype

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def halved(first: Any, second: Any, size: int, count: int) -> Any:
            """Add the halves of each of so many stretches of ``size`` lanes."""
            lanes = [lane for lane in range(count * size) if lane % size < size // 2]
            low = shuffle(builder, first, second, lanes)
            high = shuffle(builder, first, second, [lane + size // 2 for lane in lanes])
            return builder.fadd(low, high)

        a, b, c, d = cgutils.unpack_tuple(builder, args[0], 4)
        size = vector.lanes
        sums = halved(halved(a, b, size, 2), halved(c, d, size, 2), size // 2, 4)
        while sums.type.count > 4:
            sums = halved(sums, sums, sums.type.count // 4, 4)
        return sums

    return VectorType(vector.dtype, 4)(vectors), generate
