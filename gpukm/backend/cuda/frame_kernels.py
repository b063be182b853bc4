"""Puts rows and centres in the screens' frame, and rounds them to the types that the screens multiply.

Lengths and distances are in the frame's units, and docs/gpu.md derives the bounds.
"""

from __future__ import annotations

import triton.language as tl

from gpukm.backend.arithmetic import screen as policy
from gpukm.backend.cuda import tiles
from gpukm.backend.cuda.exact_kernels import INFINITY, read
from gpukm.backend.cuda.launch import Value, jit

PADDING = tl.constexpr(tiles.PADDING)
PANEL = tl.constexpr(tiles.PANEL)

# Coordinates are clamped to a box, which can only shorten distances.
HALF_LIMIT = tl.constexpr(2.0**14)
SINGLE_LIMIT = tl.constexpr(2.0**30)
# Where the centres that pad a table lie: beyond every clamped distance.
FAR = tl.constexpr(2.0**45)
# A typical share of its length that a vector loses when rounded to fp16. Any value gives a true bound.
HALF_SHARE = tl.constexpr(2.0**-12)
# Covers a few float32 roundings and an approximate square root.
ROUNDING = tl.constexpr(2.0**-20)
# The allowance for float32 rounding beside split products, whose lengths are summed in float64.
SPLIT_ROUNDING = tl.constexpr(policy.relative_error(0, policy.FLOAT32_UNIT) / 2)
# Times the least error of split products, 2**-18, this is twice what a subnormal part may lose.
SUBNORMAL_SHARE = tl.constexpr(2.0**-6)
LARGEST_SINGLE = tl.constexpr(2.0**127)
TINY = tl.constexpr(policy.UNDERFLOW**0.5)


@jit
def term_rows(terms: Value, k: Value) -> Value:
    """Each centre's squared length and error radius, those for split products, its drift, and the most."""
    stride = tl.cdiv(k, PADDING) * PADDING
    plain = terms, terms + stride
    split = terms + 2 * stride, terms + 3 * stride
    return plain, split, terms + 4 * stride, terms + 5 * stride


@jit
def exact_bounds(squared: Value, scale: Value) -> Value:
    """Float32 upper and lower bounds on a distance whose exact square is known."""
    distance = tl.sqrt((squared * scale * scale).to(tl.float32))
    return distance * (1 + ROUNDING) + TINY, tl.minimum(distance, FAR) * (1 - ROUNDING) - TINY


@jit
def _into_frame(numbers: Value, frame: Value, columns: Value, d: Value, LIMIT: tl.constexpr) -> Value:
    """Clamped float32 coordinates of numbers that have the type of the frame's origin."""
    centred = numbers - tl.load(frame[0] + columns, columns < d, 0.0)
    return tl.clamp((centred * frame[1].to(centred.dtype)).to(tl.float32), -LIMIT, LIMIT)


@jit
def framed_singles(source: Value, frame: Value, rows: Value, columns: Value, d: Value) -> Value:
    numbers = read(source, rows, columns, columns < d, d, frame[0].dtype.element_ty)
    return _into_frame(numbers, frame, columns, d, SINGLE_LIMIT)


@jit
def halved(source: Value, frame: Value, rows: Value, start: Value, d: Value, DEPTH: tl.constexpr) -> Value:
    """DEPTH columns of rows as fp16, their squared lengths, and those of what the rounding lost."""
    # Read as a stack of strips 16 wide, few threads share a row, so its sums take few shuffles.
    ROWS: tl.constexpr = rows.shape[0]
    STRIPS: tl.constexpr = DEPTH // 16
    stacked_rows = tl.reshape(tl.broadcast_to(rows[None, :], (STRIPS, ROWS)), (STRIPS * ROWS,))
    stacked = start + tl.arange(0, STRIPS * ROWS)[:, None] // ROWS * 16 + tl.arange(0, 16)[None, :]
    numbers = read(source, stacked_rows[:, None], stacked, stacked < d, d, frame[0].dtype.element_ty)
    columns = start + tl.arange(0, STRIPS)[:, None, None] * 16 + tl.arange(0, 16)[None, None, :]
    framed = _into_frame(tl.reshape(numbers, (STRIPS, ROWS, 16)), frame, columns, d, HALF_LIMIT)
    halves = framed.to(tl.float16)
    lost = framed - halves.to(tl.float32)
    squares, losses = tl.sum(tl.sum(framed * framed, 0), 1), tl.sum(tl.sum(lost * lost, 0), 1)
    return tl.reshape(tl.permute(halves, (1, 0, 2)), (ROWS, DEPTH)), squares, losses


@jit
def split(source: Value, frame: Value, rows: Value, start: Value, d: Value, DEPTH: tl.constexpr) -> Value:
    """DEPTH columns of rows as a high and a low fp16 part, and their squared lengths in float64."""
    columns = start + tl.arange(0, DEPTH)[None, :]
    numbers = read(source, rows[:, None], columns, columns < d, d, frame[0].dtype.element_ty)
    framed = _into_frame(numbers, frame, columns, d, HALF_LIMIT)
    high = framed.to(tl.float16)
    low = (framed - high.to(tl.float32)).to(tl.float16)
    wide = framed.to(tl.float64)
    return high, low, tl.sum(wide * wide, 1)


@jit
def split_reach(squares: Value, d: Value) -> Value:
    """A vector's length, and enough to cover parts that are too small for fp16."""
    return (tl.sqrt(squares) + tl.sqrt(d * 1.0) * SUBNORMAL_SHARE) * (1 + ROUNDING)


@jit
def _median(values: Value, n_values: Value) -> Value:
    """The lower median of the first `n_values` rows of a tile, column by column."""
    counts = tl.arange(0, values.shape[0])[:, None] < n_values
    is_below = counts[:, None, :] & (values[:, None, :] < values[None, :, :])
    n_below = tl.sum(is_below.to(tl.int32), 0)
    return tl.max(tl.where(counts & (2 * n_below < n_values), values, -INFINITY), 0)


@jit
def place_frame(
    centers: Value,
    origin: Value,
    single_origin: Value,
    scale: Value,  # (1,) float64
    k: Value,
    d: Value,
    is_single: Value,
    SAMPLE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """The medians of `arithmetic.screen.frame_for`, taken here so that the host need not wait for them."""
    step = tl.cdiv(k, SAMPLE)
    n_sampled = tl.cdiv(k, step)
    rows = tl.minimum(tl.arange(0, SAMPLE), n_sampled - 1)[:, None] * step
    reach = tl.zeros((SAMPLE, DEPTH), tl.float64)
    for start in range(0, d, DEPTH):
        columns = start + tl.arange(0, DEPTH)
        sample = read((centers, None), rows, columns[None, :], columns[None, :] < d, d, tl.float64)
        middle = _median(sample, n_sampled)
        single = tl.clamp(middle.to(tl.float32), -LARGEST_SINGLE, LARGEST_SINGLE)
        middle = tl.where(is_single != 0, single.to(tl.float64), middle)
        tl.store(origin + columns, middle, columns < d)
        tl.store(single_origin + columns, single, columns < d)
        reach = tl.maximum(reach, tl.abs(sample - middle[None, :]))
    reaches = tl.max(reach, 1)[:, None]
    # Negated, the lower median is the upper one.
    typical = -tl.max(_median(-reaches, n_sampled))
    typical = tl.where(typical > 0, typical, tl.max(reaches))
    power = tl.where(typical > 0, 1022 - (typical.to(tl.int64, bitcast=True) >> 52), 0)
    # The first cap keeps the exact distance's own underflow tiny. Within the second range, what overflows
    # float32 is clamped anyway.
    power = tl.minimum(power, 470)
    power = tl.where(is_single != 0, tl.minimum(tl.maximum(power, -90), 90), power)
    tl.store(scale, ((power + 1023) << 52).to(tl.float64, bitcast=True))


@jit
def prepare_centers(
    centers: Value,
    previous: Value,
    origin: Value,
    scale: Value,
    table: Value,  # float32 (panels, d, PANEL), or fp16 zeros (padded k, padded d) for centres times -2
    lows: Value,  # what the fp16 table lost, or None
    terms: Value,  # (6, padded k), zeros
    k: Value,
    d: Value,
    padded_d: Value,
    relative_error: Value,
    truncation: Value,
    split_error: Value,
    DEPTH: tl.constexpr,
) -> None:
    """Fill the screens' tables for one panel of centres, and measure how far each has moved."""
    indices = tl.program_id(0) * PANEL + tl.arange(0, PANEL)
    is_real = indices < k
    rows = tl.minimum(indices, k - 1)
    scale = tl.load(scale)
    source, frame = (centers, None), (origin, scale)
    squares = tl.zeros((PANEL,), tl.float64)
    losses = tl.zeros((PANEL,), tl.float32)
    shifts = tl.zeros((PANEL,), tl.float64)
    for start in range(0, padded_d, DEPTH):
        columns = start + tl.arange(0, DEPTH)[None, :]
        if lows is None:
            framed = framed_singles(source, frame, rows[:, None], columns, d)
            panel = table + tl.program_id(0).to(tl.int64) * d * PANEL + tl.arange(0, PANEL)[:, None]
            tl.store(panel + columns * PANEL, tl.where(is_real[:, None], framed, FAR), columns < d)
        else:
            high, low, square = split(source, frame, rows, start, d, DEPTH)
            framed = tl.clamp(
                framed_singles(source, frame, rows[:, None], columns, d), -HALF_LIMIT, HALF_LIMIT
            )
            loss = framed - high.to(tl.float32)
            squares += square
            losses += tl.sum(loss * loss, 1)
            places = indices[:, None].to(tl.int64) * padded_d + columns
            tl.store(table + places, high * -2)
            tl.store(lows + places, low * -2)
        shift = read(source, rows[:, None], columns, columns < d, d, tl.float64)
        shift -= read((previous, None), rows[:, None], columns, columns < d, d, tl.float64)
        shifts += tl.sum(shift * shift, 1)
    squared = squares.to(tl.float32)
    length, lost = tl.sqrt(squared), tl.sqrt(losses)
    radius = length * HALF_SHARE + lost + truncation * (length + lost)
    drift = exact_bounds(shifts, scale)[0]
    plain_terms, split_terms, drifts, largest_drift = term_rows(terms, k)
    tl.store(plain_terms[0] + indices, squared * (1 - relative_error), is_real)
    tl.store(plain_terms[1] + indices, radius * (8 * relative_error + 2 + 8 * HALF_SHARE))
    tl.store(split_terms[0] + indices, squared * (1 - SPLIT_ROUNDING), is_real)
    tl.store(split_terms[1] + indices, 2 * split_error * split_reach(squared, d))
    tl.store(drifts + indices, drift)
    if tl.program_id(0) == 0:
        spare = k + tl.arange(0, PADDING)
        tl.store(plain_terms[0] + spare, FAR * FAR, spare < tl.cdiv(k, PADDING) * PADDING)
        tl.store(split_terms[0] + spare, FAR * FAR, spare < tl.cdiv(k, PADDING) * PADDING)
    tl.atomic_max(largest_drift, tl.max(drift), sem="relaxed")
