"""With many centres, lets each row of a batch see only those in its few nearest groups.

This is the inverted file of Sivic and Zisserman (2003), with centres in the lists. A row may miss its nearest
centre, which the exact passes at the end of a fit put right. What it sees follows from exact distances, so
every device takes the same path.
"""

from __future__ import annotations

import math

import numpy as np

from gpukm.algorithm.lloyd import move_to_means
from gpukm.algorithm.relocation import displaced, split_points
from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.probes import Probes
from gpukm.data.source import on_host

MIN_CENTERS = 3000  # with fewer, seeing all costs no more
FIRST_ITERATIONS = 6
MAX_GROUP_SIZE = 2  # as a multiple of the mean
SPLIT_STEP = 0.01
NARROW_FEATURES = 16
NARROW_PROBES = 3
WIDE_PROBES = 6


class Prober:
    """Keeps about √k groups of the centres, and moves the groups along with them."""

    def __init__(self, group_centers: Centers | None = None) -> None:
        self.group_centers = group_centers

    def assign(self, rows: Dataset, centers: Centers, rng: np.random.RandomState) -> Assignment:
        if len(centers) < MIN_CENTERS:
            return Assignment(rows, centers)
        grouping = self._regroup(rows.of_points(centers.values), rng)
        n_probes = NARROW_PROBES if rows.n_features <= NARROW_FEATURES else WIDE_PROBES
        groups = on_host(grouping.labels())
        # A group with no centres would waste a probe.
        is_used = np.bincount(groups, minlength=len(grouping.centers)) > 0
        group_centers = Centers(grouping.centers.values[np.flatnonzero(is_used)])
        probes = Probes.of(group_centers, (is_used.cumsum() - 1)[groups], n_probes)
        self.group_centers = _evened(grouping, rng)
        return Assignment(rows, centers, probes)

    def _regroup(self, centers: Dataset, rng: np.random.RandomState) -> Assignment:
        n_groups = math.isqrt(centers.n_rows)
        if self.group_centers is not None and len(self.group_centers) == n_groups:
            return Assignment(centers, self.group_centers)
        chosen = np.sort(rng.permutation(centers.n_rows)[:n_groups])
        grouping = Assignment(centers, centers.centers_at(centers.take(chosen)))
        for _ in range(FIRST_ITERATIONS):
            grouping.update(_evened(grouping, rng))
        return grouping


def _evened(grouping: Assignment, rng: np.random.RandomState) -> Centers:
    """One iteration of Lloyd's, in which the smallest groups are given up to split those far too large.

    A large group is both slow to search and often probed.
    """
    data = grouping.data
    move = move_to_means(grouping)
    order = np.argsort(-move.weights, kind="stable")
    n_large = np.count_nonzero(move.weights > MAX_GROUP_SIZE * data.n_rows / len(order))
    large, points = split_points(grouping, order[:n_large], grouping.cluster_totals().costs, SPLIT_STEP, rng)
    values = move.centers.values.copy()
    steps = points - grouping.centers.values[large]
    values[order[::-1][: len(large)].copy()] = displaced(data, values[large], steps)
    values[large] = displaced(data, values[large], -steps)
    return Centers(values)
