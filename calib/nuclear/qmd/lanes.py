"""Sixteen float32 numbers as one value in compiled code.

LLVM maps the type to one AVX-512 register, two AVX2 or four NEON registers. Every operation is exactly
rounded and sums have a fixed order, so the result does not depend on which. Plain numbers broadcast.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 16
Lanes: TypeAlias = Any
"""The annotation that marks a value that exists in compiled code only."""

_INDEX = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(_INDEX, WIDTH)
_MANTISSA_BITS = 23
_BITS_OF_ONE = 127 << _MANTISSA_BITS


def _vector_type(name: str, layout: ir.VectorType) -> Any:
    kind = type(name, (types.Type,), {})
    register_model(kind)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, layout))
    return kind(name)


_LANES = _vector_type("Lanes", _FLOATS)
_MASK = _vector_type("LaneMask", ir.VectorType(ir.IntType(1), WIDTH))


def _broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_FLOATS(ir.Undefined), scalar, _INDEX(0))
    return builder.shuffle_vector(first, first, _INTEGERS(0))


def _define(name: Any, arity: int, result: Any, emit: Callable[..., Any]) -> None:
    """Make `name` callable in compiled code. `emit` gets the IR builder and each argument as a vector."""

    def infer(*given: Any) -> Any:
        vectors = [kind in (_LANES, _MASK) for kind in given]
        numbers = [isinstance(kind, types.Number) for kind in given]
        ours = any(vectors) or name.__module__ != "_operator"
        return result if ours and sum(vectors) + sum(numbers) == arity else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = [
            _broadcast(builder, context.cast(builder, value, kind, types.float32))
            if isinstance(kind, types.Number)
            else value
            for value, kind in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    typers: Any = {1: lambda a: infer(a), 2: lambda a, b: infer(a, b), 3: lambda a, b, c: infer(a, b, c)}
    type_callable(name)(lambda context: typers[arity])
    if name.__module__ == "_operator":
        for pair in [(_LANES, _LANES), (_LANES, types.Number), (types.Number, _LANES), (_MASK, _MASK)]:
            lower_builtin(name, *pair)(lower)
    else:
        lower_builtin(name, *[types.Any] * arity)(lower)


def _primitive(result: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn a function that emits IR into one that compiled code calls without the builder."""

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        _define(emit, emit.__code__.co_argcount - 1, result, emit)
        return emit

    return register


def call_llvm(builder: Any, name: str, *vectors: Any) -> Any:
    signature = ir.FunctionType(_FLOATS, [_FLOATS] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{WIDTH}f32")
    return builder.call(function, vectors)


def _horner(builder: Any, x: Any, coefficients: tuple[float, ...]) -> Any:
    value = _FLOATS(coefficients[0])
    for coefficient in coefficients[1:]:
        value = call_llvm(builder, "fma", value, x, _FLOATS(coefficient))
    return value


def emit_exp2(builder: Any, x: Any) -> Any:
    """2**x for |x| < 126, to 3e-6 of its value: a minimax polynomial, and the rest put in the exponent."""
    rounder = _FLOATS(1.5 * 2**_MANTISSA_BITS)  # Adding it leaves round(x) in the lowest bits.
    rounded = builder.fadd(x, rounder)
    fraction = builder.fsub(x, builder.fsub(rounded, rounder))
    power = _horner(builder, fraction, (0.00957011661, 0.0559179362, 0.240247452, 0.693121806, 0.999999261))
    exponent = builder.shl(builder.bitcast(rounded, _INTEGERS), _INTEGERS(_MANTISSA_BITS))
    return builder.bitcast(builder.add(builder.bitcast(power, _INTEGERS), exponent), _FLOATS)


def emit_log2(builder: Any, x: Any) -> Any:
    """log2(x) for x > 0, to 2e-5: the exponent, and a minimax polynomial of the mantissa."""
    bits = builder.bitcast(x, _INTEGERS)
    exponent = builder.sitofp(builder.lshr(bits, _INTEGERS(_MANTISSA_BITS)), _FLOATS)
    mantissa = builder.or_(builder.and_(bits, _INTEGERS(2**_MANTISSA_BITS - 1)), _INTEGERS(_BITS_OF_ONE))
    coefficients = (0.0448740613, -0.416568342, 1.63116639, -3.5508244, 5.09173767, -2.80037287 - 127)
    return builder.fadd(exponent, _horner(builder, builder.bitcast(mantissa, _FLOATS), coefficients))


@_primitive(_LANES)
def exp2(builder: Any, x: Any) -> Any:
    return emit_exp2(builder, x)


@_primitive(_LANES)
def log2(builder: Any, x: Any) -> Any:
    return emit_log2(builder, x)


@_primitive(_LANES)
def broadcast(builder: Any, number: Any) -> Any:
    return number


@_primitive(_LANES)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c, rounded once."""
    return call_llvm(builder, "fma", a, b, c)


@_primitive(_LANES)
def sqrt(builder: Any, x: Any) -> Any:
    return call_llvm(builder, "sqrt", x)


@_primitive(_LANES)
def nearest_integer(builder: Any, x: Any) -> Any:
    return call_llvm(builder, "rint", x)


@_primitive(_LANES)
def where(builder: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    return builder.select(mask, chosen, otherwise)


@_primitive(types.float32)
def total(builder: Any, x: Any) -> Any:
    for half in (8, 4, 2, 1):
        order = ir.VectorType(_INDEX, half)
        lower = builder.shuffle_vector(x, x, order(list(range(half))))
        x = builder.fadd(lower, builder.shuffle_vector(x, x, order(list(range(half, 2 * half)))))
    return builder.extract_element(x, _INDEX(0))


@_primitive(types.int64)
def as_bits(builder: Any, mask: Any) -> Any:
    """An integer whose bit k is set where lane k is true."""
    return builder.zext(builder.bitcast(mask, ir.IntType(WIDTH)), ir.IntType(64))


lowest_bit: Any = trailing_zeros
"""The place of an integer's lowest set bit."""


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


_define(operator.add, 2, _LANES, ir.IRBuilder.fadd)
_define(operator.sub, 2, _LANES, ir.IRBuilder.fsub)
_define(operator.mul, 2, _LANES, ir.IRBuilder.fmul)
_define(operator.truediv, 2, _LANES, ir.IRBuilder.fdiv)
_define(operator.and_, 2, _MASK, ir.IRBuilder.and_)
_define(operator.lt, 2, _MASK, _comparison("<"))
_define(operator.le, 2, _MASK, _comparison("<="))
_define(operator.gt, 2, _MASK, _comparison(">"))
_define(operator.eq, 2, _MASK, _comparison("=="))
_define(operator.ne, 2, _MASK, _comparison("!="))


def load(table: Any, row: int, column: int) -> Lanes:
    """table[row, column : column + WIDTH] of a C-ordered float32 table, unchecked."""


def store(table: Any, row: int, column: int, value: Lanes) -> None:
    """The inverse of `load`."""


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    table = context.make_array(kind)(context, builder, values[0])
    index = [context.cast(builder, values[k], signature.args[k], types.intp) for k in (1, 2)]
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, kind, table, index), _FLOATS.as_pointer()
    )


_TABLE = types.Array(types.float32, 2, "C")
type_callable(load)(lambda context: lambda table, row, column: _LANES if table == _TABLE else None)
type_callable(store)(
    lambda context: lambda table, row, column, value: types.none if table == _TABLE else None
)


@lower_builtin(load, _TABLE, types.Integer, types.Integer)  # type: ignore[untyped-decorator]
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_address(context, builder, signature, values), align=4)


@lower_builtin(store, _TABLE, types.Integer, types.Integer, _LANES)  # type: ignore[untyped-decorator]
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.store(values[3], _address(context, builder, signature, values), align=4)
    return context.get_dummy_value()
