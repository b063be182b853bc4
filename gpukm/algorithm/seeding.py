"""Chooses starting centres among the rows.

The method is the greedy k-means++ of Arthur and Vassilvitskii ("k-means++: The Advantages of Careful
Seeding", 2007). It adds several centres a round, as in Bahmani et al., "Scalable K-Means++" (2012).
"""

from __future__ import annotations

import math

import numpy as np

from gpukm.algorithm.sampling import Sample, draw_by_mass, uniform_rows
from gpukm.algorithm.state import Run
from gpukm.backend.arithmetic import fixed_point
from gpukm.backend.types import Array
from gpukm.data import queries
from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.source import all_on_host, on_host, positive_part_on_host

CANDIDATES_PER_CENTER = 8
MAX_FLAT_CENTERS = 4096
MAX_CANDIDATES = 256  # in a round
MAX_CANDIDATE_VALUES = 1 << 22
# Candidates are drawn by the costs at the start of a round. Once this share of those has been saved, the rest
# no longer show where centres are needed.
MAX_SAVED_SHARE = 0.6
# Up to this many rows x candidates x (columns + 32), each candidate is judged by its distance to every row.
MAX_DIRECT_WORK = 400_000


def random_rows(data: Dataset, n_clusters: int, rng: np.random.RandomState) -> np.ndarray:
    """Distinct rows drawn by weight; some repeat if too few rows have any weight."""
    rows, weights, _ = uniform_rows(data, 4 * n_clusters + 64, rng)
    # Sorting exponential waiting times draws without replacement.
    order = np.argsort(rng.standard_exponential(len(rows)) / weights, kind="stable")
    return np.resize(rows[order[:n_clusters]], n_clusters)


def greedy_rows(
    sample: Sample,
    n_clusters: int,
    rng: np.random.RandomState,
    run: Run,
    candidates_per_center: int = CANDIDATES_PER_CENTER,
) -> np.ndarray:
    """The places in the sample of `n_clusters` rows. They are distinct, unless it has too few that differ."""
    seed = _greedy_rows if n_clusters <= MAX_FLAT_CENTERS else _rows_by_region
    return np.resize(seed(sample, n_clusters, rng, run, candidates_per_center), n_clusters)


def _rows_by_region(
    sample: Sample, n_clusters: int, rng: np.random.RandomState, run: Run, trials: int
) -> np.ndarray:
    """Seed √k regions, and then each region by itself, so that the work grows as k√k and not as k²."""
    data = sample.data
    first = _greedy_rows(sample, math.isqrt(n_clusters), rng, run.silent(), trials)
    regions = Assignment(data, data.centers_at(data.take(first)))
    labels = on_host(regions.labels())
    sizes = np.bincount(labels, minlength=len(first))
    members = np.split(labels.argsort(kind="stable"), sizes.cumsum()[:-1])
    # In the plane, the best number of centres for a region follows the root of its cost. With many columns
    # it follows the cost itself (Zador's theorem). This lies between.
    costs = regions.cluster_totals().costs
    needs = np.sqrt(costs) * (np.sqrt(np.sqrt(costs)) if data.n_features > 3 else 1.0)
    chosen = [np.empty(0, np.intp)] * len(first)
    room = sizes.copy()
    while (n_missing := n_clusters - sum(map(len, chosen))) and room.any():
        held = np.array(list(map(len, chosen)))
        for region, n_more in enumerate(_apportion(n_missing, needs, room, held == 0).tolist()):
            if n_more:
                rows = members[region]
                own = Sample(data.gather(rows, sample.weights[rows]), rows, sample.weights[rows])
                count = len(chosen[region]) + n_more
                chosen[region] = rows[_greedy_rows(own, count, rng, run.silent(), trials)]
                # Fewer than asked for means that the region has no more rows that differ.
                room[region] = len(rows) - count if len(chosen[region]) == count else 0
                _report(data, np.concatenate(chosen), n_clusters, run)
    return np.concatenate(chosen)


def _apportion(count: int, needs: np.ndarray, room: np.ndarray, lacks_any: np.ndarray) -> np.ndarray:
    """Share out up to `count` centres: one to each region that lacks any, and the rest by need."""
    shares = np.minimum(lacks_any, room)
    while (n_left := count - int(shares.sum())) > 0 and (has_room := shares < room).any():
        running = (has_room * (needs * has_room / max(needs[has_room].max(), 5e-324) + 1e-9)).cumsum()
        shares = np.minimum(
            shares + np.diff((running / running[-1] * n_left).astype(np.int64), prepend=0), room
        )
    return shares


def _greedy_rows(
    sample: Sample, n_clusters: int, rng: np.random.RandomState, run: Run, candidates_per_center: int
) -> np.ndarray:
    data, xp = sample.data, sample.data.xp
    weights = xp.asarray(sample.weights)
    max_candidates = max(min(MAX_CANDIDATES, MAX_CANDIDATE_VALUES // data.n_features), 2)
    max_added = max(max_candidates // candidates_per_center, 1)
    chosen = added = draw_by_mass(sample.weights, 1, rng, np)
    costs = xp.full(data.n_rows, np.inf)
    _report(data, chosen, n_clusters, run)
    while len(chosen) < n_clusters:
        xp.minimum(costs, _closest(data, data.centers_at(data.take(added)))[1], out=costs)
        costs[added] = 0  # a unit row is not quite at its own rounded copy
        masses = weights * costs
        count = min(len(chosen), n_clusters - len(chosen), max_added)
        drawn = draw_by_mass(masses, count * candidates_per_center, rng, xp)
        drawn, total = all_on_host(drawn, fixed_point.total(masses, xp))
        if not total:
            break
        candidates = np.sort(drawn)
        gains = _gains(data, weights, costs, candidates)
        added = np.sort(candidates[_most_gainful(gains, count, MAX_SAVED_SHARE * float(total))])
        chosen = np.concatenate([chosen, added])
        _report(data, chosen, n_clusters, run)
    return chosen


def _report(data: Dataset, chosen: np.ndarray, n_clusters: int, run: Run) -> None:
    if run.observer:
        run.report("seeding", len(chosen), n_clusters, data.centers_at(data.take(chosen)))


def _is_tiny(data: Dataset, n_centers: int) -> bool:
    return data.n_rows * n_centers * (data.n_features + 32) <= MAX_DIRECT_WORK


def _closest(data: Dataset, centers: Centers) -> tuple[Array, Array]:
    labels, costs = queries.neighbors(data, centers, 1)
    return labels[:, 0], costs[:, 0]


def _gains(data: Dataset, weights: Array, costs: Array, candidates: np.ndarray) -> np.ndarray:
    """The cost that each candidate (column) would save each cell (row) of the sample.

    In a tiny sample a cell is one row. Otherwise one assignment gives each candidate a cell: the rows it
    would win. Serving a cell from another candidate saves less by its weight times their squared distance.
    """
    xp = data.xp
    centers = data.centers_at(data.take(candidates))
    if _is_tiny(data, len(candidates)):
        squared = queries.squared_distances(data, centers)
        return positive_part_on_host(weights[:, None] * (costs[:, None] - squared))
    cells, new_costs = _closest(data, centers)
    savings = xp.maximum(costs - new_costs, 0)
    cell_gains = fixed_point.sums_by_label(weights * savings, cells, len(candidates), xp)
    cell_weights = fixed_point.sums_by_label(weights * (savings > 0), cells, len(candidates), xp)
    between = queries.squared_distances(data.gather(candidates), centers)
    return positive_part_on_host(cell_gains[:, None] - cell_weights[:, None] * between)


def _most_gainful(gains: np.ndarray, count: int, enough: float) -> list[int]:
    """Pick up to `count` candidates, each saving most after those before, until `enough` is saved."""
    totals = gains.sum(axis=0)  # adds row after row, so in one order everywhere
    picked = [int(totals.argmax())]
    while len(picked) < count:
        last = picked[-1]
        enough -= totals[last]
        if enough < 0:
            break
        served = gains[:, last].nonzero()[0]
        before = gains[served]
        after = np.maximum(before - before[:, last, None], 0)
        gains[served] = after
        totals -= (before - after).sum(axis=0)
        totals[last] = 0
        best = int(totals.argmax())
        if not gains[:, best].any():
            break
        picked.append(best)
    return picked
