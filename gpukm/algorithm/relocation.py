"""Splits clusters and merges them. Together these move a centre farther than Lloyd's rule ever could."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpukm.algorithm.sampling import SMALLEST_COST, new_seed
from gpukm.backend.arithmetic.exact import LARGEST_VALUE
from gpukm.backend.types import Array
from gpukm.data import queries
from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.poisson import PoissonSampling
from gpukm.data.source import all_on_host, on_host

# Rows drawn from a cluster that is to be split. It gets none, and stays whole, once in e**5 times.
DRAWS_PER_SPLIT = 5
MAX_CENTERS_TO_TABULATE = 48
MIN_OUTLIER_SHARE = 1.0  # of an average cluster's cost


class Merges(NamedTuple):
    """For each centre, what merging it into its nearest neighbour would mean."""

    partners: np.ndarray
    squared_gaps: np.ndarray
    shares: np.ndarray  # of the pair's weight
    losses: np.ndarray  # the rise in cost, by Ward's criterion (1963)


def split_points(
    assignment: Assignment, clusters: np.ndarray, costs: np.ndarray, step: float, rng: np.random.RandomState
) -> tuple[np.ndarray, Array]:
    """A new point in each of about these clusters, a `step` from its centre towards a row drawn by cost.

    `costs` has each cluster's. Returns the clusters that got one, in their given order, and the points.
    """
    data = assignment.data
    per_cost = np.zeros(len(costs))
    per_cost[clusters] = DRAWS_PER_SPLIT / np.maximum(costs[clusters], SMALLEST_COST)
    rows, _, labels = assignment.draw(PoissonSampling(new_seed(rng), per_cost=per_cost))
    order = rng.permutation(len(rows))
    found, firsts = np.unique(labels[order], return_index=True)
    chosen = np.full(len(costs), -1)
    chosen[found] = rows[order[firsts]]
    clusters = clusters[chosen[clusters] >= 0]
    return clusters, step_towards(data, assignment.centers.values[clusters], chosen[clusters], step)


def step_towards(data: Dataset, origins: Array, rows: np.ndarray, step: float) -> Array:
    """Points between origins and rows.

    With many columns, a centre on a row itself would never win another row.
    """
    return origins + step * (data.points(data.take(rows)) - origins) if len(rows) else origins


def displaced(data: Dataset, origins: Array, steps: Array) -> Array:
    """Centres at origins plus steps. A step away from a far row must not leave the range of their type."""
    limit = min(float(np.finfo(data.dtype).max), LARGEST_VALUE)
    return data.centers_at(data.xp.maximum(data.xp.minimum(origins + steps, limit), -limit)).values


def cheapest_merges(data: Dataset, centers: Centers, weights: np.ndarray) -> Merges:
    numbers = np.arange(len(centers))
    as_rows = data.of_points(centers.values)
    if len(centers) <= MAX_CENTERS_TO_TABULATE:
        table = on_host(queries.squared_distances(as_rows, centers))
        table[numbers, numbers] = np.inf
        partners, squared_gaps = table.argmin(axis=1), table.min(axis=1)
    else:
        nearest, squared = all_on_host(*queries.neighbors(as_rows, centers, 2))
        # A centre's twin may come before the centre itself.
        partners = np.where(nearest[:, 1] == numbers, nearest[:, 0], nearest[:, 1])
        squared_gaps = squared[:, 1]
    shares = weights / np.maximum(weights + weights[partners], 5e-324)
    return Merges(partners, squared_gaps, shares, shares * weights[partners] * squared_gaps)


def separate_pairs(merges: Merges, count: int) -> np.ndarray:
    """Up to `count` centres that are cheapest to merge away, cheapest first. No centre is in two pairs."""
    taken: set[int] = set()
    dropped: list[int] = []
    for center in np.argsort(merges.losses, kind="stable")[: 2 * count].tolist():
        pair = center, int(merges.partners[center])
        if len(dropped) < count and taken.isdisjoint(pair):
            taken.update(pair)
            dropped.append(center)
    return np.array(dropped, np.intp)


def merged_values(data: Dataset, centers: Centers, merges: Merges, dropped: np.ndarray) -> Array:
    """A copy of the centres in which each dropped one's partner has moved to the pair's mean."""
    xp = data.xp
    values = centers.values.copy()
    kept = merges.partners[dropped]
    shares = xp.asarray(merges.shares[dropped, None])
    means = data.centers_at(values[kept] + shares * (values[dropped] - values[kept])).values
    if data.metric.normalizes:  # opposite unit centres cancel, and a centre needs a direction
        means = xp.where(means.any(axis=1, keepdims=True), means, values[kept])
    values[kept] = means
    return values


def serve_far_rows(assignment: Assignment) -> None:
    """Give a row a centre of its own wherever it costs more than merging two clusters would add."""
    data = assignment.data
    while True:
        move = assignment.sums().means(assignment.centers)
        k, cost = len(move.centers), assignment.cost()
        far = assignment.farthest(k // 2)
        gains = far.costs * far.weights
        # Comparing the centres takes time, and a row that costs so little beside a cluster is no outlier.
        if not len(gains) or gains.max() < MIN_OUTLIER_SHARE * cost / k:
            return
        merges = cheapest_merges(data, move.centers, move.weights)
        order = np.argsort(-gains, kind="stable")
        n_outliers = np.count_nonzero(gains >= MIN_OUTLIER_SHARE * cost / k)
        # Several spare centres may share one region, and only one of their pairs can merge in a round.
        dropped = separate_pairs(merges, (int(n_outliers) + 1) // 2)
        order = order[: len(dropped)]
        pays = gains[order] > 2 * merges.losses[dropped]
        if not pays.any():
            return
        values = merged_values(data, move.centers, merges, dropped[pays])
        values[dropped[pays]] = data.centers_at(data.take(far.rows[order[pays]])).values
        assignment.update(Centers(values))
        if assignment.cost() > cost * (1 - MIN_OUTLIER_SHARE / k):
            return
