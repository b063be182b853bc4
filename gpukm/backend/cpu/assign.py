"""The assignment kernel: skip what the bounds allow, screen the rest, and decide near-ties exactly.

Rows go through it a tile at a time. A set of a tile's rows is an int64 with one bit for each.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpukm.backend.arithmetic.screen import LONGEST
from gpukm.backend.costs import COLUMNS_PER_CENTER, MIN_BYTE_CENTERS, exact_pair_cycles, rescreen_cycles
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

inlined(exact_pair_cycles)
inlined(rescreen_cycles)

# After a screen leaves too many candidates, this many tiles start with the next, more precise one.
PATIENCE = 16


class Results(NamedTuple):
    labels: np.ndarray  # (n * count,) int32
    upper: np.ndarray  # (n,) float32 Hamerly bounds, or empty if the caller keeps none
    lower: np.ndarray
    n_nearest: int  # centres wanted for each row


class Task(NamedTuple):
    start: int
    stop: int
    has_bounds: bool  # the results hold the last pass's labels and bounds, so rows can be skipped
    members: np.ndarray  # int32: the ascending centres that these rows may see, or empty for all
    # If these are not empty, each tile is scored only against the centres near its rows' pivots.
    pivots: np.ndarray  # int32: a centre for each row
    radii: np.ndarray  # float32: the row is within this of its pivot
    reaches: (
        np.ndarray
    )  # float32: centres farther from the pivot are skipped; if empty, about twice the radius


@inlined
def _stage_and_score(
    rows: Rows, screen: int, n_chosen: int, n_lines: int, panel: Panel, work: Workspace
) -> tuple[Any, Any, Any]:
    # The next tile's cache lines are prefetched one for every two steps of scoring, and the rest in staging.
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
def _rank_exactly(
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


@inlined
def _list_rows(results: Results, task: Task, panel: Panel, work: Workspace) -> tuple[np.ndarray, int]:
    """The rows that need scoring, in the order to score them, and how many they are."""
    n_active = task.stop - task.start
    has_pivots = len(task.pivots) > 0
    if task.has_bounds:
        labels, upper, lower, _ = results
        n_active = select_rows(labels, upper, lower, task.start, task.stop, not has_pivots, panel, work)
    else:
        for place in range(n_active):
            store(work.active, place, task.start + place)
    order = work.active
    if n_active:
        if has_pivots and task.has_bounds:  # without bounds, the caller has sorted them
            group_rows(task.pivots, task.radii, n_active, len(panel.drifts), work)
            order = work.grouped
        # The last tile, and the prefetch beyond it, repeat the last row.
        for place in range(n_active, n_active + 2 * TILE):
            store(order, place, peek(order, n_active - 1))
    return order, n_active


@inlined
def _choose_all(members: np.ndarray, n_clusters: int, work: Workspace) -> int:
    n_chosen = len(members) or n_clusters
    for slot in range(n_chosen):
        store(work.chosen, slot, peek(members, slot) if len(members) else slot)
    return n_chosen


@inlined
def _cheapest_screen(n_features: int, panel: Panel) -> int:
    if n_features <= NARROW_READ:
        return DIFFERENCES
    return BYTES if panel.codes.shape[1] else PRODUCTS


@inlined
def _bound_leaders(screen: int, count: int, error: float, panel: Panel, work: Workspace) -> Any:
    """Store a bound on each row's distance to its last leader. Returns the score that rules a centre out."""
    threshold = splat(-INFINITY, TILE)
    for rank in range(count):
        distance, own_threshold = upper_bound(screen, rank, error, panel, work)
        threshold = maximum(threshold, own_threshold)
        store(work.lanes, UPPER, distance)
    return threshold


@inlined
def _should_rescreen(screen: int, unsure: int, n_pairs: int, n_chosen: int, d: int, work: Workspace) -> bool:
    """Whether a more precise screen would cost less than the exact distances of the pairs that it spares."""
    if screen == DIFFERENCES or n_pairs * exact_pair_cycles(d) <= rescreen_cycles(n_chosen, d):
        return False
    if screen == BYTES:
        return True
    # Differences beat products only for rows that are much nearer to their centre than to the origin.
    distance = load(work.lanes, UPPER, TILE)
    return (unsure & ~bits(load(work.lanes, SQUARED, TILE) <= 8 * distance * distance)) != 0


@inlined
def _screen_tile(
    rows: Rows, live: int, screen: int, n_chosen: int, n_lines: int, count: int, panel: Panel, work: Workspace
) -> tuple[int, int, int]:
    """Find the rows' leaders and bounds, starting with `screen` and stepping up in precision while that pays.

    Returns the rows that are still unsure, how many centres may win them, and any screen stepped up to.
    """
    if screen == BYTES and n_chosen < MIN_BYTE_CENTERS + 8 * (count - 1):
        screen = PRODUCTS
    error = panel.relative_error
    goes_along = n_chosen < MIN_BYTE_CENTERS and max(n_chosen, GROUP) * COLUMNS_PER_CENTER <= rows.n_features
    if goes_along:
        screen = DIFFERENCES
        error = panel.along_error
    stepped_up_to = 0
    while True:
        if goes_along:
            best, leader, second = score_along(rows, n_chosen, n_lines, panel, work)
        else:
            best, leader, second = _stage_and_score(rows, screen, n_chosen, n_lines, panel, work)
        store(work.leading_scores, 0, best)
        store(work.leaders, 0, leader)
        if count > 1:
            _rank_leaders(count, n_chosen, work)
        threshold = _bound_leaders(screen, count, error, panel, work)
        # Only exact distances can put several leaders in order.
        unsure = live & ~bits(second > threshold) if count == 1 else live
        n_marked = 0
        if not unsure:
            break
        n_marked, n_pairs = _mark_candidates(unsure, threshold, n_chosen, work)
        if count > 1:
            n_pairs -= count * count_bits(live)  # no screen would spare these
        if not _should_rescreen(screen, unsure, n_pairs, n_chosen, rows.n_features, work):
            break
        screen += 1
        stepped_up_to = screen
    store(work.lanes, LOWER, lower_bound(screen, maximum(second, threshold), error, work))
    return unsure, n_marked, stepped_up_to


@inlined
def _adopt_exact_ranks(unsure: int, count: int, scale: float, work: Workspace) -> None:
    """Replace the unsure rows' leaders and bounds with what `_rank_exactly` found."""
    while unsure:
        row = lowest_bit(unsure)
        unsure &= unsure - 1
        place = row * (count + 1)
        for rank in range(count):
            store(work.leaders, rank * TILE + row, peek(work.nearest, place + rank))
        near = math.sqrt(peek(work.nearest_squared, place + count - 1)) * scale
        far = math.sqrt(peek(work.nearest_squared, place + count)) * scale
        # The factors allow for rounding to float32.
        store(work.lanes, UPPER + row, near * (1 + 2.0**-22) + TINY_DISTANCE)
        far = min(far * (1 - 2.0**-22) - TINY_DISTANCE, peek(work.lanes, LOWER + row), 2.0**120)
        store(work.lanes, LOWER + row, far)


@inlined
def _write_tile(results: Results, order: np.ndarray, first: int, n_live: int, work: Workspace) -> None:
    labels, upper, lower, count = results
    index = peek(order, first)
    are_consecutive = not bits(load(order, first, TILE) != lane_numbers(TILE) + index)
    if count == 1 and are_consecutive:
        store(labels, index, load(work.leaders, 0, TILE))
        if len(upper):
            store(upper, index, load(work.lanes, UPPER, TILE))
            store(lower, index, load(work.lanes, LOWER, TILE))
        return
    for row in range(n_live):
        index = peek(order, first + row)
        for rank in range(count):
            store(labels, index * count + rank, peek(work.leaders, rank * TILE + row))
        if len(upper):
            store(upper, index, peek(work.lanes, UPPER + row))
            store(lower, index, peek(work.lanes, LOWER + row))


@compiled
def assign(
    rows: Rows, centers: Rows, panel: Panel, work: Workspace, results: Results, task: Task
) -> tuple[int, int, bool]:
    """Find the nearest centres of a task's rows.

    Returns the rows scored, the sum over them of the centres scored, and whether every row was in range.
    """
    n_clusters = centers.n_rows
    skips_centers = len(task.pivots) > 0
    order, n_active = _list_rows(results, task, panel, work)
    if not n_active:
        return 0, 0, True
    n_chosen = _choose_all(task.members, n_clusters, work)
    n_scored = 0
    all_in_range = True
    cheapest = _cheapest_screen(rows.n_features, panel)
    held_screen = held_until = 0  # tiles before row `held_until` start with `held_screen`
    n_misses = choose_from = 0  # tiles before row `choose_from` keep the full list of centres
    pivot = -1

    for first in range(0, n_active, TILE):
        n_live = min(n_active - first, TILE)
        live = bits(lane_numbers(TILE) < n_live)
        n_lines = locate_rows(rows, order, first, work)

        if skips_centers and first >= choose_from:
            n_chosen, pivot = choose_centers(
                task.pivots, task.radii, task.reaches, order, first, pivot, panel, work
            )
            n_misses = n_misses + 1 if n_chosen > n_clusters - n_clusters // 8 else 0
            if n_misses > 1:  # choosing has twice left little out, so try it ever less often
                n_chosen = _choose_all(task.members, n_clusters, work)
                choose_from = first + n_misses * n_misses * TILE
                store(work.lanes, SKIPPED, splat(INFINITY, TILE))
        for slot in range(n_chosen, n_chosen + GROUP):
            store(work.chosen, slot, n_clusters)
        n_scored += n_chosen * n_live

        screen = held_screen if first < held_until else cheapest
        unsure, n_marked, stepped_up_to = _screen_tile(
            rows, live, screen, n_chosen, n_lines, results.n_nearest, panel, work
        )
        if stepped_up_to:
            held_screen = stepped_up_to
            held_until = first + PATIENCE * TILE
        all_in_range &= (live & ~bits(load(work.lanes, SQUARED, TILE) <= LONGEST)) == 0
        if skips_centers:
            store(work.lanes, LOWER, minimum(load(work.lanes, LOWER, TILE), load(work.lanes, SKIPPED, TILE)))

        if unsure:
            _rank_exactly(rows, order, first, centers, n_marked, results.n_nearest + 1, work)
            _adopt_exact_ranks(unsure, results.n_nearest, panel.scale, work)
        _write_tile(results, order, first, n_live, work)
    return n_active, n_scored, all_in_range
