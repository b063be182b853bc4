"""Lloyd's algorithm ("Least squares quantization in PCM", 1982)."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpukm.algorithm.stopping import StoppingRule
from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.sums import Move


def lloyd(assignment: Assignment, rule: StoppingRule) -> Iterator[Centers]:
    """Move each centre to the mean of its rows, give each row its nearest centre, and repeat."""
    move = move_to_means(assignment)
    while True:
        assignment.update(move.centers)
        yield move.centers
        if rule.is_last(move):
            return
        move = move_to_means(assignment)
        if rule.is_needless(move):
            return


def move_to_means(assignment: Assignment) -> Move:
    """An empty cluster first takes one of the rows that are farthest from their centres."""
    data, centers = assignment.data, assignment.centers
    sums = assignment.sums()
    move = sums.means(centers)
    if move.weights.all():
        return move
    empty = np.flatnonzero(move.weights == 0)
    far = assignment.farthest(len(empty))
    n_taken = int(np.count_nonzero(far.costs > data.metric.rounding_cost(data.dtype)))
    if n_taken:
        points = data.points(data.take(far.rows[:n_taken]))
        sums = sums.with_rows_moved(points, far.weights[:n_taken], far.labels[:n_taken], empty[:n_taken])
        move = sums.means(centers)._replace(n_refilled=n_taken)
    # Spare centres repeat others, so another pass would be all ties. Handing back the same centres spares it.
    is_unchanged = not move.shifts.any() and data.xp.array_equal(move.centers.values, centers.values)
    return move._replace(centers=centers) if is_unchanged else move


def total_cost(data: Dataset) -> float:
    """The cost of all rows as one cluster."""
    whole = Assignment(data, data.centers_at(data.take(np.arange(1))))
    whole.update(move_to_means(whole).centers)
    return whole.cost()
