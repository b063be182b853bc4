"""Chooses starting centres among the rows."""

from __future__ import annotations

import numpy as np

from gpukm.algorithm.loop import SILENT, Progress
from gpukm.algorithm.sampling import Sample, draw_by_mass, importance_sample, uniform_rows
from gpukm.data.dataset import Dataset

CANDIDATES_PER_CENTER = 8
MAX_CANDIDATES = 256
MAX_CANDIDATE_VALUES = 1 << 22
MAX_DIRECT_WORK = 400_000

SAMPLE_ROWS_PER_CENTER = 64
MIN_SAMPLE_ROWS = 8192
MAX_SAMPLE_VALUES = 1 << 23
SCOUT_ROWS_PER_CENTER = 8


def random_rows(data: Dataset, n_clusters: int, rng: np.random.RandomState) -> np.ndarray:
    """Distinct rows drawn by weight; some repeat if too few rows have any weight."""
    rows, weights = uniform_rows(data, 4 * n_clusters + 64, rng)
    count = min(n_clusters, len(rows))
    # Sorting exponential waiting times draws without replacement.
    order = np.argsort(rng.standard_exponential(len(rows)) / weights, kind="stable")
    return np.resize(rows[order[:count]], n_clusters)


def sample_size(n_features: int, n_clusters: int, effort: int = 1) -> int:
    # Narrow rows are cheap, and more of them keep the smallest clusters from drowning in sampling noise.
    generous = min(8 * SAMPLE_ROWS_PER_CENTER * n_clusters, 8 * MIN_SAMPLE_ROWS, (1 << 20) // n_features)
    wanted = max(SAMPLE_ROWS_PER_CENTER * n_clusters, MIN_SAMPLE_ROWS, generous)
    affordable = max(MAX_SAMPLE_VALUES // n_features, 2 * SCOUT_ROWS_PER_CENTER * n_clusters, 1024)
    return min(wanted, affordable) * effort


def seeding_sample(data: Dataset, n_clusters: int, size: int, rng: np.random.RandomState) -> Sample:
    """A sample in which every region that could deserve a centre appears.

    Rows far from the mean find the outliers. Centres seeded among them then show, in one pass over all
    rows, which small groups are still poorly served.
    """
    if data.survey.n_weighted_rows <= size:
        return importance_sample(data, size, None, rng)
    scouts = importance_sample(data, SCOUT_ROWS_PER_CENTER * n_clusters + 512, data.mean, rng)
    # Too few distinct rows give repeated centres, and every row would tie among them.
    rough = np.unique(greedy_rows(scouts, n_clusters, rng, candidates_per_center=2))
    return importance_sample(data, size, data.as_centers(scouts.values[rough]), rng)


def greedy_rows(
    sample: Sample,
    n_clusters: int,
    rng: np.random.RandomState,
    progress: Progress = SILENT,
    candidates_per_center: int = CANDIDATES_PER_CENTER,
) -> np.ndarray:
    """Greedy k-means++, several centres a round: indices into the sample."""
    data = sample.data
    progress.begin("seeding", n_clusters)
    most_candidates = max(min(MAX_CANDIDATES, MAX_CANDIDATE_VALUES // data.n_features), 2)
    chosen = latest = draw_by_mass(sample.weights, 1, rng)
    costs = np.full(data.n_rows, np.inf)
    while True:
        progress.advance(len(latest))
        if len(chosen) == n_clusters:
            return chosen
        np.minimum(costs, _costs_from(sample, latest), out=costs)
        costs[latest] = 0  # a unit row is not quite at its own rounded copy
        masses = sample.weights * costs
        if not masses.any():
            return np.resize(chosen, n_clusters)
        count = min(len(chosen), n_clusters - len(chosen), max(most_candidates // candidates_per_center, 1))
        candidates = draw_by_mass(masses, count * candidates_per_center, rng)
        latest = candidates[_most_gainful(_gains(sample, candidates, costs), count)]
        chosen = np.concatenate([chosen, latest])


def _is_tiny(sample: Sample, n_candidates: int) -> bool:
    return sample.data.n_rows * n_candidates * (sample.data.n_features + 32) <= MAX_DIRECT_WORK


def _costs_from(sample: Sample, rows: np.ndarray) -> np.ndarray:
    centers = sample.data.as_centers(sample.values[rows])
    if _is_tiny(sample, len(rows)):
        return sample.data.between(sample.values, centers).min(axis=1)
    return sample.data.closest(centers)[1]


def _gains(sample: Sample, candidates: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """The cost that each candidate (column) would save each cell (row) of the sample.

    In a tiny sample a cell is one row. Otherwise one assignment gives each candidate a cell: the rows it
    would win. Serving a cell from another candidate saves less by its weight times their squared distance.
    """
    data, values = sample.data, sample.values[candidates]
    centers = data.as_centers(values)
    if _is_tiny(sample, len(candidates)):
        gains = sample.weights[:, None] * (costs[:, None] - data.between(sample.values, centers))
    else:
        cells, new_costs = data.closest(centers)
        savings = costs - new_costs
        won = (savings > 0).nonzero()[0]
        cells, weights = cells[won], sample.weights[won]
        cell_gains = np.bincount(cells, weights * savings[won], len(candidates))
        cell_weights = np.bincount(cells, weights, len(candidates))
        gains = cell_gains[:, None] - cell_weights[:, None] * data.between(values, centers)
    return np.maximum(gains, 0, out=gains)


def _most_gainful(gains: np.ndarray, count: int) -> list[int]:
    """Pick up to `count` candidates, each the one that saves most after those before it."""
    totals = gains.sum(axis=0)  # adds row after row, so in one order everywhere
    picked = [int(totals.argmax())]
    while len(picked) < count:
        served = gains[:, picked[-1]].nonzero()[0]
        before = gains[served]
        gains[served] = after = np.maximum(before - before[:, picked[-1], None], 0)
        totals -= (before - after).sum(axis=0)
        totals[picked[-1]] = 0
        best = int(totals.argmax())
        if not gains[:, best].any():
            break
        picked.append(best)
    return picked
