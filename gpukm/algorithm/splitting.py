"""2-means in each of many groups of rows at once. Group g has the centres 2g and 2g + 1."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpukm.algorithm.config import FitConfig
from gpukm.algorithm.loop import converge
from gpukm.algorithm.state import Run
from gpukm.backend.arithmetic.exact import squared_lengths
from gpukm.backend.types import Array
from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.source import on_host
from gpukm.data.tree import nearer_of_pairs

# Two means creep round to a group's longest axis. Carrying on this share of the last step gets there sooner.
MOMENTUM = 0.7
# The wider the rows, the more of a shift is chance, so `tol` grows with the width, up to a point.
COLUMNS_PER_TOL = 8
MAX_TOL_FACTOR = 64

# Gives two starting centres for some rows of a data set.
PairInit = Callable[[Dataset, np.ndarray, np.random.RandomState], Centers]


class GroupedRows(NamedTuple):
    data: Dataset
    groups: np.ndarray  # int32, for each row. Every group has some weight.
    weights: np.ndarray | None
    n_groups: int

    def totals(self, values: np.ndarray | None = None) -> np.ndarray:
        """The weighted sum of a value, or the weight, in each group."""
        return np.bincount(self.groups, weighted(values, self.weights), self.n_groups)


def weighted(values: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray | None:
    if values is None or weights is None:
        return weights if values is None else values
    return values * weights


def split(
    rows: GroupedRows, config: FitConfig, init: PairInit | None, is_spread: np.ndarray, run: Run, level: int
) -> tuple[Centers, int]:
    """The best pair of each group over all restarts, and the most iterations that any took.

    Groups marked in `is_spread` are seeded by k-means++, and the others by `init` or at random.
    """
    best, least, most_iter = None, np.full(rows.n_groups, np.inf), 0
    for restart in range(config.n_init):
        rng = run._replace(restart=restart).rng("splitting", level)
        steps = two_means(rows, _first_pairs(rows, init, is_spread, rng), config.tol)
        pairs, n_iter = converge(steps, config.max_iter, run.silent(), "splitting")
        most_iter = max(most_iter, n_iter)
        if config.n_init > 1:
            costs = rows.totals(nearer_of_pairs(rows.data, pairs, 2 * rows.groups)[1])
            pairs = Centers(_where(rows.data, costs < least, pairs.values, (best or pairs).values))
            least = np.minimum(least, costs)
        best = pairs
    assert best is not None
    return best, most_iter


def _where(data: Dataset, marks: np.ndarray, chosen: Array, others: Array) -> Array:
    """The pairs of the marked groups from `chosen`, and the rest from `others`."""
    return data.xp.where(data.layout.home.device.to_device(marks.repeat(2))[:, None], chosen, others)


def _first_pairs(
    rows: GroupedRows, init: PairInit | None, is_spread: np.ndarray, rng: np.random.RandomState
) -> Centers:
    data = rows.data
    # NumPy sorts 16-bit keys by radix, which is several times quicker.
    order = rows.groups.astype(np.min_scalar_type(rows.n_groups)).argsort(kind="stable")
    edges = np.concatenate([[0], np.bincount(rows.groups).cumsum()])

    def draw(masses: np.ndarray | None) -> np.ndarray:
        """A row of each group, with a chance in proportion to its weight times its mass."""
        shares = 1 - rng.random_sample(rows.n_groups)  # above 0, so that a row without mass is never found
        totals, masses = rows.totals(masses), weighted(masses, rows.weights)
        # Each group is scaled to 1, or a light one would be lost in the running sum of the heavy ones.
        scaled = (1.0 if masses is None else masses) / np.where(totals > 0, totals, 1)[rows.groups]
        running = np.concatenate([[0], scaled[order].cumsum()])
        low, high = running[edges[:-1]], running[edges[1:]]
        return order[(running.searchsorted(low + shares * (high - low)) - 1).clip(edges[:-1], edges[1:] - 1)]

    firsts = draw(None)
    masses = np.ones(data.n_rows)
    if is_spread.any():
        costs = nearer_of_pairs(data, data.centers_at(data.take(firsts.repeat(2))), 2 * rows.groups)[1]
        masses = np.where(is_spread[rows.groups], costs, masses)
    masses[firsts] = 0
    pairs = data.centers_at(data.take(np.column_stack([firsts, draw(masses)]).ravel()))
    if init is None:
        return pairs
    values = on_host(pairs.values).copy()
    for group in np.flatnonzero(~is_spread).tolist():
        if edges[group + 1] - edges[group] > 2:
            own = order[edges[group] : edges[group + 1]]
            values[2 * group : 2 * group + 2] = on_host(init(data, own, rng).values)
    return Centers(data.layout.home.device.to_device(values))


def two_means(rows: GroupedRows, start: Centers, tol: float) -> Iterator[Centers]:
    """Lloyd's algorithm with momentum, or plain if `tol` is 0. Yields the means.

    A group is done once its means' summed squared shift is at most about `tol` times the squared distance
    between them after the first step. Its rows are then read no more.
    """
    data, xp = rows.data, rows.data.xp
    device = data.layout.home.device
    assignment = Assignment(data, start)
    means = centers = start
    labels = 2 * rows.groups
    is_open = np.ones(rows.n_groups, bool)
    open_rows, open_data, firsts = np.arange(data.n_rows), data, labels
    tol *= min(max(data.n_features / COLUMNS_PER_TOL, 1), MAX_TOL_FACTOR)
    least_shifts = None
    while True:
        labels = labels.copy()
        labels[open_rows] = nearer_of_pairs(open_data, centers, firsts)[0]
        assignment.set_labels(centers, labels)
        move = assignment.sums().means(means)
        # A step that leaves one side empty is taken back.
        can_move = is_open & move.weights.reshape(-1, 2).all(axis=1)
        previous = device.to_device(means.values)
        means = centers = Centers(_where(data, can_move, move.centers.values, previous))
        yield means

        if least_shifts is None:
            separations = squared_lengths(means.values[::2] - means.values[1::2], xp)
            least_shifts = tol * device.to_host(separations)
        elif tol:
            centers = data.centers_at(means.values + MOMENTUM * (means.values - previous))
        goes_on = can_move & (move.shifts[::2] + move.shifts[1::2] > least_shifts)
        if not goes_on.any():
            return
        if (goes_on != is_open).any():
            is_open = goes_on
            stays = is_open.repeat(2)[firsts]
            open_rows, firsts = open_rows[stays], firsts[stays]
            open_data = data.subset(open_rows)
