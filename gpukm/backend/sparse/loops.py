"""Compiled loops for CSR rows.

Each gives the bits of the method of `SparseArrayKernels` that it is named after.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpukm.backend.arithmetic.exact import LANES, product_error
from gpukm.backend.arithmetic.limbs import ROUNDER
from gpukm.backend.cpu.jit import compiled, inlined
from gpukm.backend.cpu.rows import add_lanes, prefetch
from gpukm.backend.cpu.vector import (
    bits,
    count_bits,
    load,
    load_first,
    lowest_bit,
    multiply_add,
    peek,
    splat,
    store,
)
from gpukm.backend.sparse.array import MAX_EXACT_NONZEROS, SPOILED_SHARE, UNDERFLOW, split

inlined(split)
inlined(product_error)

# The panel outgrows the caches, so its rows are asked for this many stored values early.
ENTRIES_AHEAD = 17


class Rows(NamedTuple):
    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray
    scales: np.ndarray  # empty if there are none


class Centers(NamedTuple):
    dense: np.ndarray  # (k, d)
    lengths: np.ndarray  # squared
    counts: np.ndarray  # of non-zeros
    # The non-zeros of the centres that have few. The others have an empty run, and are read from `dense`.
    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray
    every_column: np.ndarray


@compiled
def measure(
    dense: np.ndarray, lengths: np.ndarray, counts: np.ndarray, parts: np.ndarray, start: int, stop: int
) -> None:
    """Each centre's squared length, count of non-zeros and `split_lengths`, while it is in cache."""
    for center in range(start, stop):
        values, squared, count = dense[center], splat(0.0, LANES), 0
        for column in range(0, len(values), LANES):
            run = load_first(values, column, len(values) - column, LANES)
            squared += run * run
            count += count_bits(bits(run != 0.0))
        lengths[center], counts[center] = add_lanes(squared), count
        if count > MAX_EXACT_NONZEROS:
            rounder = math.ldexp(2.0, math.frexp(lengths[center])[1])
            highs, lows = splat(0.0, LANES), splat(0.0, LANES)
            for column in range(0, len(values), LANES):
                run = load_first(values, column, len(values) - column, LANES)
                high, low = split(run * run, splat(rounder, LANES))
                highs, lows = highs + high, lows + low
            parts[center, 0], parts[center, 1], parts[center, 2] = rounder, add_lanes(highs), add_lanes(lows)


@compiled
def compress(centers: Centers, start: int, stop: int) -> None:
    for center in range(start, stop):
        values, place, first = centers.dense[center], centers.indptr[center], 0
        while place < centers.indptr[center + 1]:
            found = bits(load_first(values, first, len(values) - first, 64) != 0.0)
            while found:
                column = first + lowest_bit(found)
                centers.indices[place], centers.data[place] = column, values[column]
                place, found = place + 1, found & (found - 1)
            first += 64


@compiled
def fill_panel(dense: np.ndarray, panel: np.ndarray, columns: np.ndarray) -> None:
    """Copy these columns of the centres to rows of the panel, a cache line at a time."""
    n_clusters, n_features = dense.shape
    for first in range(0, len(columns), 256):
        for group in range(0, panel.shape[1], LANES):
            for column in columns[first : first + 256]:
                for center in range(group, group + LANES):
                    value = peek(dense, min(center, n_clusters - 1) * n_features + column)
                    store(panel, column * panel.shape[1] + center, value)


@inlined
def _scale(rows: Rows, row: int) -> float:
    return rows.scales[row] if len(rows.scales) else 1.0


@inlined
def _add_square(lanes: np.ndarray, column: int, value: float) -> None:
    store(lanes, column & (LANES - 1), peek(lanes, column & (LANES - 1)) + value * value)


@inlined
def _exact_distance(rows: Rows, row: int, centers: Centers, center: int, lanes: np.ndarray) -> float:
    first, last = centers.indptr[center], centers.indptr[center + 1]
    columns, values = centers.indices[first:last], centers.data[first:last]
    if len(columns) < centers.counts[center]:
        columns, values = centers.every_column, centers.dense[center]
    for lane in range(LANES):
        lanes[lane] = 0
    scale, place = _scale(rows, row), 0
    for entry in range(rows.indptr[row], rows.indptr[row + 1]):
        column, difference = peek(rows.indices, entry), peek(rows.data, entry) * scale
        while place < len(columns) and peek(columns, place) < column:
            _add_square(lanes, peek(columns, place), peek(values, place))
            place += 1
        if place < len(columns) and peek(columns, place) == column:
            difference -= peek(values, place)
            place += 1
        _add_square(lanes, column, difference)
    for rest in range(place, len(columns)):
        _add_square(lanes, peek(columns, rest), peek(values, rest))
    total = 0.0
    for lane in range(LANES):
        total += lanes[lane]
    return total


@compiled
def distances(
    rows: Rows,
    centers: Centers,
    parts: np.ndarray,
    labels: np.ndarray,
    picks: np.ndarray,
    result: np.ndarray,
    lanes: np.ndarray,
) -> None:
    """From row `picks[i]` to centre `labels[i]`. Without the `parts` of `measure`, all are exact."""
    for pair in range(len(labels)):
        row, center = picks[pair], labels[pair]
        if len(parts) and centers.counts[center] > MAX_EXACT_NONZEROS:
            scale, values, highs, lows, near = _scale(rows, row), centers.dense[center], 0.0, 0.0, 0.0
            for entry in range(rows.indptr[row], rows.indptr[row + 1]):
                facing = peek(values, peek(rows.indices, entry))
                high, low = split(facing * facing, parts[center, 0])
                difference = peek(rows.data, entry) * scale - facing
                highs, lows, near = highs + high, lows + low, near + difference * difference
            result[pair] = ((parts[center, 1] - highs) + (parts[center, 2] - lows)) + near
            if result[pair] >= SPOILED_SHARE * parts[center, 1]:
                continue
        result[pair] = _exact_distance(rows, row, centers, center, lanes)


@inlined
def _dot_products(rows: Rows, row: int, panel: np.ndarray, dots: np.ndarray) -> float:
    """Fill `dots` with the row's product with each centre, and return its squared length."""
    first, last, scale, width = rows.indptr[row], rows.indptr[row + 1], _scale(rows, row), panel.shape[1]
    for group in range(0, width, LANES):
        store(dots, group, splat(0.0, LANES))
    squared, address = 0.0, np.int64(panel.ctypes.data)
    for entry in range(first, last, 2):  # two at a time halves the traffic to `dots`
        other = min(entry + 1, last - 1)
        a, b = peek(rows.data, entry) * scale, peek(rows.data, other) * scale * (other - entry)
        a_start, b_start = peek(rows.indices, entry) * width, peek(rows.indices, other) * width
        squared += a * a + b * b
        ahead = min(entry + ENTRIES_AHEAD, len(rows.indices) - 1)
        a_next = address + 8 * width * peek(rows.indices, ahead)
        b_next = address + 8 * width * peek(rows.indices, max(ahead - 1, 0))
        for group in range(0, width, LANES):
            prefetch(a_next + 8 * group)
            prefetch(b_next + 8 * group)
            both = splat(a, LANES) * load(panel, a_start + group, LANES)
            both = multiply_add(splat(b, LANES), load(panel, b_start + group, LANES), both)
            store(dots, group, load(dots, group, LANES) + both)
    return squared


@inlined
def _insert(keys: np.ndarray, labels: np.ndarray, key: float, label: int) -> None:
    """Put a key that is below the last one in order. Earlier labels stay ahead on a tie."""
    place = len(keys) - 1
    while place and key < keys[place - 1]:
        keys[place], labels[place] = keys[place - 1], labels[place - 1]
        place -= 1
    keys[place], labels[place] = key, label


@compiled
def nearest(
    rows: Rows,
    centers: Centers,
    panel: np.ndarray,
    error: float,
    labels: np.ndarray,
    scratch: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`scratch` has room for the lanes, a row of the panel and a row of `labels`."""
    n_clusters, count = len(centers.lengths), labels.shape[1]
    lanes, lowers, keys = scratch[:LANES], scratch[LANES:-count], scratch[-count:]
    for row in range(start, stop):
        squared, found = _dot_products(rows, row, panel, lowers), labels[row]
        for place in range(count):
            keys[place] = math.inf
        for center in range(n_clusters):
            length = squared + peek(centers.lengths, center)
            estimate, margin = length - 2 * peek(lowers, center), error * length + UNDERFLOW
            store(lowers, center, estimate - margin)
            if estimate + margin < peek(keys, count - 1):
                _insert(keys, found, estimate + margin, center)
        threshold, n_candidates = keys[count - 1], 0
        for center in range(n_clusters):
            n_candidates += peek(lowers, center) <= threshold
        is_sure = n_candidates == count
        for place in range(1, count):
            is_sure &= keys[place - 1] < lowers[found[place]]
        if not is_sure:
            for place in range(count):
                keys[place] = math.inf
            for center in range(n_clusters):
                if peek(lowers, center) <= threshold:
                    exact = _exact_distance(rows, row, centers, center, lanes)
                    if exact < keys[count - 1]:
                        _insert(keys, found, exact, center)


@inlined
def _add(sums: np.ndarray, cluster: int, column: int, value: float, units: np.ndarray) -> None:
    _, n_limbs, width = sums.shape
    for limb in range(n_limbs - 1, -1, -1):
        rounder, place = peek(units, limb) * ROUNDER, (cluster * n_limbs + limb) * width + column
        shifted = value + rounder
        piece = np.float64(shifted).view(np.int64) - np.float64(rounder).view(np.int64)
        store(sums, place, peek(sums, place) + piece)
        value -= shifted - rounder


@compiled
def accumulate(
    rows: Rows,
    picks: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    units: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add row `picks[i]` to cluster `labels[i]` with weight `weights[i]`, which may be negative."""
    for place in range(len(picks)):
        row, cluster, weight = picks[place], labels[place], weights[place]
        scale = _scale(rows, row)
        _add(sums, cluster, sums.shape[2] - 1, weight, units)
        for entry in range(rows.indptr[row], rows.indptr[row + 1]):
            column, value = peek(rows.indices, entry), peek(rows.data, entry) * scale
            _add(sums, cluster, column, weight * value, units)
            if abs(weight) != 1:
                _add(sums, cluster, column, product_error(weight, value, weight * value), units)
