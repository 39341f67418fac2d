"""Sixteen float32 lanes as one numba value. LLVM maps them to whatever vector registers the CPU has.

Numba's auto-vectoriser will not hold a tile of sums in registers across a loop, which is what a distance scan needs.
Offsets count elements from the start of a C-contiguous array, and are not checked.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
KEYS = LANES // 2
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(32)
_INTEGERS = ir.VectorType(_INDEX, LANES)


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


def _call(builder: Any, name: str, result: Any, *values: Any, fastmath: tuple[str, ...] = ()) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values, fastmath=fastmath)


def _pick(builder: Any, left: Any, right: Any, lanes: range) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INDEX, len(lanes))(list(lanes)))


def _repeat(builder: Any, value: Any, count: int = LANES) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, count)(None))


def _multiply_add(builder: Any, total: Any, left: Any, right: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _VECTOR, left, right, total)


def _larger(builder: Any, new: Any, old: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", new, old), new, old)


def _smaller(builder: Any, new: Any, old: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", new, old), new, old)


def _fold(builder: Any, vector: Any, combine: Any) -> Any:
    """Combine halves until one lane is left: the same order, and so the same rounding, on every CPU."""
    while half := vector.type.count // 2:
        vector = combine(*(_pick(builder, vector, vector, range(start, start + half)) for start in (0, half)))
    return builder.extract_element(vector, _INDEX(0))


def _cpu_features(context: Any) -> list[str]:
    return context.codegen().magic_tuple()[2].split(",")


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
    return _lanes(_lanes, _lanes), lambda _context, builder, _signature, values: _smaller(builder, *values)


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


@intrinsic
def subtract(_typing: Any, _left: Any, _right: Any) -> Any:
    return _lanes(_lanes, _lanes), lambda _context, builder, _signature, values: builder.fsub(*values)


@intrinsic
def multiply(_typing: Any, _left: Any, _right: Any) -> Any:
    return _lanes(_lanes, _lanes), lambda _context, builder, _signature, values: builder.fmul(*values)


@intrinsic
def larger_magnitude(_typing: Any, _new: Any, _old: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return _larger(builder, _call(builder, f"llvm.fabs.v{LANES}f32", _VECTOR, values[0]), values[1])

    return _lanes(_lanes, _lanes), emit


@intrinsic
def where_above(_typing: Any, _vector: Any, _floor: Any) -> Any:
    """The lanes that are above the floor, and infinity in the others."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), values[0], _VECTOR([float("inf")] * LANES))

    return _lanes(_lanes, _lanes), emit


@intrinsic
def last_lanes(_typing: Any, _vector: Any, _count: Any) -> Any:
    """That many last lanes, and zero in the others."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        count = _repeat(builder, builder.trunc(values[1], _INDEX))
        kept = builder.icmp_signed("<=", _INTEGERS(list(range(LANES, 0, -1))), count)
        return builder.select(kept, values[0], _VECTOR(None))

    return _lanes(_lanes, types.int64), emit


@intrinsic
def total(_typing: Any, _vector: Any) -> Any:
    return types.float32(_lanes), lambda _context, builder, _signature, values: _fold(builder, values[0], builder.fadd)


@intrinsic
def largest(_typing: Any, _vector: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return _fold(builder, values[0], partial(_larger, builder))

    return types.float32(_lanes), emit


@intrinsic
def prefetch(_typing: Any, array: Any, offset: Any) -> Any:
    """Start to bring an element's cache line from memory."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INDEX(0), _INDEX(3), _INDEX(1))

    return types.none(array, types.int64), emit


@intrinsic
def store_bytes(_typing: Any, array: Any, offset: Any, _vector: Any) -> Any:
    """Round each lane, store it as a signed byte at an offset counted in bytes, and return the rounded lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shift = _VECTOR([1.5 * 2**23] * LANES)  # A sum this large has no fraction, and ends in the integer's bits.
        shifted = builder.fadd(values[2], shift)
        codes = builder.trunc(builder.bitcast(shifted, _INTEGERS), ir.VectorType(ir.IntType(8), LANES))
        data = builder.bitcast(context.make_array(array)(context, builder, values[0]).data, cgutils.voidptr_t)
        builder.store(codes, builder.bitcast(builder.gep(data, [values[1]]), codes.type.as_pointer()), align=1)
        return builder.fsub(shifted, shift)

    return _lanes(array, types.int64, _lanes), emit


@intrinsic
def from_integers(_typing: Any, _vector: Any) -> Any:
    """Lanes whose bits are int32, as floats."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.sitofp(builder.bitcast(values[0], _INTEGERS), _VECTOR)

    return _lanes(_lanes), emit


@intrinsic
def insert_sorted(_typing: Any, array: Any, offset: Any, _key: Any) -> Any:
    """Insert among eight ascending int64 keys, the bits of doubles >= 0, and return the one that no longer fits."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        doubles = ir.VectorType(ir.DoubleType(), KEYS)  # Before AVX-512, only they have a minimum and a maximum.
        address = builder.bitcast(_address(context, builder, signature, values), doubles.as_pointer())
        old, key = builder.load(address, align=8), _repeat(builder, builder.bitcast(values[2], doubles.element), KEYS)
        raised = _call(builder, f"llvm.maxnum.v{KEYS}f64", doubles, old, key, fastmath=("nnan", "nsz"))
        moved = _pick(builder, key, raised, range(KEYS - 1, 2 * KEYS - 1))
        new = _call(builder, f"llvm.minnum.v{KEYS}f64", doubles, moved, old, fastmath=("nnan", "nsz"))
        builder.store(new, address, align=8)
        return builder.bitcast(builder.extract_element(raised, _INDEX(KEYS - 1)), values[2].type)

    return types.int64(array, types.int64, types.int64), emit


@intrinsic
def has_wide_registers(_typing: Any) -> Any:
    """Whether the lanes fit one register, so that eight sums can stay in registers. It is known when compiling."""
    return types.boolean(), lambda context, *_: ir.IntType(1)("+avx512f" in _cpu_features(context))


@intrinsic
def add_byte_products(_typing: Any, _total: Any, _left: Any, _right: Any) -> Any:
    """Add to each lane, as an int32, the dot product of its four left bytes (0 to 127) and four signed right ones."""
    return _lanes(_lanes, _lanes, _lanes), partial(_emit_products, False)


@intrinsic
def gains_by_shorts(_typing: Any) -> Any:
    """Whether the CPU takes a second multiplication to widen byte products, which `add_short_products` saves."""

    def emit(context: Any, *_: Any) -> Any:
        features = set(_cpu_features(context))
        return ir.IntType(1)("+avx2" in features and not features & {"+avx512vnni", "+avxvnni"})

    return types.boolean(), emit


@intrinsic
def add_short_products(_typing: Any, _total: Any, _left: Any, _right: Any) -> Any:
    """As `add_byte_products`, but to the two halves of each lane, which wrap round. Only if `gains_by_shorts`."""
    return _lanes(_lanes, _lanes, _lanes), partial(_emit_products, True)


@intrinsic
def short_total(_typing: Any, _halves: Any, _start: Any) -> Any:
    """Each lane's two halves and its int32 start together, as an int32. It is exact if that sum fits 16 bits."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        (halves, start), shift = (builder.bitcast(value, _INTEGERS) for value in values), _INTEGERS([16] * LANES)
        raised = builder.add(builder.shl(builder.add(halves, start), shift), halves)
        return builder.bitcast(builder.ashr(raised, shift), _VECTOR)

    return _lanes(_lanes, _lanes), emit


def _emit_products(in_halves: bool, context: Any, builder: Any, _signature: Any, values: Any) -> Any:
    integers = [builder.bitcast(value, _INTEGERS) for value in values]
    return builder.bitcast(_byte_products(builder, _cpu_features(context), in_halves, *integers), _VECTOR)


def _byte_products(builder: Any, features: list[str], in_halves: bool, total: Any, left: Any, right: Any) -> Any:
    """LLVM makes none of these instructions from portable code, so they are named. All forms give the same integers."""
    lanes = total.type.count
    octets, shorts = ir.VectorType(ir.IntType(8), 4 * lanes), ir.VectorType(ir.IntType(16), 2 * lanes)
    if lanes > (16 if "+avx512bw" in features else 8 if "+avx2" in features else 4):
        halves = (
            _byte_products(
                builder, features, in_halves, *(_pick(builder, one, one, half) for one in (total, left, right))
            )
            for half in (range(lanes // 2), range(lanes // 2, lanes))
        )
        return _pick(builder, *halves, range(lanes))  # type: ignore[call-arg]
    if "+avx512vnni" in features or ("+avxvnni" in features and lanes == 8):
        return _call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", total.type, total, left, right)
    left, right = builder.bitcast(left, octets), builder.bitcast(right, octets)
    if "+dotprod" in features:
        return _call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", total.type, total, left, right)
    if "+avx2" in features:
        names = (
            ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512") if lanes == 16 else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
        )
        pairs = _call(builder, f"llvm.x86.{names[0]}", shorts, left, right)
        if in_halves:
            return builder.bitcast(builder.add(builder.bitcast(total, shorts), pairs), total.type)
        return builder.add(total, _call(builder, f"llvm.x86.{names[1]}", total.type, pairs, shorts([1] * 2 * lanes)))

    def halves_of(value: Any, kind: Any) -> tuple[Any, Any]:
        value, shift = builder.bitcast(value, kind), kind([kind.element.width // 2] * kind.count)
        return builder.ashr(builder.shl(value, shift), shift), builder.ashr(value, shift)

    pairs = builder.add(*map(builder.mul, halves_of(left, shorts), halves_of(right, shorts)))
    return builder.add(total, builder.add(*halves_of(pairs, total.type)))
