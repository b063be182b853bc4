"""The assignment kernel: skip what the bounds allow, screen the rest, and settle what the screen leaves."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukm.backend.cpu.jit import BYTE_DOT_BITS, compiled, inlined
from gpukm.backend.cpu.panel import TILE, Panel
from gpukm.backend.cpu.rows import Rows, exact_distance
from gpukm.backend.cpu.skipping import choose_centers, group_rows, select_rows
from gpukm.backend.cpu.staging import NARROW_READ, locate_rows, stage_bytes, stage_floats
from gpukm.backend.cpu.tile import (
    BYTES,
    DIFFERENCES,
    INFINITY,
    PRODUCTS,
    TINY_DISTANCE,
    count_steps,
    lower_bound,
    score,
    score_along,
    upper_bound,
)
from gpukm.backend.cpu.vector import (
    bits,
    count_bits,
    lane_numbers,
    load,
    lowest_bit,
    maximum,
    minimum,
    peek,
    splat,
    store,
    where,
)
from gpukm.backend.cpu.workspace import GROUP, LOWER, SKIPPED, SQUARED, UPPER, Workspace
from gpukm.backend.screen import LONGEST

# With fewer centres than this, rounding the rows to bytes costs more than it saves.
MIN_BYTE_CENTERS = 16
# After a screen leaves too much to settle, this many tiles start with the next one.
PATIENCE = 16
# Turning rows into lanes does not pay for fewer centres than one for this many columns.
COLUMNS_PER_CENTER = 12


@inlined
def _stage_and_score(
    rows: Rows, screen: int, n_chosen: int, n_lines: int, panel: Panel, work: Workspace
) -> tuple[Any, Any, Any]:
    # Memory delivers about a line in two steps of scoring. Staging fetches the rest.
    n_early = max(n_lines - count_steps(screen, n_chosen, panel) // 2, 0)
    if BYTE_DOT_BITS > 0 and screen == BYTES:
        stage_bytes(rows, n_early, panel, work)
    else:
        stage_floats(rows, n_early, panel, work)
    return score(screen, n_chosen, (n_early, n_lines), panel, work)


@inlined
def _rank_leaders(count: int, n_chosen: int, work: Workspace) -> None:
    """Sort each row's `count` best scores, and their centres, into the workspace."""
    for rank in range(count):
        store(work.leading_scores, rank * TILE, splat(INFINITY, TILE))
        store(work.leaders, rank * TILE, splat(np.int32(0), TILE))
    for slot in range(n_chosen):
        scores, centers = load(work.scores, slot * TILE, TILE), splat(peek(work.chosen, slot), TILE)
        if bits(scores < load(work.leading_scores, (count - 1) * TILE, TILE)):
            for place in range(0, count * TILE, TILE):
                held_scores, held = load(work.leading_scores, place, TILE), load(work.leaders, place, TILE)
                wins = scores < held_scores
                store(work.leading_scores, place, where(wins, scores, held_scores))
                store(work.leaders, place, where(wins, centers, held))
                scores, centers = where(wins, held_scores, scores), where(wins, held, centers)


@inlined
def _mark_candidates(unsure: int, threshold: Any, n_chosen: int, work: Workspace) -> tuple[int, int]:
    """List the centres that may win an unsure row, each with its set of rows. Counts centres and pairs."""
    n_marked = n_pairs = 0
    for slot in range(n_chosen):
        marked = unsure & ~bits(load(work.scores, slot * TILE, TILE) > threshold)
        store(work.marks, n_marked, marked)
        store(work.marked_centers, n_marked, peek(work.chosen, slot))
        n_marked += marked != 0
        n_pairs += count_bits(marked)
    return n_marked, n_pairs


@inlined
def _settle(
    rows: Rows, order: np.ndarray, first: int, centers: Rows, n_marked: int, kept: int, work: Workspace
) -> None:
    """Put each unsure row's `kept` nearest candidates in order. Centres ascend, so ties go to the lowest."""
    nearest, nearest_squared = work.nearest, work.nearest_squared
    for place in range(kept * TILE):
        store(nearest_squared, place, math.inf)
    for entry in range(n_marked):
        marked, center = peek(work.marks, entry), peek(work.marked_centers, entry)
        while marked:
            row = lowest_bit(marked)
            marked &= marked - 1
            squared, carried = exact_distance(rows, peek(order, first + row), centers, center), center
            is_placed = False
            for place in range(row * kept, (row + 1) * kept):  # no branch, as none could be predicted
                held_squared, held = peek(nearest_squared, place), peek(nearest, place)
                is_placed |= squared < held_squared
                store(nearest_squared, place, min(squared, held_squared))
                store(nearest, place, held ^ ((held ^ carried) & -np.int32(is_placed)))
                squared, carried = (
                    max(squared, held_squared),
                    carried ^ ((held ^ carried) & -np.int32(is_placed)),
                )


@compiled
def assign(
    rows: Rows,
    centers: Rows,
    panel: Panel,
    work: Workspace,
    labels: np.ndarray,
    upper: np.ndarray,
    lower: np.ndarray,
    start: int,
    stop: int,
    count: int,
    has_bounds: bool,
    skips_centers: bool,
) -> tuple[int, int, bool]:
    """Write the `count` nearest centres of rows `start` to `stop` to `labels`, and bounds if there is room.

    Returns the rows scored, the sum over them of the centres scored, and whether every row was in range.
    """
    n_clusters, n_features = centers.n_rows, centers.n_features
    if has_bounds:
        n_active = select_rows(labels, upper, lower, start, stop, not skips_centers, panel, work)
    else:
        n_active = stop - start
        for place in range(n_active):
            store(work.active, place, start + place)
    if not n_active:
        return 0, 0, True
    order = work.active
    if skips_centers:
        group_rows(labels, upper, n_active, n_clusters, work)
        order = work.grouped
    for place in range(n_active, n_active + 2 * TILE):
        store(order, place, peek(order, n_active - 1))
    for center in range(n_clusters):
        store(work.chosen, center, center)

    n_chosen, pivot, n_scored, all_in_range = n_clusters, -1, 0, True
    cheapest = DIFFERENCES if n_features <= NARROW_READ else BYTES if panel.codes.shape[1] else PRODUCTS
    held_screen, held_until, dense_until, n_misses = cheapest, 0, 0, 0
    for first in range(0, n_active, TILE):
        n_live = min(n_active - first, TILE)
        live, n_lines = bits(lane_numbers(TILE) < n_live), locate_rows(rows, order, first, work)
        if skips_centers and first >= dense_until:
            n_chosen, pivot = choose_centers(labels, upper, first, pivot, panel, work)
            n_misses = n_misses + 1 if n_chosen == n_clusters else 0
            if n_misses > 1:  # the full list serves any rows, and the next ones are likely to need it
                dense_until = first + n_misses * n_misses * TILE
                store(work.lanes, SKIPPED, splat(INFINITY, TILE))
        for slot in range(n_chosen, n_chosen + GROUP):
            store(work.chosen, slot, n_clusters)
        n_scored += n_chosen * n_live

        screen = held_screen if first < held_until else cheapest
        if screen == BYTES and n_chosen < MIN_BYTE_CENTERS * count:
            screen = PRODUCTS
        goes_along = n_chosen < MIN_BYTE_CENTERS and max(n_chosen, GROUP) * COLUMNS_PER_CENTER <= n_features
        screen, error = (DIFFERENCES, panel.along_error) if goes_along else (screen, panel.relative_error)
        while True:
            if goes_along:
                best, leader, second = score_along(rows, n_chosen, n_lines, panel, work)
            else:
                best, leader, second = _stage_and_score(rows, screen, n_chosen, n_lines, panel, work)
            store(work.leading_scores, 0, best)
            store(work.leaders, 0, leader)
            if count > 1:
                _rank_leaders(count, n_chosen, work)
            threshold = splat(-INFINITY, TILE)
            for rank in range(count):
                distance, own_threshold = upper_bound(screen, rank, error, panel, work)
                threshold = maximum(threshold, own_threshold)
                store(work.lanes, UPPER, distance)
            unsure = live & ~bits(second > threshold) if count == 1 else live
            if not unsure:
                n_marked = 0
                break
            n_marked, n_pairs = _mark_candidates(unsure, threshold, n_chosen, work)
            # Rough cycles. A finer screen would still leave `count` pairs of a row that is not sure.
            settling = (n_pairs - (count > 1) * count * n_live) * (24 + n_features // 2)
            if screen == DIFFERENCES or settling <= n_chosen * (2 * n_features + 8) + 1000:
                break
            # Differences only beat products for rows much nearer to their centre than to the origin.
            if screen == PRODUCTS and not unsure & ~bits(
                load(work.lanes, SQUARED, TILE) <= 8 * distance * distance
            ):
                break
            screen += 1
            held_screen, held_until = screen, first + PATIENCE * TILE

        all_in_range &= (live & ~bits(load(work.lanes, SQUARED, TILE) <= LONGEST)) == 0
        clearance = lower_bound(screen, maximum(second, threshold), error, work)
        store(
            work.lanes,
            LOWER,
            minimum(clearance, load(work.lanes, SKIPPED, TILE)) if skips_centers else clearance,
        )
        if unsure:
            _settle(rows, order, first, centers, n_marked, count + 1, work)
        while unsure:
            row = lowest_bit(unsure)
            unsure &= unsure - 1
            place = row * (count + 1)
            for rank in range(count):
                store(work.leaders, rank * TILE + row, peek(work.nearest, place + rank))
            near = math.sqrt(peek(work.nearest_squared, place)) * panel.scale
            far = math.sqrt(peek(work.nearest_squared, place + 1)) * panel.scale
            store(work.lanes, UPPER + row, near * (1 + 2.0**-22) + TINY_DISTANCE)
            far = min(far * (1 - 2.0**-22) - TINY_DISTANCE, peek(work.lanes, LOWER + row), 2.0**120)
            store(work.lanes, LOWER + row, far)

        index = peek(order, first)
        if count == 1 and not bits(load(order, first, TILE) != lane_numbers(TILE) + index):
            store(labels, index, load(work.leaders, 0, TILE))
            if len(upper):
                store(upper, index, load(work.lanes, UPPER, TILE))
                store(lower, index, load(work.lanes, LOWER, TILE))
            continue
        for row in range(n_live):
            index = peek(order, first + row)
            for rank in range(count):
                store(labels, index * count + rank, peek(work.leaders, rank * TILE + row))
            if len(upper):
                store(upper, index, peek(work.lanes, UPPER + row))
                store(lower, index, peek(work.lanes, LOWER + row))
    return n_active, n_scored, all_in_range
