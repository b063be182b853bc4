"""Kernels for the exact parts of a fit: magnitudes, distances, sums and means. See `limbs` for the method."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukm.backend.arithmetic.exact import (
    LANES,
    LARGEST_VALUE,
    SMALLEST_SQUARED_LENGTH,
    interpolate,
    product_error,
    sum_error,
)
from gpukm.backend.arithmetic.limbs import ROUNDER, carry_limb, quotient
from gpukm.backend.cpu.jit import compiled, inlined
from gpukm.backend.cpu.rows import (
    CACHE_LINE,
    Rows,
    add_lanes,
    exact_distance,
    locate,
    prefetch,
    read,
    row_scale,
    within,
)
from gpukm.backend.cpu.vector import (
    bits,
    convert,
    greatest_lane,
    lane,
    lane_numbers,
    least_lane,
    load,
    load_first,
    lowest_bit,
    maximum,
    minimum,
    peek,
    splat,
    store,
    store_first,
    view,
    where,
)
from gpukm.backend.types import SHIFTS, SQUARED_LENGTHS, WEIGHTS

for _shared in (interpolate, product_error, sum_error, carry_limb, quotient):
    inlined(_shared)

MAGNITUDE_BITS = 2**63 - 1
EXPONENTS = 2048
RUN_ROWS = 16


@compiled
def magnitudes(rows: Rows, start: int, stop: int) -> tuple[float, float]:
    """The largest and the smallest non-zero magnitude. As integers, floats sort with NaN on top."""
    largest, smallest = splat(0, LANES), view(splat(math.inf, LANES), np.int64) - 1
    for index in range(start, stop):
        address, scale = locate(rows, index), row_scale(rows, index)
        for column in range(0, rows.n_features, LANES):
            values = within(read(rows, address, column, LANES) * scale, rows.n_features - column)
            size = view(values, np.int64) & MAGNITUDE_BITS
            largest = maximum(largest, size)
            smallest = minimum(smallest, (size - 1) & MAGNITUDE_BITS)  # zero wraps to the top
    edges = where(lane_numbers(2) == 0, splat(greatest_lane(largest), 2), least_lane(smallest) + 1)
    return lane(view(edges, np.float64), 0), lane(view(edges, np.float64), 1)


@compiled
def distances(
    rows: Rows,
    centers: Rows,
    labels: np.ndarray,
    picks: np.ndarray,
    result: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for place in range(start, stop):
        index = peek(picks, place) if len(picks) else place
        if len(rows.picks):  # the processor cannot foresee scattered rows
            upcoming = locate(rows, min(index + 2, rows.n_rows - 1))
            for offset in range(0, rows.row_bytes, CACHE_LINE):
                prefetch(upcoming + offset)
        store(result, place, exact_distance(rows, index, centers, peek(labels, place)))


@compiled
def assign_directly(rows: Rows, centers: Rows, labels: np.ndarray) -> bool:
    """Label a few rows by every exact distance. Returns whether all were near enough to be in range."""
    all_in_range = True
    for index in range(rows.n_rows):
        label, least = 0, math.inf
        for center in range(centers.n_rows):
            squared = exact_distance(rows, index, centers, center)
            label, least = label + (center - label) * (squared < least), min(least, squared)
        store(labels, index, label)
        all_in_range &= least < LARGEST_VALUE
    return all_in_range


@compiled
def total(words: np.ndarray, by_exponent: np.ndarray) -> int:
    """Add the significands of float64 bit patterns, in two halves for each exponent."""
    for word in words:
        exponent, fraction = (word >> 52) & (EXPONENTS - 1), word & (2**52 - 1)
        significand = fraction + 2**52 if exponent else 2 * fraction
        store(by_exponent, 2 * exponent, peek(by_exponent, 2 * exponent) + (significand & (2**32 - 1)))
        store(by_exponent, 2 * exponent + 1, peek(by_exponent, 2 * exponent + 1) + (significand >> 32))
    return 0


@inlined
def _add_at(sums: np.ndarray, place: int, room: int, piece: Any) -> None:
    store_first(sums, place, room, load_first(sums, place, room, LANES) + piece)


@inlined
def _move_row(
    rows: Rows,
    index: int,
    upcoming: int,
    weights: np.ndarray,
    new: int,
    old: int,
    units: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add a row to cluster `new`, and take it out of cluster `old`. Either may be -1, for none.

    Changed rows are scattered, so the one at the address `upcoming` is fetched meanwhile.
    """
    (_, n_limbs, width), item_bytes = sums.shape, rows.item_bytes
    address, scale, n_features = locate(rows, index), row_scale(rows, index), rows.n_features
    for column in range(0, n_features + 1, LANES):
        prefetch(upcoming + column * item_bytes)
        values = within(read(rows, address, column, LANES) * scale, n_features - column)
        terms, lost = where(lane_numbers(LANES) == n_features - column, 1.0, values), splat(0.0, LANES)
        if len(weights):
            weight = splat(peek(weights, index), LANES)
            products = weight * terms
            terms, lost = products, product_error(weight, terms, products)
        for limb in range(n_limbs - 1, -1, -1):
            rounder = splat(peek(units, limb) * ROUNDER, LANES)
            shifted = terms + rounder
            piece = view(shifted, np.int64) - view(rounder, np.int64)
            terms -= shifted - rounder
            if len(weights):
                shifted = lost + rounder
                piece += view(shifted, np.int64) - view(rounder, np.int64)
                lost -= shifted - rounder
            if new >= 0:
                _add_at(sums, (new * n_limbs + limb) * width + column, width - column, piece)
            if old >= 0:
                _add_at(sums, (old * n_limbs + limb) * width + column, width - column, 0 - piece)


@compiled
def accumulate(
    rows: Rows,
    weights: np.ndarray,
    labels: np.ndarray,
    counted: np.ndarray,
    units: np.ndarray,
    sums: np.ndarray,
    queue: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Move each changed row between the sums in turn, and update `counted`."""
    lead = 2 + 16 * CACHE_LINE // (rows.row_bytes + CACHE_LINE)
    while start < stop:
        n_queued = 0
        while start < stop and n_queued <= len(queue) - 64:
            news = load_first(labels, start, stop - start, 64)
            changed = bits(news != load_first(counted, start, stop - start, 64))
            while changed:
                store(queue, n_queued, start + lowest_bit(changed))
                n_queued += 1
                changed &= changed - 1
            start += 64
        for place in range(n_queued):
            index = peek(queue, place)
            upcoming = locate(rows, peek(queue, min(place + lead, n_queued - 1)))
            prefetch(upcoming + rows.row_bytes - 1)
            _move_row(rows, index, upcoming, weights, peek(labels, index), peek(counted, index), units, sums)
            store(counted, index, peek(labels, index))


@inlined
def _add_terms(
    terms: np.ndarray, count: int, units: np.ndarray, sums: np.ndarray, cluster: int, column: int
) -> None:
    """Add `count` vectors to a run of a cluster's columns, touching each of its limbs once."""
    _, n_limbs, width = sums.shape
    for limb in range(n_limbs - 1, -1, -1):
        rounder = splat(peek(units, limb) * ROUNDER, LANES)
        pieces = splat(0, LANES)
        for place in range(0, count * LANES, LANES):
            term = load(terms, place, LANES)
            shifted = term + rounder
            pieces += view(shifted, np.int64) - view(rounder, np.int64)
            store(terms, place, term - (shifted - rounder))
        _add_at(sums, (cluster * n_limbs + limb) * width + column, width - column, pieces)


@compiled
def accumulate_sorted(
    rows: Rows,
    picks: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    are_weights_signs: bool,
    units: np.ndarray,
    sums: np.ndarray,
    addresses: np.ndarray,
    terms: np.ndarray,
) -> None:
    """Add row `picks[i]` with weight `weights[i]` to cluster `labels[i]`. The labels are sorted.

    Up to RUN_ROWS rows of a cluster go together. `addresses` has room for two such runs, and `terms` for
    two vectors of each row in one.
    """
    n_features, first = rows.n_features, 0
    while first < len(picks):
        cluster, n_rows = peek(labels, first), 1
        while n_rows < RUN_ROWS and first + n_rows < len(picks) and peek(labels, first + n_rows) == cluster:
            n_rows += 1
        for row in range(2 * n_rows):  # these rows, then as many to prefetch
            store(addresses, row, locate(rows, peek(picks, min(first + row, len(picks) - 1))))
        for column in range(0, n_features + 1, LANES):
            is_weight_lane = lane_numbers(LANES) == n_features - column
            for row in range(n_rows):
                prefetch(peek(addresses, n_rows + row) + column * rows.item_bytes)
                values = read(rows, peek(addresses, row), column, LANES) * row_scale(
                    rows, peek(picks, first + row)
                )
                values = where(is_weight_lane, 1.0, within(values, n_features - column))
                weight = splat(peek(weights, first + row), LANES)
                store(terms, row * LANES, weight * values)
                if not are_weights_signs:
                    store(terms, (n_rows + row) * LANES, product_error(weight, values, weight * values))
            _add_terms(terms, n_rows if are_weights_signs else 2 * n_rows, units, sums, cluster, column)
        first += n_rows


@inlined
def _two_floats(sums: np.ndarray, cluster: int, column: int, units: np.ndarray) -> tuple[Any, Any]:
    """A run of a cluster's sums as high and low floats; see `limbs.means`."""
    _, n_limbs, width = sums.shape
    high, low, carry = splat(0.0, LANES), splat(0.0, LANES), splat(0, LANES)
    for limb in range(n_limbs + 1):
        digit = carry
        if limb < n_limbs:
            counts = load_first(sums, (cluster * n_limbs + limb) * width + column, width - column, LANES)
            digit, carry = carry_limb(counts + carry)
        term = convert(digit, np.float64) * peek(units, limb)
        rounded = high + term
        low += sum_error(high, term, rounded)
        high = rounded
    return high, low


@inlined
def _is_zero(sums: np.ndarray, cluster: int, column: int) -> bool:
    _, n_limbs, width = sums.shape
    any_count = splat(0, LANES)
    for limb in range(n_limbs):
        any_count |= load_first(sums, (cluster * n_limbs + limb) * width + column, width - column, LANES)
    return not bits(any_count != 0)


@inlined
def _write_mean(
    sums: np.ndarray, units: np.ndarray, centers: np.ndarray, cluster: int, prior: float, moved: np.ndarray
) -> tuple[float, float]:
    """Write the mean of a cluster's rows and its old centre. Returns their weight and its squared length."""
    n_features = moved.shape[1]
    high, low = _two_floats(sums, cluster, n_features, units)
    weight = lane(high, 0)
    if not weight > 0:
        return weight, 0.0
    divisor_high = splat(weight, LANES)
    divisor_low = splat(lane(low, 0), LANES)
    share = min(prior, weight) / (prior + weight)
    squares = splat(0.0, LANES)
    for column in range(0, n_features, LANES):
        place, n_left = cluster * n_features + column, n_features - column
        mean = splat(0.0, LANES)
        if not _is_zero(sums, cluster, column):  # the sums of sparse rows mostly are
            high, low = _two_floats(sums, cluster, column, units)
            mean = within(quotient(high, low, divisor_high, divisor_low), n_left)
        if prior:
            old = load_first(centers, place, n_left, LANES)
            mean = interpolate(mean, old, share) if weight > prior else interpolate(old, mean, share)
        store_first(moved, place, n_left, mean)
        squares += mean * mean
    return weight, add_lanes(squares)


@inlined
def _round_mean(
    moved: np.ndarray, centers: np.ndarray, cluster: int, scale: float, to_float32: bool
) -> float:
    """Scale and round a mean in place; a scale of 0 keeps the old centre. Returns the squared shift."""
    stop = (cluster + 1) * moved.shape[1]
    squares = splat(0.0, LANES)
    for place in range(cluster * moved.shape[1], stop, LANES):
        old = load_first(centers, place, stop - place, LANES)
        new = old
        if scale:
            new = load_first(moved, place, stop - place, LANES) * scale
            if to_float32:
                new = convert(convert(new, np.float32), np.float64)
        store_first(moved, place, stop - place, new)
        squares += (new - old) * (new - old)
    return add_lanes(squares)


@compiled
def move_centers(
    sums: np.ndarray,
    units: np.ndarray,
    centers: np.ndarray,
    prior_weights: np.ndarray,  # or empty
    to_float32: bool,
    normalizes: bool,
    moved: np.ndarray,
    table: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`Kernels.move_centers` for a range of clusters, each finished while it is in the cache."""
    for cluster in range(start, stop):
        prior = peek(prior_weights, cluster) if len(prior_weights) else 0.0
        weight, squared = _write_mean(sums, units, centers, cluster, prior, moved)
        scale = 1.0 if weight > 0 else 0.0
        if normalizes:
            scale = 1 / math.sqrt(squared) if squared >= SMALLEST_SQUARED_LENGTH else 0.0
        table[SHIFTS, cluster] = _round_mean(moved, centers, cluster, scale, to_float32)
        table[WEIGHTS, cluster] = weight
        table[SQUARED_LENGTHS, cluster] = squared if normalizes else 0.0
