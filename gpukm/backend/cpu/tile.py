"""Scores a tile of rows against a list of centres, with one row in each vector lane.

Centres are broadcast, so any subset of them costs only its length, and finding each row's best scores
needs no work across lanes. There are three screens, from cheapest to most precise:

BYTES        a lower bound on |c|² - 2 x·c, from int8 dot products
PRODUCTS     a lower bound on the same, from float32 dot products
DIFFERENCES  |x - c|² in float32

Turning wide rows into lanes costs more than scoring a few centres, so `score_along` leaves them as they lie.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpukm.backend.arithmetic.screen import FLOAT32_UNIT, LONGEST, UNDERFLOW
from gpukm.backend.cpu.jit import BYTE_DOT_BITS, inlined
from gpukm.backend.cpu.panel import LENGTH, N_FACTS, OFFSET, RESIDUAL, STEP, TILE, Panel
from gpukm.backend.cpu.rows import Rows
from gpukm.backend.cpu.staging import PACE_BITS, ZERO, fetch, stage_row
from gpukm.backend.cpu.vector import (
    byte_dot_add,
    convert,
    load,
    load_first,
    maximum,
    minimum,
    multiply_add,
    peek,
    repeat,
    splat,
    sqrt,
    store,
    sum_runs,
    where,
)
from gpukm.backend.cpu.workspace import GROUP, MARGINS, RESIDUALS, SQUARED, STEPS, Workspace

BYTES, PRODUCTS, DIFFERENCES = range(3)
INFINITY = np.float32(np.inf)
WOVEN = TILE // 16  # rows that `score_along` takes together
TINY_DISTANCE = math.sqrt(UNDERFLOW)


@inlined
def _byte_score(products: Any, center: int, panel: Panel, work: Workspace) -> Any:
    facts, first = panel.facts, center * N_FACTS
    score = multiply_add(
        load(work.lanes, MARGINS, TILE), peek(facts, first + RESIDUAL), peek(facts, first + OFFSET)
    )
    score = multiply_add(load(work.lanes, RESIDUALS, TILE), peek(facts, first + LENGTH), score)
    return multiply_add(
        convert(products, np.float32) * peek(facts, first + STEP), load(work.lanes, STEPS, TILE), score
    )


@inlined
def _rank(
    score: Any, center: int, slot: int, top: tuple[Any, Any, Any], work: Workspace
) -> tuple[Any, Any, Any]:
    """Keep a score, and update each row's best score, its centre and the second best score."""
    best, leader, second = top
    store(work.scores, slot * TILE, score)
    return minimum(score, best), where(score < best, center, leader), minimum(maximum(best, score), second)


@inlined
def _unranked() -> tuple[Any, Any, Any]:
    return splat(INFINITY, TILE), splat(np.int32(0), TILE), splat(INFINITY, TILE)


@inlined
def _group(chosen: np.ndarray, slot: int) -> tuple[int, int, int, int]:
    return peek(chosen, slot), peek(chosen, slot + 1), peek(chosen, slot + 2), peek(chosen, slot + 3)


@inlined
def count_steps(screen: int, n_chosen: int, panel: Panel) -> int:
    """How often `score` runs its inner loop."""
    depth = panel.codes.shape[1] if screen == BYTES else panel.coordinates.shape[1]
    return (n_chosen + GROUP - 1) // GROUP * depth


@inlined
def score(
    screen: int, n_chosen: int, lines: tuple[int, int], panel: Panel, work: Workspace
) -> tuple[Any, Any, Any]:
    """Fill `work.scores` for `work.chosen`, while fetching a range of lines. Returns what `_rank` keeps."""
    fetched = lines[0] << PACE_BITS
    pace = ((lines[1] - lines[0]) << PACE_BITS) // count_steps(screen, n_chosen, panel)
    top = _unranked()
    chosen, centers, n_features = work.chosen, panel.coordinates, panel.coordinates.shape[1]
    for slot in range(0, n_chosen, GROUP):
        a, b, c, d = _group(chosen, slot)
        if BYTE_DOT_BITS > 0 and screen == BYTES:
            codes, n_words = panel.codes, panel.codes.shape[1]
            dot_a, dot_b = splat(peek(panel.biases, a), TILE), splat(peek(panel.biases, b), TILE)
            dot_c, dot_d = splat(peek(panel.biases, c), TILE), splat(peek(panel.biases, d), TILE)
            for word in range(n_words):
                fetched = fetch(fetched, pace, work)
                row_codes = load(work.codes, word * TILE, TILE)
                dot_a = byte_dot_add(row_codes, peek(codes, a * n_words + word), dot_a)
                dot_b = byte_dot_add(row_codes, peek(codes, b * n_words + word), dot_b)
                dot_c = byte_dot_add(row_codes, peek(codes, c * n_words + word), dot_c)
                dot_d = byte_dot_add(row_codes, peek(codes, d * n_words + word), dot_d)
            top = _rank(_byte_score(dot_a, a, panel, work), a, slot, top, work)
            top = _rank(_byte_score(dot_b, b, panel, work), b, slot + 1, top, work)
            top = _rank(_byte_score(dot_c, c, panel, work), c, slot + 2, top, work)
            top = _rank(_byte_score(dot_d, d, panel, work), d, slot + 3, top, work)
            continue
        sum_a = sum_b = sum_c = sum_d = splat(ZERO, TILE)
        if screen == PRODUCTS:
            for column in range(n_features):
                fetched = fetch(fetched, pace, work)
                x = load(work.staged, column * TILE, TILE)
                sum_a = multiply_add(x, peek(centers, a * n_features + column), sum_a)
                sum_b = multiply_add(x, peek(centers, b * n_features + column), sum_b)
                sum_c = multiply_add(x, peek(centers, c * n_features + column), sum_c)
                sum_d = multiply_add(x, peek(centers, d * n_features + column), sum_d)
            sum_a = multiply_add(sum_a, -2, peek(panel.facts, a * N_FACTS + OFFSET))
            sum_b = multiply_add(sum_b, -2, peek(panel.facts, b * N_FACTS + OFFSET))
            sum_c = multiply_add(sum_c, -2, peek(panel.facts, c * N_FACTS + OFFSET))
            sum_d = multiply_add(sum_d, -2, peek(panel.facts, d * N_FACTS + OFFSET))
        else:
            for column in range(n_features):
                x = load(work.staged, column * TILE, TILE)
                sum_a = add_square(x - peek(centers, a * n_features + column), sum_a)
                sum_b = add_square(x - peek(centers, b * n_features + column), sum_b)
                sum_c = add_square(x - peek(centers, c * n_features + column), sum_c)
                sum_d = add_square(x - peek(centers, d * n_features + column), sum_d)
        top = _rank(sum_b, b, slot + 1, _rank(sum_a, a, slot, top, work), work)
        top = _rank(sum_d, d, slot + 3, _rank(sum_c, c, slot + 2, top, work), work)
    return top


@inlined
def _add_gaps(column: int, center: int, totals: Any, panel: Panel, work: Workspace) -> Any:
    n_features = panel.coordinates.shape[1]
    target = load_first(panel.coordinates, center * n_features + column, n_features - column, 16)
    return add_square(load(work.staged, column * WOVEN, TILE) - repeat(target, TILE), totals)


@inlined
def score_along(
    rows: Rows, n_chosen: int, n_lines: int, panel: Panel, work: Workspace
) -> tuple[Any, Any, Any]:
    """Stage a tile and `score` it by DIFFERENCES, with 16 columns of each of a few rows in the lanes."""
    n_steps = TILE * (1 + (n_chosen + GROUP - 1) // GROUP) * ((rows.n_features + 15) // 16)
    fetched, pace, chosen = 0, (n_lines << PACE_BITS) // n_steps, work.chosen
    for first in range(0, TILE, WOVEN):
        for row in range(first, first + WOVEN):
            _, fetched = stage_row(rows, row, WOVEN, fetched, pace, panel, work)
        for slot in range(0, n_chosen, GROUP):
            a, b, c, d = _group(chosen, slot)
            sum_a = sum_b = sum_c = sum_d = splat(ZERO, TILE)
            for column in range(0, rows.n_features, 16):
                for _ in range(WOVEN):
                    fetched = fetch(fetched, pace, work)
                sum_a = _add_gaps(column, a, sum_a, panel, work)
                sum_b = _add_gaps(column, b, sum_b, panel, work)
                sum_c = _add_gaps(column, c, sum_c, panel, work)
                sum_d = _add_gaps(column, d, sum_d, panel, work)
            store(work.scores, slot * TILE + first, sum_runs(sum_a))
            store(work.scores, (slot + 1) * TILE + first, sum_runs(sum_b))
            store(work.scores, (slot + 2) * TILE + first, sum_runs(sum_c))
            store(work.scores, (slot + 3) * TILE + first, sum_runs(sum_d))
    top = _unranked()
    for slot in range(n_chosen):
        top = _rank(load(work.scores, slot * TILE, TILE), peek(chosen, slot), slot, top, work)
    return top


@inlined
def add_square(difference: Any, total: Any) -> Any:
    return multiply_add(difference, difference, total)


@inlined
def placement_error(length: Any) -> Any:
    """Bounds how much float32 coordinates change a distance from a point this far from the origin."""
    return length * (4 * FLOAT32_UNIT) + TINY_DISTANCE


@inlined
def lower_bound(screen: int, scores: Any, error: float, work: Workspace) -> Any:
    """A distance that centres with at least these scores cannot be within."""
    squared = load(work.lanes, SQUARED, TILE)
    scores = minimum(scores, LONGEST)  # scores beyond it may be a placeholder's
    if screen == DIFFERENCES:
        distance = sqrt(scores) * (1 - error) - placement_error(sqrt(squared))
    else:
        distance = sqrt(maximum(scores + squared * (1 - error) - UNDERFLOW, 0))
    return where(squared <= LONGEST, distance, 0)


@inlined
def upper_bound(screen: int, rank: int, error: float, panel: Panel, work: Workspace) -> tuple[Any, Any]:
    """For each row's leader of this rank: a distance it is within, and a score above which none can tie."""
    squared = load(work.lanes, SQUARED, TILE)
    scores = load(work.leading_scores, rank * TILE, TILE)
    if screen == DIFFERENCES:
        misplaced = placement_error(sqrt(squared))
        distance = sqrt(scores) * (1 + error) + misplaced
        reach = (distance + misplaced) * (1 / (1 - error))
        threshold = reach * reach
    else:
        if screen == BYTES:
            for row in range(TILE):
                first = peek(work.leaders, rank * TILE + row) * N_FACTS
                by_row = peek(work.lanes, RESIDUALS + row) * peek(panel.facts, first + LENGTH)
                by_center = peek(work.lanes, MARGINS + row) * peek(panel.facts, first + RESIDUAL)
                store(work.packed, row, by_row + by_center)
            scores -= load(work.packed, 0, TILE) * 2
        farthest = (scores + squared * (1 + 5 * error) + UNDERFLOW) * (1 / (1 - 4 * error))
        distance, threshold = sqrt(farthest), farthest - squared * (1 - error) + UNDERFLOW
    in_range = (squared <= LONGEST) & (distance * distance <= LONGEST)
    return where(in_range, distance, INFINITY), where(in_range, threshold, INFINITY)
