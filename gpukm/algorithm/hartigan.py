"""Hartigan's rule ("Clustering Algorithms", 1975): move a row wherever that lowers the cost.

Lloyd's rule ignores a row's pull on its own centre. Where clusters are small or rows are wide, that pull
keeps nearly every row where it is. Hartigan's rule allows for it, so it goes on from where Lloyd's stops.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

import numpy as np

from gpukm.algorithm.sampling import Streams
from gpukm.algorithm.state import StepResult
from gpukm.backend.types import Array
from gpukm.data import queries
from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.sums import Move

N_CANDIDATES = 4
# Rows move all at once, and each move assumes that the others stay. Holding some back keeps that nearly true.
MOVING_SHARE = 0.85
PATIENCE = 2


def hartigan(
    data: Dataset, centers: Centers, min_gain: float, rounds_per_search: int, rngs: Streams
) -> Iterator[StepResult]:
    """Yield the best centres so far after each round, until rounds save under `min_gain` of the cost.

    A row may move among its few nearest centres, which are searched for every so many rounds.
    """
    xp = data.xp
    weights = queries.weights(data)
    n_candidates = min(N_CANDIDATES, len(centers))
    candidates, _ = queries.neighbors(data, centers, n_candidates)
    labels = candidates[:, 0].copy()
    assignment = Assignment(data, centers)
    best, best_cost = centers, np.inf
    n_idle = 0
    for number in count(1):
        assignment.set_labels(assignment.centers, labels)
        move = assignment.sums().means(assignment.centers)
        assignment.set_labels(move.centers, labels)
        n_idle = 0 if assignment.cost() < best_cost * (1 - min_gain) else n_idle + 1
        if assignment.cost() < best_cost:
            best, best_cost = move.centers, assignment.cost()
        yield StepResult(best, inertia=data.metric.inertia(best_cost))
        if n_idle == PATIENCE:
            return

        if number % rounds_per_search:
            squared = queries.squared_distances(data, move.centers, candidates)
        else:
            candidates, squared = queries.neighbors(data, move.centers, n_candidates)
        saved = -_change(data, move, labels, assignment.costs(), -weights)
        added = _change(data, move, candidates, squared, weights[:, None])
        added = xp.where(candidates == labels[:, None], np.inf, added)
        choices = added.argmin(axis=1)
        movers = xp.flatnonzero(added.min(axis=1) < saved)
        if not len(movers):
            return
        # The first always goes, so that no round is wasted.
        is_moving = rngs(number).random_sample(len(movers)) < MOVING_SHARE
        is_moving[0] = True
        movers = movers[np.flatnonzero(is_moving)]
        labels = labels.copy()
        labels[movers] = candidates[movers, choices[movers]]


def _change(data: Dataset, move: Move, clusters: Array, squared: Array, weights: Array) -> Array:
    """How the cost of these clusters changes when rows join them, or leave with a negative weight."""
    xp = data.xp
    before = xp.asarray(move.weights)[clusters]
    after = before + weights
    # A cluster's last row stays. What rounding leaves of the cluster's weight is no other row.
    is_allowed = after > before * 2.0**-40
    if not data.metric.normalizes:
        return xp.where(is_allowed, weights * squared * (before / xp.where(is_allowed, after, 1.0)), 0.0)
    # A cluster of unit rows costs twice its weight less the length of their sum. Lengths are taken as shares
    # of the heavier weight, whose square might overflow.
    scale = xp.maximum(xp.maximum(before, after), 5e-324)
    length = before / scale * xp.asarray(np.sqrt(move.squared_lengths))[clusters]
    step = weights / scale
    new_length = xp.sqrt(xp.maximum((length + step) * (length + step) - length * step * squared, 0.0))
    return xp.where(is_allowed, 2 * scale * (step + length - new_length), 0.0)
