"""Lloyd's algorithm ("Least squares quantization in PCM", 1982)."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpukm.algorithm.state import StepResult
from gpukm.algorithm.stopping import StoppingRule
from gpukm.data.assignment import Assignment
from gpukm.data.dataset import Dataset
from gpukm.data.shard_assignment import FarRows
from gpukm.data.sums import Move


def lloyd(assignment: Assignment, rule: StoppingRule, has_moved: bool = False) -> Iterator[StepResult]:
    """Move each centre to the mean of its rows, give each row its nearest centre, and repeat.

    `has_moved` says that the centres are already an iteration's result, as in a fit that is resumed.
    """
    while True:
        move = move_to_means(assignment)
        if has_moved and rule.is_needless(move):
            return
        assignment.update(move.centers)
        has_moved = True
        is_last = rule.is_last(move)
        gain = assignment.data.metric.inertia(float(move.weights.dot(move.shifts)))
        yield StepResult(move.centers, None if is_last else rule, gain=gain)
        if is_last:
            return


def move_to_means(assignment: Assignment) -> Move:
    """An empty cluster first takes one of the rows that are farthest from their centres."""
    data, centers = assignment.data, assignment.centers
    sums = assignment.sums()
    move = sums.means(centers)
    if move.weights.all():
        return move
    empty = np.flatnonzero(move.weights == 0)
    far = rows_to_refill(assignment, len(empty))
    if n_taken := len(far.rows):
        points = data.points(data.take(far.rows))
        sums = sums.with_rows_moved(points, far.weights, far.labels, empty[:n_taken])
        move = sums.means(centers)._replace(n_refilled=n_taken)
    # Spare centres repeat others, so another pass would be all ties. Handing back the same centres spares it.
    is_unchanged = not move.shifts.any() and data.xp.array_equal(move.centers.values, centers.values)
    return move._replace(centers=centers) if is_unchanged else move


def rows_to_refill(assignment: Assignment, n_empty: int) -> FarRows:
    """The farthest rows, but none that only rounding parts from its centre."""
    data = assignment.data
    far = assignment.farthest(n_empty)
    is_apart = far.costs > data.metric.rounding_cost(data.dtype)
    return FarRows._make(field[is_apart] for field in far)


def total_cost(data: Dataset) -> float:
    """The cost of all rows as one cluster."""
    whole = Assignment(data, data.centers_at(data.take(np.arange(1))))
    whole.update(move_to_means(whole).centers)
    return whole.cost()
