"""Kernels that read rows as float64, and measure them in the order that `arithmetic.exact` fixes.

In all kernels d is the number of features, which is no constant so that widths share machine code.
`source` is the pair (values, scales) of a block.
"""

from __future__ import annotations

import triton.language as tl

from gpukm.backend.arithmetic import exact
from gpukm.backend.cuda.launch import Value, jit

INFINITY = tl.constexpr(float("inf"))
LANES = tl.constexpr(exact.LANES)
MAGNITUDE_BITS = tl.constexpr(2**63 - 1)


@jit
def own_indices(SIZE: tl.constexpr) -> Value:
    return tl.program_id(0).to(tl.int64) * SIZE + tl.arange(0, SIZE)


@jit
def read(source: Value, rows: Value, columns: Value, mask: Value, d: Value, dtype: tl.constexpr) -> Value:
    """The numbers that a block stands for, or 0 where masked. Scaled rows need float64."""
    stored = tl.load(source[0] + rows.to(tl.int64) * d + columns, mask, 0)
    if stored.dtype == tl.bfloat16:
        # Cards before Ampere cannot convert it.
        stored = (stored.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    numbers = stored.to(dtype)
    if source[1] is not None:
        numbers *= tl.load(source[1] + rows)
    return numbers


@jit
def sum_of_lanes(lanes: Value) -> Value:
    """Add the columns of an (n, 8) tile from left to right."""
    even, odd = tl.split(tl.reshape(lanes, (lanes.shape[0], 2, 2, 2)))
    lanes_04, lanes_26 = tl.split(even)
    lanes_15, lanes_37 = tl.split(odd)
    lane_0, lane_4 = tl.split(lanes_04)
    lane_1, lane_5 = tl.split(lanes_15)
    lane_2, lane_6 = tl.split(lanes_26)
    lane_3, lane_7 = tl.split(lanes_37)
    return lane_0 + lane_1 + lane_2 + lane_3 + lane_4 + lane_5 + lane_6 + lane_7


@jit
def exact_distances(
    source: Value, rows: Value, centers: Value, labels: Value, wanted: Value, d: Value
) -> Value:
    """Squared distances between paired rows and centres, or infinity where not wanted."""
    lanes = tl.zeros((rows.shape[0], LANES), tl.float64)
    for start in tl.range(0, d, LANES, loop_unroll_factor=2):
        columns = start + tl.arange(0, LANES)[None, :]
        mask = wanted[:, None] & (columns < d)
        row = read(source, rows[:, None], columns, mask, d, tl.float64)
        difference = row - tl.load(centers + labels[:, None].to(tl.int64) * d + columns, mask, 0.0)
        lanes += difference * difference
    return tl.where(wanted, sum_of_lanes(lanes), INFINITY)


@jit
def distances(
    values: Value,
    scales: Value,
    centers: Value,
    labels: Value,
    rows: Value,
    has_rows: Value,  # if not, every row is taken in turn
    result: Value,
    n_pairs: Value,
    d: Value,
    SIZE: tl.constexpr,
) -> None:
    pairs = own_indices(SIZE)
    live = pairs < n_pairs
    own_rows = tl.where(live & (has_rows == 0), pairs, tl.load(rows + pairs, live & (has_rows != 0), 0))
    squared = exact_distances((values, scales), own_rows, centers, tl.load(labels + pairs, live, 0), live, d)
    tl.store(result + pairs, squared, live)


@jit
def magnitudes(
    values: Value,
    scales: Value,
    found: Value,
    n_rows: Value,
    d: Value,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Raise found[0] to the bits of the largest magnitude, and found[1] to 2**63 less those of the least.

    Magnitudes are ordered as their bits are, with NaN above infinity. A zero raises neither.
    """
    largest = tl.zeros((ROWS, WIDTH), tl.int64)
    smallest = tl.zeros((ROWS, WIDTH), tl.int64)
    for first in range(tl.program_id(0) * ROWS, n_rows, tl.num_programs(0) * ROWS):
        rows = tl.minimum(first + tl.arange(0, ROWS), n_rows - 1)[:, None]
        for start in range(0, d, WIDTH):
            columns = start + tl.arange(0, WIDTH)[None, :]
            numbers = read((values, scales), rows, columns, columns < d, d, tl.float64)
            bits = numbers.to(tl.int64, bitcast=True) & MAGNITUDE_BITS
            largest = tl.maximum(largest, bits)
            smallest = tl.maximum(smallest, -bits & MAGNITUDE_BITS)
    tl.atomic_max(found, tl.max(largest), sem="relaxed")
    tl.atomic_max(found + 1, tl.max(smallest), sem="relaxed")


@jit
def transform(
    values: Value,
    scales: Value,
    columns: Value,  # the centres, (d, k)
    result: Value,  # (n_rows, k)
    n_rows: Value,
    k: Value,
    d: Value,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
) -> None:
    """The distances that users see, from a tile of rows to a tile of centres."""
    n_tiles = tl.cdiv(k, CENTERS)
    rows = (tl.program_id(0) // n_tiles * ROWS + tl.arange(0, ROWS))[:, None]
    indices = (tl.program_id(0) % n_tiles * CENTERS + tl.arange(0, CENTERS))[None, :]
    squared = tl.zeros((ROWS, CENTERS), tl.float64)
    for feature in range(d):
        row_part = read((values, scales), tl.minimum(rows, n_rows - 1), feature, rows < n_rows, d, tl.float64)
        difference = row_part - tl.load(
            columns + tl.full((), feature, tl.int64) * k + indices, indices < k, 0.0
        )
        squared += difference * difference
    if scales is None:
        reported = tl.sqrt(squared)
    else:
        reported = tl.where(tl.load(scales + rows, rows < n_rows, 0.0) > 0, squared * 0.5, 1.0)
    tl.store(result + rows.to(tl.int64) * k + indices, reported, (rows < n_rows) & (indices < k))
