"""Kernels that assign rows: each labels those it is sure of, and queues the rest for the next.

`queues` is (2, n_rows) and `counts` has one entry a stage. Stage s reads the first counts[s] rows of
queue s mod 2, so the host never learns how many there are. `labels` is (n_rows, count), nearest first. Bounds
mean something only if `count` is 1. Distances are in the frame's units, and docs/gpu.md derives the bounds.
"""

from __future__ import annotations

import triton.language as tl

from gpukm.backend.arithmetic import screen as policy
from gpukm.backend.cuda.exact_kernels import INFINITY, exact_distances, own_indices
from gpukm.backend.cuda.frame_kernels import (
    FAR,
    HALF_LIMIT,
    HALF_SHARE,
    PANEL,
    ROUNDING,
    SINGLE_LIMIT,
    SPLIT_ROUNDING,
    TINY,
    exact_bounds,
    framed_singles,
    halved,
    split,
    split_reach,
    term_rows,
)
from gpukm.backend.cuda.launch import Value, jit
from gpukm.backend.cuda.ranking_kernels import (
    NO_CENTER,
    empty_ranking,
    empty_shortlist,
    least_distance,
    measured,
    precedes,
    rank_shortlist,
    score_of,
    shortlisted,
    upper_bound,
)

loosen = jit(policy.loosen)


@jit
def _enqueue(queues: Value, counts: Value, n_rows: Value, stage: Value, rows: Value, chosen: Value) -> None:
    n_chosen = tl.sum(chosen.to(tl.int32))
    if n_chosen > 0:
        first = tl.atomic_add(counts + stage, n_chosen, sem="relaxed")
        places = first + tl.cumsum(chosen.to(tl.int32), 0) - 1
        tl.store(queues + stage % 2 * n_rows + places, rows, chosen)


@jit
def _queued(queues: Value, n_rows: Value, stage: Value, n_queued: Value, places: Value) -> Value:
    """Spare places repeat the last row, so that no load of a row needs a mask."""
    return tl.load(queues + stage % 2 * n_rows + tl.minimum(places, n_queued - 1))


@jit
def _record(state: Value, rows: Value, mask: Value, nearest: Value, upper: Value, lower: Value) -> None:
    labels, uppers, lowers, count = state
    for rank in tl.static_range(len(nearest)):
        tl.store(labels + rows.to(tl.int64) * count + rank, nearest[rank], mask & (rank < count))
    tl.store(uppers + rows, upper, mask)
    tl.store(lowers + rows, lower, mask)


@jit
def filter_by_bounds(
    labels: Value,
    uppers: Value,
    lowers: Value,
    queues: Value,
    counts: Value,
    n_rows: Value,
    k: Value,
    terms: Value,
    has_bounds: Value,
    SIZE: tl.constexpr,
) -> None:
    """Loosen every row's bounds by the centres' drift, and queue the rows whose label is in doubt."""
    rows = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    known = rows < n_rows * has_bounds
    _, _, drifts, largest_drift = term_rows(terms, k)
    own_drift = tl.load(drifts + tl.load(labels + rows, known, 0))
    upper, lower = loosen(
        tl.load(uppers + rows, known, 0.0),
        tl.load(lowers + rows, known, 0.0),
        own_drift,
        tl.load(largest_drift),
    )
    stays = known & (upper < lower)
    tl.store(uppers + rows, upper, stays)
    tl.store(lowers + rows, lower, stays)
    _enqueue(queues, counts, n_rows, 0, rows, (rows < n_rows) & ~stays)


@jit
def _scan_products(
    source: Value,
    frame: Value,
    rows: Value,
    halves: Value,
    terms: Value,
    slab: Value,
    k: Value,
    d: Value,
    padded_d: Value,
    relative_error: Value,
    CENTERS: tl.constexpr,
    DEPTH: tl.constexpr,
    PARTS: tl.constexpr,
) -> Value:
    """The best two by fp16 products, the rows' squared lengths, and how far the best score may be low."""
    ROWS: tl.constexpr = rows.shape[0]
    depths = tl.arange(0, DEPTH)
    squares = tl.zeros((ROWS,), tl.float32)
    losses = tl.zeros((ROWS,), tl.float32)
    parts: Value = ()
    if slab is None:
        padded_d = PARTS * DEPTH  # as a constant, it makes addresses cheaper
        for offset in tl.static_range(0, PARTS * DEPTH, DEPTH):
            kept, square, loss = halved(source, frame, rows, offset, d, DEPTH)
            parts += (kept,)
            squares, losses = squares + square, losses + loss
    else:
        # Wide rows are rounded once, into memory of this program's own, and read back for each tile.
        slab += own_indices(ROWS)[:, None] * padded_d + depths[None, :]
        tl.debug_barrier()
        for start in tl.range(0, d, DEPTH, num_stages=1):
            part, square, loss = halved(source, frame, rows, start, d, DEPTH)
            tl.store(slab + start, part)
            squares, losses = squares + square, losses + loss
        tl.debug_barrier()
    reach = tl.maximum(tl.sqrt(squares), tl.sqrt(losses) * (1 / HALF_SHARE))
    own_terms = squares * (1 - relative_error)
    lengths, radii = term_rows(terms, k)[0]
    shortlist = empty_shortlist(ROWS, 2)
    for first in range(0, k, CENTERS):
        indices = first + tl.arange(0, CENTERS)
        tile = halves + indices[None, :].to(tl.int64) * padded_d + depths[:, None]
        products = tl.zeros((ROWS, CENTERS), tl.float32)
        if slab is None:
            for step in tl.static_range(len(parts)):
                products = tl.dot(parts[step], tl.load(tile + step * DEPTH), products)
        else:
            for start in range(0, d, DEPTH):
                products = tl.dot(tl.load(slab + start), tl.load(tile + start), products)
        scores = tl.fma(-reach[:, None], tl.load(radii + indices)[None, :], products)
        scores = scores + tl.load(lengths + indices)[None, :] + own_terms[:, None]
        shortlist = shortlisted(shortlist, scores, first, 1)
    best = shortlist[0].to(tl.int32)
    error = 2 * reach * tl.load(radii + best) + 3 * relative_error * (squares + tl.load(lengths + best))
    return shortlist, squares, error


@jit
def _scan_differences(
    source: Value, frame: Value, rows: Value, singles: Value, k: Value, d: tl.constexpr, RANKS: tl.constexpr
) -> Value:
    """The shortlist of narrow rows by float32 differences, and their squared lengths.

    Centres run along the first axis, so that a thread holds whole rows and reduces them by itself.
    """
    ROWS: tl.constexpr = rows.shape[0]
    squares = tl.zeros((ROWS,), tl.float32)
    columns: Value = ()
    for feature in tl.static_range(d):
        column = framed_singles(source, frame, rows, tl.full((), feature, tl.int32), d)
        squares = tl.fma(column, column, squares)
        columns += (column,)
    shortlist = empty_shortlist(ROWS, RANKS)
    for first in range(0, k, PANEL):
        panel = singles + tl.full((), first, tl.int64) * d + tl.arange(0, PANEL)[:, None]
        scores = tl.zeros((PANEL, ROWS), tl.float32)
        for step in tl.static_range(d):
            difference = columns[step][None, :] - tl.load(panel + step * PANEL)
            scores = tl.fma(difference, difference, scores)
        shortlist = shortlisted(shortlist, scores, first, 0)
    return shortlist, squares


@jit
def _fill_slab(
    source: Value, frame: Value, rows: Value, slab: Value, d: Value, padded_d: Value, DEPTH: tl.constexpr
) -> Value:
    """Split rows into memory of this program's own. Gives the places of both parts, and squared lengths."""
    ROWS: tl.constexpr = rows.shape[0]
    highs = slab + own_indices(ROWS)[:, None] * 2 * padded_d + tl.arange(0, DEPTH)[None, :]
    squares = tl.zeros((ROWS,), tl.float64)
    tl.debug_barrier()
    for start in tl.range(0, d, DEPTH, num_stages=1):
        high, low, square = split(source, frame, rows, start, d, DEPTH)
        tl.store(highs + start, high)
        tl.store(highs + padded_d + start, low)
        squares += square
    tl.debug_barrier()
    return highs, squares.to(tl.float32)


@jit
def _split_scores(
    highs: Value, squares: Value, tables: Value, indices: Value, k: Value, d: Value, padded_d: Value
) -> Value:
    """Lower bounds on the squared distances to a tile of centres, nearly as tight as float32 allows."""
    DEPTH: tl.constexpr = highs.shape[1]
    halves, lows, terms = tables
    places = indices[None, :].to(tl.int64) * padded_d + tl.arange(0, DEPTH)[:, None]
    products = tl.zeros((highs.shape[0], indices.shape[0]), tl.float32)
    for start in range(0, d, DEPTH):
        high_rows, high_centers = tl.load(highs + start), tl.load(halves + places + start)
        # A tensor core loses a share of its sum at each step, so it starts afresh, and adds small terms
        # first.
        small = tl.dot(tl.load(highs + padded_d + start), high_centers)
        small = tl.dot(high_rows, tl.load(lows + places + start), small)
        products += tl.dot(high_rows, high_centers, small)
    lengths, radii = term_rows(terms, k)[1]
    scores = tl.fma(-split_reach(squares, d)[:, None], tl.load(radii + indices)[None, :], products)
    return scores + tl.load(lengths + indices)[None, :] + (squares * (1 - SPLIT_ROUNDING))[:, None]


@jit
def _errors(squares: Value, relative_error: Value) -> Value:
    """A share of a distance, and what rounding into the frame may have moved it by."""
    return relative_error, tl.sqrt(squares) * (1 + relative_error) * ROUNDING + TINY


@jit
def screen(
    labels: Value,
    uppers: Value,
    lowers: Value,
    queues: Value,
    counts: Value,
    n_rows: Value,
    k: Value,
    values: Value,
    scales: Value,
    d: Value,
    stage: Value,
    scale: Value,
    origin: Value,
    table: Value,  # see `prepare_centers`
    terms: Value,
    padded_d: Value,
    relative_error: Value,
    slab: Value,  # (programs * ROWS, padded_d) fp16 scratch, or None if the rows stay on the chip
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
    DEPTH: tl.constexpr,
    PARTS: tl.constexpr,  # how many depths stay on the chip
) -> None:
    """Label the rows whose best score is clear of their second best."""
    BY_PRODUCTS: tl.constexpr = table.dtype.element_ty == tl.float16
    scale = tl.load(scale)
    source, frame = (values, scales), (origin, scale)
    n_queued = tl.load(counts + stage)
    for first in tl.range(tl.program_id(0) * ROWS, n_queued, tl.num_programs(0) * ROWS, num_stages=1):
        places = first + tl.arange(0, ROWS)
        rows = _queued(queues, n_rows, stage, n_queued, places)
        if BY_PRODUCTS:
            shortlist, squares, error = _scan_products(
                source, frame, rows, table, terms, slab, k, d, padded_d, relative_error, CENTERS, DEPTH, PARTS
            )
        else:
            shortlist, squares = _scan_differences(source, frame, rows, table, k, DEPTH, 2)
            error = tl.zeros((ROWS,), tl.float32)
        errors = _errors(squares, relative_error)
        lower = least_distance(score_of(shortlist[1]), errors)
        # The score gave its low bits to the index.
        most_squared = score_of(shortlist[0]) * (1 + CENTERS * 2.0**-23) + error
        upper = tl.sqrt(most_squared) * (1 + relative_error) + errors[1]
        # Within the box neither the row nor its centre was clamped.
        reach = tl.sqrt(squares) * (1 + relative_error) + upper
        is_sure = (upper < lower) & (reach < (HALF_LIMIT if BY_PRODUCTS else SINGLE_LIMIT))
        live = places < n_queued
        _record((labels, uppers, lowers, 1), rows, live & is_sure, (shortlist[0].to(tl.int32),), upper, lower)
        _enqueue(queues, counts, n_rows, stage + 1, rows, live & ~is_sure)


@jit
def rescreen(
    labels: Value,
    uppers: Value,
    lowers: Value,
    queues: Value,
    counts: Value,
    n_rows: Value,
    k: Value,
    values: Value,
    scales: Value,
    d: Value,
    stage: Value,
    scale: Value,
    origin: Value,
    table: Value,
    terms: Value,
    padded_d: Value,
    relative_error: Value,
    slab: Value,  # (programs * ROWS, 2 * padded_d) fp16 scratch, or None for narrow rows
    lows: Value,
    centers: Value,
    count: Value,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
    DEPTH: tl.constexpr,
    RANKS: tl.constexpr,
) -> None:
    """Score rows about as finely as float32 can, and let exact distances decide among the best few."""
    scale = tl.load(scale)
    source, frame = (values, scales), (origin, scale)
    n_queued = tl.load(counts + stage)
    for first in tl.range(tl.program_id(0) * ROWS, n_queued, tl.num_programs(0) * ROWS, num_stages=1):
        places = first + tl.arange(0, ROWS)
        rows = _queued(queues, n_rows, stage, n_queued, places)
        if slab is None:
            shortlist, squares = _scan_differences(source, frame, rows, table, k, DEPTH, RANKS)
        else:
            highs, squares = _fill_slab(source, frame, rows, slab, d, padded_d, DEPTH)
            shortlist = empty_shortlist(ROWS, RANKS)
            for start in range(0, k, CENTERS):
                indices = start + tl.arange(0, CENTERS)
                scores = _split_scores(highs, squares, (table, lows, terms), indices, k, d, padded_d)
                shortlist = shortlisted(shortlist, scores, start, 1)
        nearest, upper, lower, is_sure = rank_shortlist(
            shortlist, _errors(squares, relative_error), (source, rows, centers, d), k, count, scale
        )
        live = places < n_queued
        # Rows that are not sure are recorded too, as their upper bound shows `sift` how far to look.
        _record((labels, uppers, lowers, count), rows, live, nearest, upper, lower)
        _enqueue(queues, counts, n_rows, stage + 1, rows, live & ~is_sure)


@jit
def sift(
    labels: Value,
    uppers: Value,
    lowers: Value,
    queues: Value,
    counts: Value,
    n_rows: Value,
    k: Value,
    values: Value,
    scales: Value,
    d: Value,
    stage: Value,
    scale: Value,
    origin: Value,
    table: Value,
    terms: Value,
    padded_d: Value,
    relative_error: Value,
    slab: Value,
    lows: Value,
    centers: Value,
    count: Value,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
    DEPTH: tl.constexpr,
    RANKS: tl.constexpr,
) -> None:
    """Measure exactly every centre that split products cannot put beyond the upper bound from `rescreen`.

    So a row in a tight, far group pays for the centres of its own group alone.
    """
    scale = tl.load(scale)
    source, frame = (values, scales), (origin, scale)
    n_queued = tl.load(counts + stage)
    for first in tl.range(tl.program_id(0) * ROWS, n_queued, tl.num_programs(0) * ROWS, num_stages=1):
        places = first + tl.arange(0, ROWS)
        rows = _queued(queues, n_rows, stage, n_queued, places)
        live = places < n_queued
        limit = tl.load(uppers + rows, live, 0.0)
        highs, squares = _fill_slab(source, frame, rows, slab, d, padded_d, DEPTH)
        errors = _errors(squares, relative_error)
        # Scores say little of a row outside the box, and `search` measures all centres more quickly.
        is_inside = live & (tl.sqrt(squares) + limit < HALF_LIMIT)
        farthest = (limit + errors[1]) * (1 + 2 * relative_error + ROUNDING)
        most_score = tl.where(is_inside, farthest * farthest, -INFINITY)
        distances, nearest = empty_ranking(ROWS, RANKS - 1)
        for start in range(0, k, CENTERS):
            indices = start + tl.arange(0, CENTERS)
            scores = _split_scores(highs, squares, (table, lows, terms), indices, k, d, padded_d)
            rivals = tl.where(scores <= most_score[:, None], indices[None, :], NO_CENTER)
            for _ in range(tl.max(tl.sum((rivals < k).to(tl.int32), 1))):
                rival = tl.min(rivals, 1)
                rivals = tl.where(rivals == rival[:, None], NO_CENTER, rivals)
                distances, nearest = measured(
                    distances, nearest, (source, rows, centers, d), rival, rival < k
                )
        upper = upper_bound(distances, count, scale)
        lower = tl.minimum(limit, exact_bounds(distances[1], scale)[1])
        _record((labels, uppers, lowers, count), rows, is_inside, nearest, upper, lower)
        _enqueue(queues, counts, n_rows, stage + 1, rows, live & ~is_inside)


@jit
def _groups_of(places: Value, starts: Value, n_groups: Value) -> Value:
    """The last group that starts at or before each place."""
    found = tl.full(places.shape, -1, tl.int32)
    for first in range(0, n_groups, 128):
        groups = first + tl.arange(0, 128)[None, :]
        has_started = tl.load(starts + groups, groups < n_groups, NO_CENTER) <= places[:, None]
        found += tl.sum(has_started.to(tl.int32), 1)
    return found


@jit
def _span(starts: Value, group: Value) -> Value:
    return tl.load(starts + group), tl.load(starts + group + 1)


@jit
def rescreen_groups(
    labels: Value,
    uppers: Value,
    lowers: Value,
    queues: Value,
    counts: Value,
    n_rows: Value,
    k: Value,
    values: Value,
    scales: Value,
    d: Value,
    stage: Value,
    scale: Value,
    origin: Value,
    table: Value,
    terms: Value,
    padded_d: Value,
    relative_error: Value,
    slab: Value,
    lows: Value,
    centers: Value,
    count: Value,
    members: Value,  # the centres, group after group
    starts: Value,  # (3, n_groups + 1): each group's first row, first member and first tile of rows
    n_groups: Value,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
    DEPTH: tl.constexpr,
    RANKS: tl.constexpr,
) -> None:
    """`rescreen` for all rows, each against the centres of its group. No tile of rows spans two groups."""
    scale = tl.load(scale)
    source, frame = (values, scales), (origin, scale)
    member_starts, tile_starts = starts + n_groups + 1, starts + 2 * (n_groups + 1)
    for tile in tl.range(tl.program_id(0), tl.load(tile_starts + n_groups), tl.num_programs(0), num_stages=1):
        group = tl.max(_groups_of(tile + tl.zeros((1,), tl.int32), tile_starts, n_groups))
        first_row, stop_row = _span(starts, group)
        first, stop = _span(member_starts, group)
        places = first_row + (tile - tl.load(tile_starts + group)) * ROWS + tl.arange(0, ROWS)
        rows = tl.minimum(places, stop_row - 1)
        highs, squares = _fill_slab(source, frame, rows, slab, d, padded_d, DEPTH)
        by_place = empty_shortlist(ROWS, RANKS)
        for start in range(first, stop, CENTERS):
            is_seen = start + tl.arange(0, CENTERS) < stop
            indices = tl.load(members + start + tl.arange(0, CENTERS), is_seen, 0)
            scores = _split_scores(highs, squares, (table, lows, terms), indices, k, d, padded_d)
            by_place = shortlisted(by_place, tl.where(is_seen[None, :], scores, FAR * FAR), start, 1)
        shortlist: Value = ()
        for rank in tl.static_range(RANKS):
            place = by_place[rank].to(tl.int32)
            shortlist += (by_place[rank] - place + tl.load(members + place, place < stop, NO_CENTER),)
        nearest, upper, lower, is_sure = rank_shortlist(
            shortlist, _errors(squares, relative_error), (source, rows, centers, d), k, count, scale
        )
        live = places < stop_row
        _record((labels, uppers, lowers, count), rows, live, nearest, upper, lower)
        _enqueue(queues, counts, n_rows, stage + 1, rows, live & ~is_sure)


@jit
def _next_nearest(
    exact: Value, members: Value, span: Value, last: Value, last_label: Value, CENTERS: tl.constexpr
) -> Value:
    """Among the centres after each row's last: the least squared distance, its centre, and the next least."""
    source, rows, centers, d = exact
    ROWS: tl.constexpr = rows.shape[0]
    paired_rows = tl.reshape(tl.broadcast_to(rows[:, None], (ROWS, CENTERS)), (ROWS * CENTERS,))
    bests = tl.full((ROWS, CENTERS), INFINITY, tl.float64)
    seconds = tl.full((ROWS, CENTERS), INFINITY, tl.float64)
    winners = tl.full((ROWS, CENTERS), NO_CENTER, tl.int32)
    for start in range(0, tl.max(span[1] - span[0]), CENTERS):
        indices = span[0][:, None] + start + tl.arange(0, CENTERS)[None, :]
        is_seen = indices < span[1][:, None]
        if members is not None:
            indices = tl.load(members + indices, is_seen, 0)
        flat = exact_distances(
            source,
            paired_rows,
            centers,
            tl.reshape(indices, (ROWS * CENTERS,)),
            tl.reshape(is_seen, (ROWS * CENTERS,)),
            d,
        )
        squared = tl.reshape(flat, (ROWS, CENTERS))
        squared = tl.where(precedes(last[:, None], last_label[:, None], squared, indices), squared, INFINITY)
        winners = tl.where(squared < bests, indices, winners)
        seconds = tl.minimum(seconds, tl.maximum(bests, squared))
        bests = tl.minimum(bests, squared)
    best = tl.min(bests, 1)
    label = tl.min(tl.where(bests == best[:, None], winners, NO_CENTER), 1)
    return best, label, tl.min(tl.where(winners == label[:, None], seconds, bests), 1)


@jit
def search(
    labels: Value,
    uppers: Value,
    lowers: Value,
    queues: Value,
    counts: Value,
    n_rows: Value,
    k: Value,
    values: Value,
    scales: Value,
    d: Value,
    stage: Value,
    scale: Value,
    centers: Value,
    count: Value,
    members: Value,  # see `rescreen_groups`; None if every row sees every centre
    starts: Value,
    n_groups: Value,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
) -> None:
    """Label the rows that no screen could by their exact distances to all centres, one rank at a time."""
    scale = tl.load(scale)
    n_queued = tl.load(counts + stage)
    for first in range(tl.program_id(0) * ROWS, n_queued, tl.num_programs(0) * ROWS):
        places = first + tl.arange(0, ROWS)
        rows = _queued(queues, n_rows, stage, n_queued, places)
        if members is None:
            span = tl.zeros((ROWS,), tl.int32), tl.zeros((ROWS,), tl.int32) + k
        else:
            span = _span(starts + n_groups + 1, _groups_of(rows, starts, n_groups))
        best = tl.full((ROWS,), -1.0, tl.float64)
        label = tl.zeros((ROWS,), tl.int32)
        live = places < n_queued
        for rank in range(count):
            best, label, second = _next_nearest(
                ((values, scales), rows, centers, d), members, span, best, label, CENTERS
            )
            tl.store(labels + rows.to(tl.int64) * count + rank, tl.minimum(label, k - 1), live)
            tl.store(uppers + rows, exact_bounds(best, scale)[0], live)
            tl.store(lowers + rows, exact_bounds(second, scale)[1], live)
