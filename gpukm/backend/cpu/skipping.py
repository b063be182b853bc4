"""Leaves out the rows whose labels cannot change, and the centres that cannot win a tile's rows."""

from __future__ import annotations

import numpy as np

from gpukm.backend.arithmetic.screen import LONGEST, loosen
from gpukm.backend.costs import min_rows_for_whole_run
from gpukm.backend.cpu.jit import inlined
from gpukm.backend.cpu.panel import LENGTH, N_FACTS, TILE, Panel
from gpukm.backend.cpu.staging import ZERO
from gpukm.backend.cpu.tile import INFINITY, add_square, placement_error
from gpukm.backend.cpu.vector import (
    bits,
    count_bits,
    lane_numbers,
    least_lane,
    load,
    load_first,
    lowest_bit,
    minimum,
    peek,
    splat,
    store,
    store_first,
    where,
)
from gpukm.backend.cpu.workspace import MAX_RADIUS_BANDS, SKIPPED, Workspace

inlined(loosen)
inlined(min_rows_for_whole_run)

# A centre more than twice a row's distance from the row's own centre cannot win it. Looking a little
# further leaves the row a lower bound that lasts.
REACH = 2.125


@inlined
def select_rows(
    labels: np.ndarray,
    upper: np.ndarray,
    lower: np.ndarray,
    start: int,
    stop: int,
    favours_runs: bool,
    panel: Panel,
    work: Workspace,
) -> int:
    """Loosen the bounds by the centres' drift, and list the rows whose bounds then overlap.

    Consecutive rows are cheaper to score, so `favours_runs` takes all 64 of a run that mostly overlaps.
    """
    n_active = n_strays = fastest = 0
    n_clusters, n_features = len(panel.drifts), panel.coordinates.shape[1]
    whole_run = min_rows_for_whole_run(n_clusters, n_features) if favours_runs else 63
    for center in range(len(panel.drifts)):
        if peek(panel.drifts, 2 * center) > peek(panel.drifts, 2 * fastest):
            fastest = center
    top, runner_up = peek(panel.drifts, 2 * fastest), peek(panel.drifts, 2 * fastest + 1)
    for first in range(start, stop, 64):
        count = min(stop - first, 64)
        own_labels = load_first(labels, first, count, 64)
        for row in range(count):
            store(work.packed, row, peek(panel.drifts, 2 * peek(labels, first + row)))
        rival_drift = where(own_labels == fastest, splat(runner_up, 64), top)
        near, far = loosen(
            load_first(upper, first, count, 64),
            load_first(lower, first, count, 64),
            load(work.packed, 0, 64),
            rival_drift,
        )
        store_first(upper, first, count, near)
        store_first(lower, first, count, far)
        overlapping = bits(lane_numbers(64) < count) & ~bits(near < far)
        if count == 64 and count_bits(overlapping) > min(whole_run, 63):
            store(work.active, n_active, lane_numbers(64) + first)
            n_active += 64
            continue
        while overlapping:
            store(work.keys, n_strays, first + lowest_bit(overlapping))
            n_strays += 1
            overlapping &= overlapping - 1
    for place in range(n_strays):
        store(work.active, n_active + place, peek(work.keys, place))
    return n_active + n_strays


@inlined
def group_rows(
    labels: np.ndarray, upper: np.ndarray, n_active: int, n_clusters: int, work: Workspace
) -> None:
    """Sort the active rows by label and then by radius, so that a tile's rows share their rivals."""
    n_bands = 1
    while n_bands < MAX_RADIUS_BANDS and 2 * n_bands * n_clusters * MAX_RADIUS_BANDS <= n_active:
        n_bands *= 2
    starts, n_keys = work.group_starts, n_bands * n_clusters
    for key in range(n_keys):
        store(starts, key, 0)
    for place in range(n_active):
        index = peek(work.active, place)
        band = (np.float32(peek(upper, index)).view(np.int32) >> 22) & (n_bands - 1)  # half octaves
        key = peek(labels, index) * n_bands + band
        store(work.keys, place, key)
        store(starts, key, peek(starts, key) + 1)
    filled = 0
    for key in range(n_keys):
        size = peek(starts, key)
        store(starts, key, filled)
        filled += size
    for place in range(n_active):
        key = peek(work.keys, place)
        store(work.grouped, peek(starts, key), peek(work.active, place))
        store(starts, key, peek(starts, key) + 1)


@inlined
def choose_centers(
    pivots: np.ndarray,
    radii: np.ndarray,
    reaches: np.ndarray,
    order: np.ndarray,
    first: int,
    pivot: int,
    panel: Panel,
    work: Workspace,
) -> tuple[int, int]:
    """List the centres that may win a row of the tile, and bound each row's distance to the rest.

    See `Task` for the first three arguments. `work.gaps` belongs to centre `pivot`.
    Returns the list's length and the new pivot.
    """
    (n_features, n_padded), n_clusters = panel.columns.shape, len(panel.drifts)
    for word in range(n_padded // TILE):
        store(work.marks, word, 0)
    row = 0
    while row < TILE:
        label = peek(pivots, peek(order, first + row))
        run_start = row
        longest_reach = ZERO
        while row < TILE and peek(pivots, peek(order, first + row)) == label:
            index = peek(order, first + row)
            store(work.lanes, SKIPPED + row, peek(radii, index))
            own_reach = peek(reaches, index) if len(reaches) else np.float32(REACH) * peek(radii, index)
            longest_reach = max(longest_reach, own_reach)
            row += 1
        length = peek(panel.facts, label * N_FACTS + LENGTH)
        misplaced = placement_error(np.float64(length))
        reach = (longest_reach + misplaced) / (1 - panel.relative_error)
        # A centre beyond float32's range has only a placeholder's coordinates, so nothing is skipped near it.
        limit = np.float32(reach * reach) if max(length, reach) ** 2 <= LONGEST else INFINITY
        nearest_skipped = splat(INFINITY, TILE)
        for center in range(0, n_padded, TILE):
            if label != pivot:
                gaps = splat(ZERO, TILE)
                for column in range(n_features):
                    own = peek(panel.coordinates, label * n_features + column)
                    gaps = add_square(load(panel.columns, column * n_padded + center, TILE) - own, gaps)
                store(work.gaps, center, where(lane_numbers(TILE) < n_clusters - center, gaps, np.nan))
            gaps = load(work.gaps, center, TILE)
            is_near = gaps <= limit
            nearest_skipped = minimum(where(is_near, INFINITY, gaps), nearest_skipped)
            store(work.marks, center // TILE, peek(work.marks, center // TILE) | bits(is_near))
        pivot = label
        gap = np.float32(np.sqrt(least_lane(nearest_skipped)) * (1 - panel.relative_error) - misplaced)
        for member in range(run_start, row):
            clearance = (gap - peek(work.lanes, SKIPPED + member)) * np.float32(1 - 2.0**-22)
            store(work.lanes, SKIPPED + member, clearance if gap < INFINITY else INFINITY)
    n_chosen = 0
    for word in range(n_padded // TILE):
        marked = peek(work.marks, word)
        while marked:
            store(work.chosen, n_chosen, word * TILE + lowest_bit(marked))
            n_chosen += 1
            marked &= marked - 1
    return n_chosen, pivot
