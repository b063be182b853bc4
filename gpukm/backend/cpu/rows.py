"""Reads rows of any stored type as float64 vectors, so that each kernel is compiled only once."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from gpukm.backend.arithmetic.exact import LANES
from gpukm.backend.cpu.jit import cgutils, inlined, primitive, types
from gpukm.backend.cpu.vector import (
    INT32,
    INT64,
    call_llvm,
    convert,
    lane,
    lane_numbers,
    peek,
    splat,
    vector_of,
    where,
)
from gpukm.backend.types import SIGNIFICAND_BITS, Block

KINDS = list(SIGNIFICAND_BITS)
FLOAT32, FLOAT64 = KINDS.index("float32"), KINDS.index("float64")
WIDEST_READ = 16
CACHE_LINE = 64
NO_FLOATS = np.empty(0)
NO_PICKS = np.empty(0, np.int64)
PAGE = 4096
_PADDING = bytes(8 * WIDEST_READ)
_NO_TAIL = np.frombuffer(_PADDING, np.uint8)
_BYTE_POINTER = ir.IntType(8).as_pointer()


class Rows(NamedTuple):
    """A block by its address. Whoever makes one keeps the block alive while it is used."""

    address: int
    item_bytes: int
    row_bytes: int
    n_stored: int
    n_rows: int  # that are picked
    n_features: int
    kind: int
    # A vector read may run past its row. If that could leave the page, the last rows come from a copy.
    first_in_tail: int
    tail: np.ndarray
    scales: np.ndarray  # empty if there are none, as are the picks
    picks: np.ndarray


@cache
def _kind(dtype: np.dtype) -> int:
    return KINDS.index(dtype.name)


def rows_of(block: Block) -> Rows:
    values = block.values
    n_stored, n_features = values.shape
    address = values.ctypes.data
    row_bytes = n_features * values.itemsize
    first_in_tail = n_stored
    tail = _NO_TAIL
    if -(address + n_stored * row_bytes) % PAGE < len(_PADDING):
        first_in_tail = max(n_stored - 1 - WIDEST_READ // n_features, 0)
        tail = np.frombuffer(values[first_in_tail:].tobytes() + _PADDING, np.uint8)
    scales = NO_FLOATS if block.scales is None else block.scales
    picks = NO_PICKS if block.picks is None else block.picks
    n_rows = n_stored if block.picks is None else len(picks)
    kind = _kind(values.dtype)
    return Rows(
        address,
        values.itemsize,
        row_bytes,
        n_stored,
        n_rows,
        n_features,
        kind,
        first_in_tail,
        tail,
        scales,
        picks,
    )


def picked(block: Block, rows: np.ndarray) -> Block:
    """These rows of a block, each of weight 1, to be read where they lie."""
    scales = None if block.scales is None else block.scales[rows]
    picks = np.ascontiguousarray(rows, np.int64) if block.picks is None else block.picks[rows]
    return Block(block.values, None, scales, picks)


def aligned_zeros(shape: int | tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector access straddles two."""
    size = math.prod(shape) if isinstance(shape, tuple) else shape
    padded: np.ndarray = np.zeros(size + 16, dtype)
    start = -padded.ctypes.data % CACHE_LINE // padded.itemsize
    return padded[start : start + size].reshape(shape)


def _decode(builder: Any, kind: str, address: Any, column: Any, lanes: int) -> Any:
    """Load `lanes` values of one stored type as float64."""
    width = int(kind.lstrip("abcdefghijklmnopqrstuvwxyz"))
    doubles, floats = ir.VectorType(ir.DoubleType(), lanes), ir.VectorType(ir.FloatType(), lanes)
    words, stored = ir.VectorType(INT32, lanes), ir.VectorType(ir.IntType(width), lanes)
    pointer = builder.inttoptr(
        builder.add(address, builder.mul(column, INT64(width // 8))), stored.as_pointer()
    )
    raw = builder.load(pointer, align=1)
    if "int" in kind:
        return (builder.uitofp if kind.startswith("u") else builder.sitofp)(raw, doubles)
    if kind == "float64":
        return builder.bitcast(raw, doubles)
    if kind == "bfloat16":
        raw = builder.shl(builder.zext(raw, words), words([16] * lanes))
    if kind != "float16":
        return builder.fpext(builder.bitcast(raw, floats), doubles)
    # Not every processor converts float16. Move its fields into a float32, and correct the exponent's bias.
    fields = builder.and_(
        builder.shl(builder.sext(raw, words), words([13] * lanes)), words([-0x70002000] * lanes)
    )
    top = words([0x0F800000] * lanes)
    is_finite = builder.icmp_signed("!=", builder.and_(fields, top), top)
    fields = builder.select(is_finite, fields, builder.or_(fields, words([0x70000000] * lanes)))
    return builder.fmul(builder.fpext(builder.bitcast(fields, floats), doubles), doubles([2.0**112] * lanes))


@primitive
def _stored_address(_: Any, rows: Any, index: Any) -> Any:

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fields, index = Rows(*cgutils.unpack_tuple(builder, values[0])), values[1]
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, index, fields.n_stored)
        tail = context.make_array(Rows(*rows).tail)(context, builder, fields.tail).data
        in_tail = builder.sub(
            builder.ptrtoint(tail, INT64), builder.mul(fields.first_in_tail, fields.row_bytes)
        )
        base = builder.select(builder.icmp_signed("<", index, fields.first_in_tail), fields.address, in_tail)
        return builder.add(base, builder.mul(index, fields.row_bytes))

    return types.int64(rows, types.intp), emit


@inlined
def stored_index(rows: Rows, index: int) -> int:
    return peek(rows.picks, index) if len(rows.picks) else index


@inlined
def locate(rows: Rows, index: int) -> int:
    """The address from which `read` reads a row."""
    return _stored_address(rows, stored_index(rows, index))


@primitive
def read(_: Any, rows: Any, address: Any, column: Any, lanes: Any) -> Any:
    """Stored values from `column` on, whether or not they still belong to the row, and not scaled."""
    count = lanes.literal_value

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fields, address, column = Rows(*cgutils.unpack_tuple(builder, values[0])), values[1], values[2]
        cases = [builder.append_basic_block(kind) for kind in KINDS]
        done = builder.append_basic_block("decoded")
        # Plain branches for the usual types spare them an indirect jump.
        for number in (FLOAT32, FLOAT64):
            other = builder.append_basic_block("other")
            is_this = builder.icmp_signed("==", fields.kind, INT64(number))
            builder.cbranch(is_this, cases[number], other).set_weights([20, 1])
            builder.position_at_end(other)
        switch = builder.switch(fields.kind, cases[0])
        with builder.goto_block(done):
            result = builder.phi(ir.VectorType(ir.DoubleType(), count))
        for number, (kind, case) in enumerate(zip(KINDS, cases, strict=True)):
            switch.add_case(INT64(number), case)
            builder.position_at_end(case)
            result.add_incoming(_decode(builder, kind, address, column, count), case)
            builder.branch(done)
        builder.position_at_end(done)
        return result

    return vector_of(types.float64, count)(rows, types.int64, types.intp, lanes), emit


@primitive
def read_as(_: Any, dtype: Any, address: Any, column: Any, lanes: Any) -> Any:
    """As `read`, for rows known to be of this float type, and without widening them."""
    vector = vector_of(dtype.instance_type, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = builder.add(values[1], builder.mul(values[2], INT64(vector.dtype.bitwidth // 8)))
        return builder.load(builder.inttoptr(place, context.get_value_type(vector).as_pointer()), align=1)

    return vector(dtype, types.int64, types.intp, lanes), emit


@primitive
def prefetch(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.inttoptr(values[0], _BYTE_POINTER)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(2), INT32(1))

    return types.void(types.int64), emit


@inlined
def within(values: Any, n_left: int) -> Any:
    """Zero the lanes that a read took from beyond its row."""
    return where(lane_numbers(LANES) < n_left, values, 0)


@inlined
def is_plain_float32(rows: Rows) -> bool:
    return rows.kind == FLOAT32 and not len(rows.scales)


@inlined
def row_scale(rows: Rows, index: int) -> float:
    return peek(rows.scales, index) if len(rows.scales) else 1.0


@inlined
def add_lanes(partial: Any) -> float:
    """The last step of `exact.squared_lengths`."""
    total = lane(partial, 0)
    for number in range(1, LANES):
        total += lane(partial, number)
    return total


@inlined
def exact_distance(rows: Rows, index: int, centers: Rows, center: int) -> float:
    """`exact.squared_lengths(rows[index] - centers[center])`."""
    row, target, scale = locate(rows, index), locate(centers, center), row_scale(rows, index)
    partial, n_features, done = splat(0.0, LANES), rows.n_features, 0
    if is_plain_float32(rows) and centers.kind == FLOAT32:
        done = n_features & -LANES
        for column in range(0, done, LANES):
            difference = convert(read_as(np.float32, row, column, LANES), np.float64)
            difference -= convert(read_as(np.float32, target, column, LANES), np.float64)
            partial += difference * difference
    elif rows.kind == centers.kind == FLOAT64:
        done = n_features & -LANES
        for column in range(0, done, LANES):
            difference = read_as(np.float64, row, column, LANES) * scale - read_as(
                np.float64, target, column, LANES
            )
            partial += difference * difference
    for column in range(done, n_features, LANES):
        difference = read(rows, row, column, LANES) * scale - read(centers, target, column, LANES)
        partial += within(difference * difference, n_features - column)
    return add_lanes(partial)
