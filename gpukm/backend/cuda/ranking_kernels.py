"""Keeps each row's few best centres in order: by their scores, and then by their exact distances."""

from __future__ import annotations

import triton.language as tl

from gpukm.backend.cuda.exact_kernels import INFINITY, MAGNITUDE_BITS, exact_distances
from gpukm.backend.cuda.frame_kernels import exact_bounds
from gpukm.backend.cuda.launch import Value, jit

NO_CENTER = tl.constexpr(2**31 - 1)


@jit
def empty_shortlist(ROWS: tl.constexpr, RANKS: tl.constexpr) -> Value:
    """Each row's best entries in order. An entry holds a score's bits above its centre's index."""
    shortlist: Value = ()
    for _ in tl.static_range(RANKS):
        shortlist += (tl.full((ROWS,), MAGNITUDE_BITS, tl.int64),)
    return shortlist


@jit
def shortlisted(shortlist: Value, scores: Value, first: Value, AXIS: tl.constexpr) -> Value:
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
def score_of(entry: Value) -> Value:
    return tl.maximum((entry >> 32).to(tl.int32).to(tl.float32, bitcast=True), 0.0)


@jit
def least_distance(score: Value, errors: Value) -> Value:
    """At most the distance to a centre with this score or more. `errors` are relative and absolute."""
    return tl.sqrt(score) * (1 - errors[0]) - errors[1]


@jit
def empty_ranking(ROWS: tl.constexpr, RANKS: tl.constexpr) -> Value:
    """Each row's least exact squared distances in order, and their centres."""
    distances: Value = ()
    labels: Value = ()
    for _ in tl.static_range(RANKS):
        distances += (tl.full((ROWS,), INFINITY, tl.float64),)
        labels += (tl.full((ROWS,), NO_CENTER, tl.int32),)
    return distances, labels


@jit
def precedes(squared: Value, label: Value, other_squared: Value, other_label: Value) -> Value:
    """Ties go to the lowest label."""
    return (squared < other_squared) | ((squared == other_squared) & (label < other_label))


@jit
def measured(distances: Value, labels: Value, exact: Value, label: Value, wanted: Value) -> Value:
    """A ranking after it has seen one more centre for each wanted row. `exact` says how to measure it."""
    source, rows, centers, d = exact
    squared = exact_distances(source, rows, centers, label, wanted, d)
    label = tl.where(wanted, label, NO_CENTER)
    new_distances: Value = ()
    new_labels: Value = ()
    for rank in tl.static_range(len(labels)):
        wins = precedes(squared, label, distances[rank], labels[rank])
        new_distances += (tl.where(wins, squared, distances[rank]),)
        new_labels += (tl.where(wins, label, labels[rank]),)
        squared = tl.where(wins, distances[rank], squared)
        label = tl.where(wins, labels[rank], label)
    return new_distances, new_labels


@jit
def upper_bound(distances: Value, count: Value, scale: Value) -> Value:
    """At least the distance to each of the first `count` centres of a ranking."""
    last = distances[0]
    for rank in tl.static_range(1, len(distances)):
        last = tl.where(rank < count, distances[rank], last)
    return exact_bounds(last, scale)[0]


@jit
def rank_shortlist(
    shortlist: Value, errors: Value, exact: Value, k: Value, count: Value, scale: Value
) -> Value:
    """The nearest among all entries but the last, their bounds, and whether no other centre can beat them."""
    ROWS: tl.constexpr = shortlist[0].shape[0]
    distances, labels = empty_ranking(ROWS, len(shortlist) - 1)
    beyond = least_distance(score_of(shortlist[len(shortlist) - 1]), errors)
    lower = beyond
    for _ in range(len(shortlist) - 1):
        label, least = shortlist[0].to(tl.int32), least_distance(score_of(shortlist[0]), errors)
        shortlist = shortlist[1:] + shortlist[:1]
        may_win = (least <= upper_bound(distances, count, scale)) & (label < k)
        lower = tl.where(may_win, lower, tl.minimum(lower, least))
        if tl.max(may_win.to(tl.int32)) > 0:
            distances, labels = measured(distances, labels, exact, label, may_win)
    upper = upper_bound(distances, count, scale)
    return labels, upper, tl.minimum(lower, exact_bounds(distances[1], scale)[1]), upper < beyond
