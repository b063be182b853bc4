"""Kernels for the exact sums of `arithmetic.limbs`, and for the centres that follow from them."""

from __future__ import annotations

from types import FunctionType

import triton.language as tl

from gpukm.backend import types
from gpukm.backend.arithmetic import exact, limbs
from gpukm.backend.cuda.exact_kernels import LANES, own_indices, read, sum_of_lanes
from gpukm.backend.cuda.launch import Value, jit

carry_limb = jit(limbs.carry_limb)
interpolate = jit(exact.interpolate)
product_error = jit(exact.product_error)
sum_error = jit(exact.sum_error)
# `limbs.quotient` calls `product_error`, and has to find the compiled one under that name.
quotient = jit(FunctionType(limbs.quotient.__code__, globals()))

# A float64 reaches into at most this many limbs, counted from 2**-1074.
ALL_LIMBS = 66
SMALLEST_SQUARED_LENGTH = tl.constexpr(exact.SMALLEST_SQUARED_LENGTH)
SHIFTS = tl.constexpr(types.SHIFTS)
WEIGHTS = tl.constexpr(types.WEIGHTS)
SQUARED_LENGTHS = tl.constexpr(types.SQUARED_LENGTHS)


@jit
def _digits(numbers: Value, IS_SHORT: tl.constexpr) -> Value:
    """A limb for each float64, and its magnitude's digits from there up: 2 if it is short, or else 3.

    A short number has at most 32 significant bits.
    Integer steps stand in for `limbs.pieces`, as most cards are slow at float64. The totals are the same.
    """
    bits = numbers.to(tl.int64, bitcast=True)
    exponent = (bits >> 52).to(tl.int32) & 2047
    significand = (bits & (2**52 - 1)) | ((exponent > 0).to(tl.int64) << 52)
    position = tl.maximum(exponent - 1, 0)
    if IS_SHORT:
        significand, position = significand >> 21, position + 21
    shift = (position & 31).to(tl.int64)
    digits = carry_limb((significand & (2**32 - 1)) << shift)
    if not IS_SHORT:
        digits = digits[:1] + carry_limb(digits[1] + ((significand >> 32) << shift))
    return position >> 5, digits


@jit
def _transfer(terms: Value, route: Value, grid: Value, d: Value, IS_SHORT: tl.constexpr) -> None:
    """Add terms to their rows' new sums, and take them out of the old ones if they are in any."""
    arrivals, departures, was_counted = route
    lowest, digits = _digits(terms, IS_SHORT)
    is_negative = terms.to(tl.int64, bitcast=True) < 0
    for step in tl.static_range(len(digits)):
        limb, digit = lowest + step - grid[0], tl.where(is_negative, -digits[step], digits[step])
        # The range check only matters if someone changes the rows during a fit.
        counts = (digit != 0) & (limb >= 0) & (limb < grid[1])
        tl.atomic_add(arrivals + limb * (d + 1), digit, counts, sem="relaxed")
        tl.atomic_add(departures + limb * (d + 1), -digit, counts & was_counted, sem="relaxed")


@jit
def accumulate(
    values: Value,
    scales: Value,
    weights: Value,
    labels: Value,
    counted: Value,
    queue: Value,  # (n,) int32 scratch
    sums: Value,  # (n_copies, k, n_limbs, d + 1)
    n_rows: Value,
    n_copies: Value,
    k: Value,
    first_limb: Value,
    n_limbs: Value,
    d: Value,
    SPAN: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """List the rows of a span whose label changed, then move only those between the sums."""
    IS_SHORT: tl.constexpr = weights is None and scales is None and values.dtype.element_ty.itemsize < 8
    span = tl.program_id(0) * SPAN + tl.arange(0, SPAN)
    new_labels = tl.load(labels + span, span < n_rows, 0)
    changed = new_labels != tl.load(counted + span, span < n_rows, 0)
    queue += tl.program_id(0) * SPAN
    tl.store(queue + tl.cumsum(changed.to(tl.int32), 0) - 1, span, changed)
    n_changed = tl.sum(changed.to(tl.int32))
    tl.debug_barrier()
    cells = tl.arange(0, ROWS * WIDTH)  # flat, so that a warp's atomics fall side by side
    for first in range(0, n_changed, ROWS):
        places = first + cells // WIDTH
        rows = tl.load(queue + tl.minimum(places, n_changed - 1))
        copy = (rows % n_copies).to(tl.int64) * k
        old_labels = tl.load(counted + rows)
        new_sums = sums + (copy + tl.load(labels + rows)) * n_limbs * (d + 1)
        old_sums = sums + (copy + old_labels) * n_limbs * (d + 1)
        for start in range(0, d + 1, WIDTH):
            columns = start + cells % WIDTH
            live = places < n_changed
            terms = read((values, scales), rows, columns, live & (columns < d), d, tl.float64)
            terms = tl.where(live & (columns == d), 1.0, terms)
            route = new_sums + columns, old_sums + columns, old_labels >= 0
            if weights is not None:
                weight = tl.load(weights + rows)
                products = weight * terms
                _transfer(products, route, (first_limb, n_limbs), d, IS_SHORT)
                terms = product_error(weight, terms, products)
            _transfer(terms, route, (first_limb, n_limbs), d, IS_SHORT)
    tl.debug_barrier()
    tl.store(counted + span, new_labels, changed)


@jit
def total(values: Value, counts: Value, n_values: Value, SIZE: tl.constexpr) -> None:
    """Add non-negative float64 values to `counts`, which has one entry for every limb."""
    places = own_indices(SIZE)
    numbers = tl.load(values + places, places < n_values, 0.0)
    lowest, digits = _digits(numbers, False)
    highest = tl.max(lowest)
    for limb in range(tl.min(tl.where(numbers != 0, lowest, highest)), highest + 3):
        upper_digits = tl.where(lowest + 1 == limb, digits[1], tl.where(lowest + 2 == limb, digits[2], 0))
        tl.atomic_add(counts + limb, tl.sum(tl.where(lowest == limb, digits[0], upper_digits)), sem="relaxed")


@jit
def _joined(counts: Value, units: Value, n_limbs: Value, d: Value) -> Value:
    """Sums as two floats each, by the steps of `limbs.means`."""
    high = tl.zeros(counts.shape, tl.float64)
    low = tl.zeros(counts.shape, tl.float64)
    carry = tl.zeros(counts.shape, tl.int64)
    for limb in range(n_limbs + 1):
        digit = carry
        if limb < n_limbs:
            digit, carry = carry_limb(tl.load(counts + limb * (d + 1)) + carry)
        term = digit.to(tl.float64) * tl.load(units + limb)
        rounded = high + term
        low += sum_error(high, term, rounded)
        high = rounded
    return high, low


@jit
def means(
    sums: Value,
    units: Value,
    centers: Value,
    prior_weights: Value,  # (k,)
    has_priors: Value,
    result: Value,
    table: Value,  # see `Kernels.move_centers`
    k: Value,
    n_limbs: Value,
    d: Value,
    SIZE: tl.constexpr,
) -> None:
    """The mean of each cluster's rows and its old centre."""
    places = own_indices(SIZE)
    live = places // d < k
    clusters = tl.minimum(places // d, k - 1)
    columns = places % d
    own_sums = sums + clusters * n_limbs * (d + 1)
    high, low = _joined(own_sums + columns, units, n_limbs, d)
    weight, weight_low = _joined(own_sums + d, units, n_limbs, d)
    mean = quotient(high, low, tl.where(weight > 0, weight, 1.0), weight_low)
    if has_priors:
        prior = tl.load(prior_weights + clusters)
        old = tl.load(centers + places, live, 0.0)
        share = tl.minimum(prior, weight) / tl.where(prior + weight > 0, prior + weight, 1.0)
        mean = interpolate(tl.where(weight > prior, mean, old), tl.where(weight > prior, old, mean), share)
    tl.store(result + places, mean, live)
    tl.store(table + k * WEIGHTS + clusters, weight, live & (columns == 0))


@jit
def move(
    targets: Value,  # (k, d) means
    centers: Value,
    moved: Value,
    table: Value,  # holds the weights, and is given the rest
    k: Value,
    normalizes: Value,
    to_float32: Value,
    d: Value,
    SIZE: tl.constexpr,
) -> None:
    """Round the means to centres, and measure their shifts."""
    clusters = own_indices(SIZE)
    live = clusters < k
    can_move = tl.load(table + k * WEIGHTS + clusters, live, 0.0) > 0
    columns = tl.arange(0, LANES)[None, :]
    places = clusters[:, None] * d + columns
    factors = tl.full((SIZE,), 1.0, tl.float64)
    squared = tl.zeros((SIZE,), tl.float64)
    if normalizes:
        lanes = tl.zeros((SIZE, LANES), tl.float64)
        for start in range(0, d, LANES):
            mean = tl.load(targets + places + start, can_move[:, None] & (columns + start < d), 0.0)
            lanes += mean * mean
        squared = sum_of_lanes(lanes)
        can_move &= squared >= tl.full((SIZE,), SMALLEST_SQUARED_LENGTH, tl.float64)
        factors /= tl.sqrt(tl.where(can_move, squared, 1.0))
    shifts = tl.zeros((SIZE, LANES), tl.float64)
    for start in range(0, d, LANES):
        mask = live[:, None] & (columns + start < d)
        old = tl.load(centers + places + start, mask, 0.0)
        new = tl.load(targets + places + start, mask, 0.0) * factors[:, None]
        new = tl.where(to_float32 != 0, new.to(tl.float32).to(tl.float64), new)
        new = tl.where(can_move[:, None], new, old)
        tl.store(moved + places + start, new, mask)
        shifts += (new - old) * (new - old)
    tl.store(table + k * SHIFTS + clusters, sum_of_lanes(shifts), live)
    tl.store(table + k * SQUARED_LENGTHS + clusters, squared, live)
