"""Sixteen float32 lanes as one numba value. LLVM maps them to whatever vector registers the CPU has.

Numba's auto-vectoriser will not hold a tile of sums in registers across a loop, which is what a distance scan needs.
Offsets count elements from the start of a C-contiguous array, and are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = _Lanes()


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]])


def _repeat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))


def _multiply_add(builder: Any, total: Any, left: Any, right: Any) -> Any:
    fused = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    function = cgutils.get_or_insert_function(builder.module, fused, f"llvm.fmuladd.v{LANES}f32")
    return builder.call(function, [left, right, total])


@intrinsic
def zeros(_typing: Any) -> Any:
    return _lanes(), lambda *_: _VECTOR(None)


@intrinsic
def load(_typing: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, values), _VECTOR.as_pointer())
        return builder.load(address, align=4)

    return _lanes(array, types.int64), emit


@intrinsic
def store(_typing: Any, array: Any, offset: Any, _vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, values), _VECTOR.as_pointer())
        builder.store(values[2], address, align=4)

    return types.none(array, types.int64, _lanes), emit


@intrinsic
def broadcast(_typing: Any, array: Any, offset: Any) -> Any:
    """One element of the array in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _repeat(builder, builder.load(_address(context, builder, signature, values)))

    return _lanes(array, types.int64), emit


@intrinsic
def add_product(_typing: Any, _total: Any, _left: Any, _right: Any) -> Any:
    return _lanes(_lanes, _lanes, _lanes), lambda _context, builder, _signature, values: _multiply_add(builder, *values)


@intrinsic
def add_squared_difference(_typing: Any, _total: Any, _left: Any, _right: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        difference = builder.fsub(values[1], values[2])
        return _multiply_add(builder, values[0], difference, difference)

    return _lanes(_lanes, _lanes, _lanes), emit


@intrinsic
def splat(_typing: Any, _value: Any) -> Any:
    return _lanes(types.float32), lambda _context, builder, _signature, values: _repeat(builder, values[0])


@intrinsic
def lower(_typing: Any, _new: Any, _old: Any) -> Any:
    """Lane by lane, the new value if it is less than the old one. NaN never is."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values), *values)

    return _lanes(_lanes, _lanes), emit


@intrinsic
def not_above(_typing: Any, _vector: Any, _limit: Any) -> Any:
    """A bit for each lane that is at most its limit, or is NaN."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered("<=", *values), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(_lanes, _lanes), emit


@intrinsic
def count_bits(_typing: Any, _bits: Any) -> Any:
    return types.int64(types.int64), lambda _context, builder, _signature, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(_typing: Any, _bits: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit
