"""Makes k centres that all have rows from those that a fit ends with."""

from __future__ import annotations

import numpy as np

from gpukm.algorithm.lloyd import rows_to_refill
from gpukm.algorithm.seeding import random_rows
from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset


def completed(data: Dataset, centers: Centers, n_clusters: int, rng: np.random.RandomState) -> Assignment:
    """Random rows stand in for the centres that a start had yet to make."""
    if n_missing := n_clusters - len(centers):
        added = data.centers_at(data.take(random_rows(data, n_missing, rng)))
        centers = Centers(data.xp.concatenate([centers.values, added.values]))
    assignment = Assignment(data, centers)
    fill_empty_clusters(assignment)
    return assignment


def fill_empty_clusters(assignment: Assignment) -> None:
    """Put the centres that win no row on the rows that are farthest from theirs, while there are such."""
    data = assignment.data
    while len(empty := np.flatnonzero(assignment.cluster_totals().weights == 0)):
        rows = rows_to_refill(assignment, len(empty)).rows
        if not len(rows):
            return
        cost = assignment.cost()
        values = assignment.centers.values.copy()
        values[empty[: len(rows)]] = data.centers_at(data.take(rows)).values
        assignment.update(Centers(values))
        if assignment.cost() >= cost:  # the centres' type cannot hold those rows
            return
