"""A SIMD vector type for Numba, so that kernels can be written as plain Python on whole vectors.

Arithmetic, bitwise and comparison operators work lane by lane, and broadcast scalars. Vectors may be
wider than the processor's registers; LLVM splits them. Nothing is fused or reordered unless asked for.
Arrays are indexed flat, without negative indices. NUMBA_BOUNDSCHECK=1 checks every access.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from gpukm.backend.cpu.jit import BYTE_DOT_BITS, HAS_VNNI, LazyModule, cgutils, primitive, types

vector_type = LazyModule("gpukm.backend.cpu.vector_type")

INT1, INT32, INT64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)


def vector_of(dtype: Any, lanes: int) -> Any:
    """Numba's type for `lanes` values of a scalar type."""
    return vector_type.Vector(dtype, lanes)


# LLVM building blocks


def call_llvm(builder: Any, name: str, result: ir.Type, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _suffix(vector: ir.VectorType) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    lanes = list(lanes)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(lanes)), lanes))


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, INT32(0))
    return shuffle(builder, single, single, [0] * lanes)


def first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    """A mask of the lanes below an int64 count."""
    count = builder.trunc(
        builder.select(builder.icmp_signed("<", count, INT64(lanes)), count, INT64(lanes)), INT32
    )
    numbers = ir.VectorType(INT32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, broadcast(builder, count, lanes))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Any) -> Any:
    if isinstance(kind, vector_type.Vector):
        return value
    return broadcast(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)


def as_vectors(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    vector = vector_among(*kinds)
    return [_as_vector(context, builder, *pair, vector) for pair in zip(values, kinds, strict=True)]


def vector_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, vector_type.Vector)), None)


def _pointer(context: Any, builder: Any, kind: Any, place: Any, count: Any, to: ir.Type) -> Any:
    """The address of `count` elements. `place` begins with an array and a flat index."""
    array, index = context.make_array(kind)(context, builder, place[0]), place[1]
    if context.enable_boundscheck:
        for edge in (index, builder.add(index, builder.sub(count, INT64(1)))):
            cgutils.do_boundscheck(context, builder, edge, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index], inbounds=True), to.as_pointer())


# Memory


@primitive
def peek(_: Any, array: Any, index: Any) -> Any:
    """One element, without the cost of allowing for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        element = context.get_value_type(array.dtype)
        return builder.load(_pointer(context, builder, array, values, INT64(1), element))

    return array.dtype(array, types.intp), emit


@primitive
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    vector = vector_of(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        to = context.get_value_type(vector)
        return builder.load(_pointer(context, builder, array, values, INT64(to.count), to), align=1)

    return vector(array, types.intp, lanes), emit


@primitive
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store a vector or a scalar."""
    is_vector = isinstance(value, vector_type.Vector)
    stored = vector_of(array.dtype, value.lanes) if is_vector else array.dtype

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        count = INT64(value.lanes if is_vector else 1)
        builder.store(values[2], _pointer(context, builder, array, values, count, values[2].type), align=1)

    return types.void(array, types.intp, stored), emit


def _whole_or_masked(
    context: Any, builder: Any, array: Any, values: Any, to: ir.VectorType, whole: Any, masked: Any
) -> None:
    """Masked accesses defeat the hardware's prefetching and store forwarding, so only tails use them."""
    with builder.if_else(builder.icmp_signed(">=", values[2], INT64(to.count))) as (is_whole, is_tail):
        with is_whole:
            whole(_pointer(context, builder, array, values, INT64(to.count), to))
        with is_tail:
            pointer = _pointer(context, builder, array, values, values[2], to)
            masked(pointer, INT32(1), first_lanes(builder, values[2], to.count))


@primitive
def load_first(_: Any, array: Any, index: Any, count: Any, lanes: Any) -> Any:
    """Up to `count` elements, then zeros."""
    vector = vector_of(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        to = context.get_value_type(vector)
        result, name = cgutils.alloca_once(builder, to), f"llvm.masked.load.{_suffix(to)}.p0"
        _whole_or_masked(
            *(context, builder, array, values, to),
            lambda pointer: builder.store(builder.load(pointer, align=1), result),
            lambda *access: builder.store(call_llvm(builder, name, to, *access, to(None)), result),
        )
        return builder.load(result)

    return vector(array, types.intp, types.intp, lanes), emit


@primitive
def store_first(_: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        name = f"llvm.masked.store.{_suffix(values[3].type)}.p0"
        _whole_or_masked(
            *(context, builder, array, values, values[3].type),
            lambda pointer: builder.store(values[3], pointer, align=1),
            lambda *access: call_llvm(builder, name, ir.VoidType(), values[3], *access),
        )

    return types.void(array, types.intp, types.intp, vector_of(array.dtype, value.lanes)), emit


@primitive
def store_low_bytes(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store the low byte of each lane, four to an element of an int32 array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        packed = builder.trunc(values[2], ir.VectorType(ir.IntType(8), value.lanes))
        pointer = _pointer(context, builder, array, values, INT64(value.lanes // 4), packed.type)
        builder.store(packed, pointer, align=1)

    return types.void(array, types.intp, value), emit


@primitive
def transpose(
    _: Any, source: Any, start: Any, step: Any, target: Any, place: Any, stride: Any, width: Any
) -> Any:
    """Read 16 rows of `width` 32-bit values in runs of 16, `step` apart; write columns `stride` apart."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def slot(kind: Any, run: Any, number: int) -> Any:
            array, first, gap = run
            index = builder.add(first, builder.mul(gap, INT64(number)))
            return _pointer(context, builder, kind, (array, index), INT64(16), ir.VectorType(INT32, 16))

        count = width.literal_value
        parts = [builder.load(slot(source, values[:3], number), align=1) for number in range(count)]
        for _ in range(count.bit_length() - 1):  # each round splits even elements from odd ones
            pairs = list(zip(parts[::2], parts[1::2], strict=True))
            parts = [shuffle(builder, *pair, range(odd, 32, 2)) for odd in (0, 1) for pair in pairs]
        for number, part in enumerate(parts):
            builder.store(part, slot(target, values[3:6], number), align=1)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp, width), emit


# Making and converting vectors


@primitive
def splat(_: Any, scalar: Any, lanes: Any) -> Any:
    vector = vector_of(types.unliteral(scalar), lanes.literal_value)
    return vector(vector.dtype, lanes), lambda context, builder, _, values: broadcast(
        builder, values[0], vector.lanes
    )


@primitive
def repeat(_: Any, vector: Any, lanes: Any) -> Any:
    """Copies of a vector, end to end."""
    result = vector_of(vector.dtype, lanes.literal_value)
    numbers = [number % vector.lanes for number in range(result.lanes)]
    return result(vector, lanes), lambda _, builder, __, values: shuffle(
        builder, values[0], values[0], numbers
    )


@primitive
def lane_numbers(_: Any, lanes: Any) -> Any:
    vector = vector_of(types.int32, lanes.literal_value)
    return vector(lanes), lambda context, *_: context.get_value_type(vector)(list(range(vector.lanes)))


@primitive
def lane(_: Any, vector: Any, number: Any) -> Any:
    return vector.dtype(vector, types.int32), lambda _, builder, __, values: builder.extract_element(*values)


@primitive
def convert(_: Any, vector: Any, to: Any) -> Any:
    """Round each lane, float or integer, to the float type `to`."""
    result = vector_of(to.instance_type, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        resize = builder.fpext if vector.dtype.bitwidth < result.dtype.bitwidth else builder.fptrunc
        cast = resize if isinstance(vector.dtype, types.Float) else builder.sitofp
        return cast(values[0], context.get_value_type(result))

    return result(vector, to), emit


@primitive
def view(_: Any, vector: Any, to: Any) -> Any:
    result = vector_of(to.instance_type, vector.lanes)
    return result(vector, to), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(result)
    )


@primitive
def bits(_: Any, mask: Any) -> Any:
    """A mask as an int64, lane 0 lowest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.lanes)), INT64)

    return types.int64(mask), emit


@primitive
def lowest_bit(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], INT1(0))


@primitive
def count_bits(_: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


# Arithmetic


def _choose(builder: Any, relation: str, left: Any, right: Any) -> Any:
    is_integer = isinstance(left.type.element, ir.IntType)
    compare = builder.icmp_signed if is_integer else builder.fcmp_ordered
    return builder.select(compare(relation, left, right), left, right)


def _across_lanes(combine: Callable[..., Any]) -> Any:
    @primitive
    def fold(_: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            rest = values[0]
            while half := rest.type.count // 2:
                rest = combine(
                    builder, *(shuffle(builder, rest, rest, range(at, at + half)) for at in (0, half))
                )
            return builder.extract_element(rest, INT32(0))

        return vector.dtype(vector), emit

    return fold


def _extremes(relation: str) -> tuple[Any, Any]:
    @primitive
    def of_two(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _choose(builder, relation, *as_vectors(context, builder, signature.args, values))

        return vector_among(left, right)(left, right), emit

    return of_two, _across_lanes(lambda builder, *pair: _choose(builder, relation, *pair))


# Where either operand is NaN, `minimum` and `maximum` give the second.
minimum, least_lane = _extremes("<")
maximum, greatest_lane = _extremes(">")
sum_lanes = _across_lanes(ir.IRBuilder.fadd)  # in an order that only suits screens


@primitive
def sum_runs(_: Any, vector: Any) -> Any:
    """The sum of each run of 16 lanes, in an order that only suits screens."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rest = values[0]
        for _ in range(4):
            rest = builder.fadd(
                *(shuffle(builder, rest, rest, range(odd, rest.type.count, 2)) for odd in (0, 1))
            )
        return rest

    return vector_of(vector.dtype, vector.lanes // 16)(vector), emit


@primitive
def where(_: Any, mask: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *as_vectors(context, builder, signature.args[1:], values[1:]))

    return vector_among(left, right)(mask, left, right), emit


def _llvm_function(name: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = as_vectors(context, builder, signature.args, values)
        return call_llvm(builder, f"llvm.{name}.{_suffix(operands[0].type)}", operands[0].type, *operands)

    return emit


@primitive
def sqrt(_: Any, vector: Any) -> Any:
    return vector(vector), _llvm_function("sqrt")


@primitive
def magnitude(_: Any, vector: Any) -> Any:
    return vector(vector), _llvm_function("fabs")


@primitive
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Fused where the processor can, so for screens only."""
    return vector_among(left, right, addend)(left, right, addend), _llvm_function("fmuladd")


def _byte_dot(builder: Any, unsigned: Any, signed: Any, addend: Any) -> Any:
    if HAS_VNNI:
        return call_llvm(
            builder, f"llvm.x86.avx512.vpdpbusd.{BYTE_DOT_BITS}", addend.type, addend, unsigned, signed
        )
    name = "llvm.x86.avx512.{}.512" if BYTE_DOT_BITS == 512 else "llvm.x86.avx2.{}"
    steps = ("pmaddubs.w", "pmaddw.d") if BYTE_DOT_BITS == 512 else ("pmadd.ub.sw", "pmadd.wd")
    octets, pairs = (ir.VectorType(ir.IntType(width), BYTE_DOT_BITS // width) for width in (8, 16))
    twos = call_llvm(
        builder, name.format(steps[0]), pairs, *(builder.bitcast(side, octets) for side in (unsigned, signed))
    )
    return builder.add(
        addend, call_llvm(builder, name.format(steps[1]), addend.type, twos, pairs([1] * pairs.count))
    )


@primitive
def byte_dot_add(_: Any, unsigned: Any, signed: Any, addend: Any) -> Any:
    """Add to each int32 lane the dot product of its four unsigned bytes with four signed ones."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        step = BYTE_DOT_BITS // 32
        operands = as_vectors(context, builder, signature.args, values)
        parts = [
            _byte_dot(
                builder, *(shuffle(builder, whole, whole, range(start, start + step)) for whole in operands)
            )
            for start in range(0, addend.lanes, step)
        ]
        while len(parts) > 1:
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [shuffle(builder, *pair, range(2 * pair[0].type.count)) for pair in pairs]
        return parts[0]

    return addend(unsigned, signed, addend), emit
