"""Copies a tile of rows into the frame, one row in each vector lane, as float32 or as bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpukm.backend.cpu.jit import inlined
from gpukm.backend.cpu.panel import TILE, Panel
from gpukm.backend.cpu.rows import (
    CACHE_LINE,
    WIDEST_READ,
    Rows,
    is_plain_float32,
    locate,
    prefetch,
    read,
    read_as,
    row_scale,
    stored_index,
)
from gpukm.backend.cpu.vector import (
    convert,
    greatest_lane,
    lane_numbers,
    load,
    magnitude,
    maximum,
    multiply_add,
    peek,
    splat,
    sqrt,
    store,
    store_low_bytes,
    sum_lanes,
    transpose,
    view,
    where,
)
from gpukm.backend.cpu.workspace import MARGINS, RESIDUALS, SQUARED, STEPS, Workspace

NARROW_READ = 4
ZERO = np.float32(0)
# Adding this rounds a float32 in ±127 to a whole number, and leaves that plus 128 in its low byte.
BYTE_ROUNDER = 2.0**23 + 128
PACE_BITS = 16
LINE_OFFSETS = CACHE_LINE * np.arange(8)


@inlined
def locate_rows(rows: Rows, order: np.ndarray, first: int, work: Workspace) -> int:
    """Find rows `order[first:]`, and list the next tile's cache lines for `fetch`. Counts them."""
    for row in range(TILE):
        store(work.addresses, row, locate(rows, peek(order, first + row)))
    if len(rows.scales):
        for row in range(TILE):
            store(work.row_scales, row, row_scale(rows, peek(order, first + row)))
    next_first = stored_index(rows, peek(order, first + TILE))
    is_run = stored_index(rows, peek(order, first + 2 * TILE - 1)) - next_first == TILE - 1
    if rows.n_features <= NARROW_READ:  # few enough to ask for at once
        for row in range(0, TILE, 4 if is_run else 1):
            prefetch(rows.address + stored_index(rows, peek(order, first + TILE + row)) * rows.row_bytes)
        return 0
    n_lines, n_together = 0, TILE if is_run else 1
    for row in range(0, TILE, n_together):
        start = rows.address + stored_index(rows, peek(order, first + TILE + row)) * rows.row_bytes
        first_line = start & -CACHE_LINE
        count = (start + n_together * rows.row_bytes - first_line + CACHE_LINE - 1) // CACHE_LINE
        for line in range(0, count, 8):
            store(work.lines, n_lines + line, load(LINE_OFFSETS, 0, 8) + (first_line + line * CACHE_LINE))
        n_lines += count
    return n_lines


@inlined
def fetch(fetched: int, pace: int, work: Workspace) -> int:
    """Start loading one of `work.lines`. Both counts have PACE_BITS of fraction.

    Loops call this at an even pace, as the processor drops a burst of prefetches.
    """
    prefetch(peek(work.lines, fetched >> PACE_BITS))
    return fetched + pace


@inlined
def _stays_float32(rows: Rows, panel: Panel) -> bool:
    """Where float32 holds the frame exactly, its subtraction rounds just as the general path does."""
    return is_plain_float32(rows) and len(panel.origin32) > 0


def _reader(lanes: int) -> Any:
    @inlined
    def in_frame(rows: Rows, row: int, column: int, panel: Panel, work: Workspace) -> Any:
        """Float32 coordinates of one of the tile's rows. Lanes beyond its end hold anything."""
        address = peek(work.addresses, row)
        if _stays_float32(rows, panel):
            return (
                read_as(np.float32, address, column, lanes) - load(panel.origin32, column, lanes)
            ) * panel.scale
        values = read(rows, address, column, lanes) * (
            peek(work.row_scales, row) if len(rows.scales) else 1.0
        )
        return convert((values - load(panel.origin, column, lanes)) * panel.scale, np.float32)

    in_frame.__qualname__ += str(lanes)
    return in_frame


_narrow_in_frame, _in_frame = _reader(NARROW_READ), _reader(WIDEST_READ)


@inlined
def _keep(values: Any, place: int, sizes: tuple[Any, Any], work: Workspace) -> tuple[Any, Any]:
    store(work.staged, place, values)
    # Not fused: an addition makes a shorter chain.
    return sizes[0] + values * values, maximum(sizes[1], magnitude(values))


@inlined
def stage_row(
    rows: Rows, row: int, n_woven: int, fetched: int, pace: int, panel: Panel, work: Workspace
) -> tuple[Any, int]:
    """Put a row in `work.staged`, in runs of 16 that alternate among `n_woven` rows and end in zeros.

    Calls `fetch` once a run. Returns each lane's largest magnitude, and the new `fetched`.
    """
    sizes, first, done = (splat(ZERO, 16), splat(ZERO, 16)), row % n_woven * 16, 0
    if _stays_float32(rows, panel):  # the usual case gets its own loop, free of tests on the type
        done = rows.n_features & -16
        for column in range(0, done, 16):
            fetched = fetch(fetched, pace, work)
            sizes = _keep(_in_frame(rows, row, column, panel, work), first + column * n_woven, sizes, work)
    for column in range(done, rows.n_features, 16):
        fetched = fetch(fetched, pace, work)
        values = where(
            lane_numbers(16) < rows.n_features - column, _in_frame(rows, row, column, panel, work), 0
        )
        sizes = _keep(values, first + column * n_woven, sizes, work)
    store(work.lanes, SQUARED + row, sum_lanes(sizes[0]))
    return sizes[1], fetched


@inlined
def stage_floats(rows: Rows, n_lines: int, panel: Panel, work: Workspace) -> None:
    packed, staged = work.packed, work.staged
    if rows.n_features <= NARROW_READ:
        for row in range(TILE):
            store(packed, row * NARROW_READ, _narrow_in_frame(rows, row, 0, panel, work))
        for row in range(0, TILE, 16):
            transpose(packed, row * NARROW_READ, 16, staged, row, TILE, NARROW_READ)
    else:
        fetched, pace = 0, (n_lines << PACE_BITS) // (2 * TILE * ((rows.n_features + 15) // 16))
        for sixteen in range(0, TILE, 16):
            for column in range(0, rows.n_features, WIDEST_READ):
                for row in range(16):
                    fetched = fetch(fetch(fetched, pace, work), pace, work)  # float64 takes two lines
                    store(packed, row * WIDEST_READ, _in_frame(rows, sixteen + row, column, panel, work))
                transpose(packed, 0, 16, staged, column * TILE + sixteen, TILE, WIDEST_READ)
    squared = splat(ZERO, TILE)
    for column in range(rows.n_features):
        coordinate = load(staged, column * TILE, TILE)
        squared = multiply_add(coordinate, coordinate, squared)
    store(work.lanes, SQUARED, squared)


@inlined
def stage_bytes(rows: Rows, n_lines: int, panel: Panel, work: Workspace) -> None:
    """Round each row to unsigned bytes on a scale of its own, and record how far that moved it."""
    n_features, staged, lanes = rows.n_features, work.staged, work.lanes
    n_words = (n_features + 63) // 64 * 16
    fetched, pace = 0, (n_lines << PACE_BITS) // (2 * TILE * ((n_features + 15) // 16))
    for row in range(TILE):
        largest, fetched = stage_row(rows, row, 1, fetched, pace, panel, work)
        top = max(greatest_lane(largest), np.float32(2.0**-50))
        per_step, residual = np.float32(127) / top, splat(ZERO, 16)
        for column in range(0, n_features, 16):
            fetched = fetch(fetched, pace, work)
            scaled = load(staged, column, 16) * per_step
            shifted = scaled + BYTE_ROUNDER
            lost = scaled - (shifted - BYTE_ROUNDER)
            residual += lost * lost
            store_low_bytes(work.row_codes, row % 16 * n_words + column // 4, view(shifted, np.int32))
        store(lanes, RESIDUALS + row, sum_lanes(residual))
        store(lanes, STEPS + row, top)
        if row % 16 == 15:
            for word in range(0, n_words, 16):
                transpose(work.row_codes, word, n_words, work.codes, word * TILE + row - 15, TILE, 16)
    # x·c differs from the byte product by at most |x - x̂| |c| + |x̂| |c - ĉ|. Scores hold twice that.
    step = load(lanes, STEPS, TILE) / 127
    moved, twice = sqrt(load(lanes, RESIDUALS, TILE)) * step, -2 * (1 + panel.relative_error)
    store(lanes, STEPS, step * -2)
    store(lanes, RESIDUALS, moved * twice)
    store(lanes, MARGINS, (sqrt(load(lanes, SQUARED, TILE)) + moved) * twice)
