"""Kernels that assign rows: each labels those it is sure of, and queues the rest for the next.

`queues` is (2, n_rows) and `counts` has one entry a stage. Stage s reads the first counts[s] rows of
queue s mod 2, so the host never learns how many there are. Distances are in the frame's units, and
docs/gpu.md derives the bounds.
"""

from __future__ import annotations

import triton.language as tl

from gpukm.backend.arithmetic import screen as policy
from gpukm.backend.cuda import tiles
from gpukm.backend.cuda.exact_kernels import INFINITY, MAGNITUDE_BITS, exact_distances, own_indices, read
from gpukm.backend.cuda.launch import Value, jit

loosen = jit(policy.loosen)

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
TINY = tl.constexpr(policy.UNDERFLOW**0.5)


@jit
def _term_rows(terms: Value, k: Value) -> Value:
    """Each centre's squared length, error radius and drift, and the largest drift."""
    stride = tl.cdiv(k, PADDING) * PADDING
    return terms, terms + stride, terms + 2 * stride, terms + 3 * stride


@jit
def _exact_bounds(squared: Value, scale: Value) -> Value:
    """Float32 upper and lower bounds on a distance whose exact square is known."""
    distance = tl.sqrt((squared * scale * scale).to(tl.float32))
    return distance * (1 + ROUNDING) + TINY, tl.minimum(distance, FAR) * (1 - ROUNDING) - TINY


@jit
def _into_frame(numbers: Value, frame: Value, columns: Value, D: tl.constexpr, LIMIT: tl.constexpr) -> Value:
    """Clamped float32 coordinates of numbers that have the type of the frame's origin."""
    centred = numbers - tl.load(frame[0] + columns, columns < D, 0.0)
    return tl.clamp((centred * frame[1].to(centred.dtype)).to(tl.float32), -LIMIT, LIMIT)


@jit
def _framed(source: Value, frame: Value, rows: Value, columns: Value, D: tl.constexpr) -> Value:
    numbers = read(source, rows, columns, columns < D, D, frame[0].dtype.element_ty)
    return _into_frame(numbers, frame, columns, D, SINGLE_LIMIT)


@jit
def _halved(
    source: Value, frame: Value, rows: Value, start: Value, D: tl.constexpr, DEPTH: tl.constexpr
) -> Value:
    """DEPTH columns of rows as fp16, their squared lengths, and those of what the rounding lost."""
    # Read as a stack of strips 16 wide, few threads share a row, so its sums take few shuffles.
    ROWS: tl.constexpr = rows.shape[0]
    STRIPS: tl.constexpr = DEPTH // 16
    stacked_rows = tl.reshape(tl.broadcast_to(rows[None, :], (STRIPS, ROWS)), (STRIPS * ROWS,))
    stacked = start + tl.arange(0, STRIPS * ROWS)[:, None] // ROWS * 16 + tl.arange(0, 16)[None, :]
    numbers = read(source, stacked_rows[:, None], stacked, stacked < D, D, frame[0].dtype.element_ty)
    columns = start + tl.arange(0, STRIPS)[:, None, None] * 16 + tl.arange(0, 16)[None, None, :]
    framed = _into_frame(tl.reshape(numbers, (STRIPS, ROWS, 16)), frame, columns, D, HALF_LIMIT)
    halves = framed.to(tl.float16)
    lost = framed - halves.to(tl.float32)
    squares, losses = tl.sum(tl.sum(framed * framed, 0), 1), tl.sum(tl.sum(lost * lost, 0), 1)
    return tl.reshape(tl.permute(halves, (1, 0, 2)), (ROWS, DEPTH)), squares, losses


@jit
def prepare_centers(
    centers: Value,
    previous: Value,
    origin: Value,
    scale: Value,
    singles: Value,  # (padded k / PANEL, padded D, PANEL)
    halves: Value,  # (padded k, padded D) times -2, or None
    terms: Value,  # (4, padded k), zeros
    k: Value,
    relative_error: Value,
    truncation: Value,
    D: tl.constexpr,
    PADDED_D: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Fill the screens' tables for one panel of centres, and measure how far each has moved."""
    indices = tl.program_id(0) * PANEL + tl.arange(0, PANEL)
    is_real = indices < k
    rows = tl.minimum(indices, k - 1)
    source, frame = (centers, None), (origin, scale)
    panel = singles + tl.program_id(0).to(tl.int64) * (PADDED_D * PANEL) + tl.arange(0, PANEL)[:, None]
    squares = tl.zeros((PANEL,), tl.float32)
    losses = tl.zeros((PANEL,), tl.float32)
    shifts = tl.zeros((PANEL,), tl.float64)
    for start in range(0, D, DEPTH):
        columns = start + tl.arange(0, DEPTH)[None, :]
        framed = _framed(source, frame, rows[:, None], columns, D)
        tl.store(panel + columns * PANEL, tl.where(is_real[:, None], framed, FAR), columns < PADDED_D)
        if halves is not None:
            rounded, square, loss = _halved(source, frame, rows, start, D, DEPTH)
            squares += square
            losses += loss
            tl.store(halves + indices[:, None].to(tl.int64) * PADDED_D + columns, rounded * -2)
        shift = read(source, rows[:, None], columns, columns < D, D, tl.float64)
        shift -= read((previous, None), rows[:, None], columns, columns < D, D, tl.float64)
        shifts += tl.sum(shift * shift, 1)
    length, lost = tl.sqrt(squares), tl.sqrt(losses)
    radius = (length * HALF_SHARE + lost + truncation * (length + lost)) * (
        8 * relative_error + 2 + 8 * HALF_SHARE
    )
    drift = _exact_bounds(shifts, scale)[0]
    lengths, radii, drifts, largest_drift = _term_rows(terms, k)
    tl.store(lengths + indices, tl.where(is_real, squares * (1 - relative_error), FAR * FAR))
    tl.store(radii + indices, radius)
    tl.store(drifts + indices, drift)
    tl.atomic_max(largest_drift, tl.max(drift), sem="relaxed")


@jit
def _enqueue(queues: Value, counts: Value, n_rows: Value, stage: Value, rows: Value, chosen: Value) -> None:
    n_chosen = tl.sum(chosen.to(tl.int32))
    if n_chosen > 0:
        first = tl.atomic_add(counts + stage, n_chosen, sem="relaxed")
        places = first + tl.cumsum(chosen.to(tl.int32), 0) - 1
        tl.store(queues + stage % 2 * n_rows + places, rows, chosen)


@jit
def _record(state: Value, rows: Value, mask: Value, label: Value, upper: Value, lower: Value) -> None:
    tl.store(state[0] + rows, label, mask)
    tl.store(state[1] + rows, upper, mask)
    tl.store(state[2] + rows, lower, mask)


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
    _, _, drifts, largest_drift = _term_rows(terms, k)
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
def _empty_shortlist(ROWS: tl.constexpr, RANKS: tl.constexpr) -> Value:
    """Each row's best entries in order. An entry holds a score's bits above its centre's index."""
    shortlist: Value = ()
    for _ in tl.static_range(RANKS):
        shortlist += (tl.full((ROWS,), MAGNITUDE_BITS, tl.int64),)
    return shortlist


@jit
def _shortlisted(shortlist: Value, scores: Value, first: Value, AXIS: tl.constexpr) -> Value:
    """Merge a tile of scores, whose centres run along AXIS from `first`, into the shortlist.

    A score's low bits give way to its place in the tile, so that one integer minimum finds both. Negative
    scores come first in no useful order, which is harmless: they all stand for 0.
    """
    LOW_BITS: tl.constexpr = scores.shape[AXIS] - 1
    places = tl.expand_dims(tl.arange(0, scores.shape[AXIS]), 1 - AXIS)
    keys = (scores.to(tl.int32, bitcast=True) & (-1 - LOW_BITS)) | places
    key = tl.min(keys, AXIS)
    for rank in tl.static_range(len(shortlist)):
        if rank > 0:
            # Keys that are already taken wrap around to the top of the unsigned range.
            gaps = (keys - tl.expand_dims(key + 1, AXIS)).to(tl.uint32, bitcast=True)
            key += tl.min(gaps, AXIS).to(tl.int32, bitcast=True) + 1
        entry = ((key & (-1 - LOW_BITS)).to(tl.int64) << 32) | (first + (key & LOW_BITS)).to(tl.uint32)
        merged: Value = ()
        for place in tl.static_range(len(shortlist)):
            if place < rank:
                merged += (shortlist[place],)
            else:
                merged += (tl.minimum(shortlist[place], entry),)
                entry = tl.maximum(shortlist[place], entry)
        shortlist = merged
    return shortlist


@jit
def _score(entry: Value) -> Value:
    return tl.maximum((entry >> 32).to(tl.int32).to(tl.float32, bitcast=True), 0.0)


@jit
def _scan_products(
    source: Value,
    frame: Value,
    rows: Value,
    halves: Value,
    terms: Value,
    slab: Value,
    k: Value,
    relative_error: Value,
    D: tl.constexpr,
    PADDED_D: tl.constexpr,
    RANKS: tl.constexpr,
    CENTERS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> Value:
    """The shortlist by fp16 products, the rows' squared lengths, and how far the best score may be low."""
    ROWS: tl.constexpr = rows.shape[0]
    depths = tl.arange(0, DEPTH)
    squares = tl.zeros((ROWS,), tl.float32)
    losses = tl.zeros((ROWS,), tl.float32)
    parts: Value = ()
    if slab is None:
        for offset in tl.static_range(0, D, DEPTH):
            kept, square, loss = _halved(source, frame, rows, offset, D, DEPTH)
            parts += (kept,)
            squares, losses = squares + square, losses + loss
    else:
        # Wide rows are rounded once, into memory of this program's own, and read back for each tile.
        slab += own_indices(ROWS)[:, None] * PADDED_D + depths[None, :]
        tl.debug_barrier()
        for start in tl.range(0, D, DEPTH, num_stages=1):
            part, square, loss = _halved(source, frame, rows, start, D, DEPTH)
            tl.store(slab + start, part)
            squares, losses = squares + square, losses + loss
        tl.debug_barrier()
    reach = tl.maximum(tl.sqrt(squares), tl.sqrt(losses) * (1 / HALF_SHARE))
    own_terms = squares * (1 - relative_error)
    lengths, radii, _, _ = _term_rows(terms, k)
    shortlist = _empty_shortlist(ROWS, RANKS)
    for first in range(0, k, CENTERS):
        indices = first + tl.arange(0, CENTERS)
        tile = halves + indices[None, :].to(tl.int64) * PADDED_D + depths[:, None]
        products = tl.zeros((ROWS, CENTERS), tl.float32)
        if slab is None:
            for step in tl.static_range(len(parts)):
                products = tl.dot(parts[step], tl.load(tile + step * DEPTH), products)
        else:
            for start in range(0, D, DEPTH):
                products = tl.dot(tl.load(slab + start), tl.load(tile + start), products)
        scores = tl.fma(-reach[:, None], tl.load(radii + indices)[None, :], products)
        scores = scores + tl.load(lengths + indices)[None, :] + own_terms[:, None]
        shortlist = _shortlisted(shortlist, scores, first, 1)
    best = shortlist[0].to(tl.int32)
    error = 2 * reach * tl.load(radii + best) + 3 * relative_error * (squares + tl.load(lengths + best))
    return shortlist, squares, error


@jit
def _scan_differences(
    source: Value,
    frame: Value,
    rows: Value,
    singles: Value,
    k: Value,
    D: tl.constexpr,
    PADDED_D: tl.constexpr,
    RANKS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> Value:
    """The shortlist by float32 differences, and the rows' squared lengths.

    Centres run along the first axis, so that a thread holds whole rows and reduces them by itself.
    """
    ROWS: tl.constexpr = rows.shape[0]
    squares = tl.zeros((ROWS,), tl.float32)
    columns: Value = ()
    if D == DEPTH:
        for depth in tl.static_range(D):
            column = _framed(source, frame, rows, tl.full((), depth, tl.int32), D)
            squares = tl.fma(column, column, squares)
            columns += (column,)
    else:
        for feature in range(D):
            framed = _framed(source, frame, rows, tl.full((), feature, tl.int32), D)
            squares = tl.fma(framed, framed, squares)
    shortlist = _empty_shortlist(ROWS, RANKS)
    for first in range(0, k, PANEL):
        panel = singles + tl.full((), first, tl.int64) * PADDED_D + tl.arange(0, PANEL)[:, None]
        scores = tl.zeros((PANEL, ROWS), tl.float32)
        for start in range(0, D, DEPTH):
            for step in tl.static_range(DEPTH):
                if D == DEPTH:
                    row_part = columns[step]
                else:
                    row_part = _framed(source, frame, rows, tl.full((), start + step, tl.int32), D)
                difference = row_part[None, :] - tl.load(panel + (start + step) * PANEL)
                scores = tl.fma(difference, difference, scores)
        shortlist = _shortlisted(shortlist, scores, first, 0)
    return shortlist, squares


@jit
def _lower_bound(entry: Value, relative_error: Value, absolute_error: Value) -> Value:
    """At most the distance to an entry's centre, and to every centre that ranks after it."""
    return tl.sqrt(_score(entry)) * (1 - relative_error) - absolute_error


@jit
def _ranked(best: Value, label: Value, second: Value, squared: Value, index: Value) -> Value:
    """The least squared distance, its centre and the next least, after seeing one more."""
    wins = (squared < best) | ((squared == best) & (index < label))
    return (
        tl.minimum(best, squared),
        tl.where(wins, index, label),
        tl.minimum(second, tl.maximum(best, squared)),
    )


@jit
def _rank_exactly(
    source: Value,
    rows: Value,
    centers: Value,
    k: Value,
    scale: Value,
    shortlist: Value,
    relative_error: Value,
    absolute_error: Value,
    D: tl.constexpr,
) -> Value:
    """The exact winner among all entries but the last, and its bounds against those entries."""
    best = tl.full(rows.shape, INFINITY, tl.float64)
    second = tl.full(rows.shape, INFINITY, tl.float64)
    label = tl.zeros(rows.shape, tl.int32)
    upper = tl.full(rows.shape, INFINITY, tl.float32)
    lower = tl.full(rows.shape, INFINITY, tl.float32)
    for _ in range(len(shortlist) - 1):
        index, lower_bound = (
            shortlist[0].to(tl.int32),
            _lower_bound(shortlist[0], relative_error, absolute_error),
        )
        shortlist = shortlist[1:] + shortlist[:1]
        may_win = (lower_bound <= upper) & (index < k)
        lower = tl.where(may_win, lower, tl.minimum(lower, lower_bound))
        if tl.max(may_win.to(tl.int32)) > 0:
            squared = exact_distances(source, rows, centers, index, may_win, D)
            best, label, second = _ranked(best, label, second, squared, index)
            upper = _exact_bounds(best, scale)[0]
    return label, upper, tl.minimum(lower, _exact_bounds(second, scale)[1])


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
    centers: Value,
    scale: Value,
    stage: Value,
    origin: Value,
    table: Value,  # the halves or the singles of `prepare_centers`
    terms: Value,
    slab: Value,  # (programs * ROWS, PADDED_D) fp16 scratch, or None
    relative_error: Value,
    D: tl.constexpr,
    PADDED_D: tl.constexpr,
    RANKS: tl.constexpr,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Score queued rows against all centres. With 2 ranks the scores alone must decide."""
    BY_PRODUCTS: tl.constexpr = table.dtype.element_ty == tl.float16
    source, frame = (values, scales), (origin, scale)
    n_queued = tl.load(counts + stage)
    for first in tl.range(tl.program_id(0) * ROWS, n_queued, tl.num_programs(0) * ROWS, num_stages=1):
        places = first + tl.arange(0, ROWS)
        # Spare places repeat the last row, so that no load of a row needs a mask.
        rows = tl.load(queues + stage % 2 * n_rows + tl.minimum(places, n_queued - 1))
        if BY_PRODUCTS:
            shortlist, squares, error = _scan_products(
                source, frame, rows, table, terms, slab, k, relative_error, D, PADDED_D, RANKS, CENTERS, DEPTH
            )
        else:
            shortlist, squares = _scan_differences(source, frame, rows, table, k, D, PADDED_D, RANKS, DEPTH)
            error = tl.zeros((ROWS,), tl.float32)
        length = tl.sqrt(squares) * (1 + relative_error)
        absolute_error = length * ROUNDING + TINY  # what rounding into the frame moved a distance by
        lower_bound = _lower_bound(shortlist[RANKS - 1], relative_error, absolute_error)
        if RANKS == 2:
            label, lower = shortlist[0].to(tl.int32), lower_bound
            # The score gave its low bits to the index.
            upper = (
                tl.sqrt(_score(shortlist[0]) * (1 + CENTERS * 2.0**-23) + error) * (1 + relative_error)
                + absolute_error
            )
            # Within the box neither the row nor its centre was clamped.
            is_sure = (upper < lower_bound) & (length + upper < (HALF_LIMIT if BY_PRODUCTS else SINGLE_LIMIT))
        else:
            label, upper, lower = _rank_exactly(
                source, rows, centers, k, scale, shortlist, relative_error, absolute_error, D
            )
            is_sure = upper < lower_bound
        live = places < n_queued
        _record((labels, uppers, lowers), rows, live & is_sure, label, upper, tl.minimum(lower, lower_bound))
        _enqueue(queues, counts, n_rows, stage + 1, rows, live & ~is_sure)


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
    centers: Value,
    scale: Value,
    stage: Value,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
) -> None:
    """Label the rows that no screen could by their exact distances to all centres."""
    n_queued = tl.load(counts + stage)
    queue = queues + stage % 2 * n_rows
    pairs = tl.arange(0, ROWS * CENTERS)
    for first in range(tl.program_id(0) * ROWS, n_queued, tl.num_programs(0) * ROWS):
        paired_rows = tl.load(queue + tl.minimum(first + pairs // CENTERS, n_queued - 1))
        bests = tl.full(pairs.shape, INFINITY, tl.float64)
        seconds = tl.full(pairs.shape, INFINITY, tl.float64)
        winners = tl.zeros(pairs.shape, tl.int32)
        for start in range(0, k, CENTERS):
            indices = start + pairs % CENTERS
            squared = exact_distances((values, scales), paired_rows, centers, indices, indices < k, D)
            bests, winners, seconds = _ranked(bests, winners, seconds, squared, indices)
        row_bests, row_winners = tl.reshape(bests, (ROWS, CENTERS)), tl.reshape(winners, (ROWS, CENTERS))
        best = tl.min(row_bests, 1)
        label = tl.min(tl.where(row_bests == best[:, None], row_winners, k - 1), 1)
        rivals = tl.where(row_winners == label[:, None], tl.reshape(seconds, (ROWS, CENTERS)), row_bests)
        upper, lower = _exact_bounds(best, scale)[0], _exact_bounds(tl.min(rivals, 1), scale)[1]
        places = first + tl.arange(0, ROWS)
        rows = tl.load(queue + places, places < n_queued, 0)
        _record((labels, uppers, lowers), rows, places < n_queued, label, upper, lower)
