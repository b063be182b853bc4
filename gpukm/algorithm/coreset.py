"""The sample that a fit is seeded and refined on. Every region that could deserve a centre appears in it."""

from __future__ import annotations

import numpy as np

from gpukm.algorithm.sampling import Sample, sensitivity_sample, uniform_rows, whole_sample
from gpukm.algorithm.seeding import greedy_rows
from gpukm.algorithm.state import Run
from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.source import on_host

ROWS_PER_CENTER = 64
MIN_ROWS = 8192
MAX_VALUES = 1 << 23
SCOUT_ROWS_PER_CENTER = 8
MAX_EFFORT = 4  # beyond it, more effort buys more attempts on a sample of the same size
MIDDLE_ROWS = 63
MAX_ROUGH_CENTERS = 2048
MAX_ROUGH_COST = 0.5


def sample_size(n_features: int, n_clusters: int, effort: int = 1) -> int:
    # Narrow rows are cheap, and more of them keep the smallest clusters from drowning in sampling noise.
    generous = min(8 * ROWS_PER_CENTER * n_clusters, 8 * MIN_ROWS, (1 << 20) // n_features)
    wanted = max(ROWS_PER_CENTER * n_clusters, MIN_ROWS, generous)
    affordable = max(MAX_VALUES // n_features, 2 * SCOUT_ROWS_PER_CENTER * n_clusters, 1024)
    return min(wanted, affordable) * min(effort, MAX_EFFORT)


def coreset(data: Dataset, n_clusters: int, size: int, run: Run) -> Sample:
    """About `size` weighted rows that stand for all.

    Rows far from the middle of the data find the outliers. Rough centres seeded among them then show, in one
    pass over all rows, which small groups are still poorly served.
    """
    if data.stats.n_weighted_rows <= size:
        return whole_sample(data)
    run.report("sampling", 0, 2)
    rng = run.rng("sampling")
    rough = Assignment(data, _middle(data, rng))
    n_clusters = min(n_clusters, MAX_ROUGH_CENTERS)
    scouts = sensitivity_sample(rough, SCOUT_ROWS_PER_CENTER * n_clusters + 512, rng)
    # Too few distinct rows give repeated centres, and every row would tie among them.
    chosen = np.unique(greedy_rows(scouts, n_clusters, rng, run.silent(), candidates_per_center=2))
    centers = data.centers_at(scouts.data.take(chosen))
    run.report("sampling", 1, 2, centers)
    # If rows are hardly nearer to the rough centres than to the middle, a pass would hardly change their
    # chances.
    if Assignment(scouts.data, centers).cost() < MAX_ROUGH_COST * rough.cost():
        rough.update(centers)
    sample = sensitivity_sample(rough, size, rng)
    run.report("sampling", 2, 2, centers)
    return sample


def _middle(data: Dataset, rng: np.random.RandomState) -> Centers:
    """The median of each column in a few rows."""
    if data.stats.is_evenly_weighted(data.n_rows):
        rows = np.sort(rng.randint(data.n_rows, size=MIDDLE_ROWS, dtype=np.int64))
    else:
        rows = uniform_rows(data, MIDDLE_ROWS, rng).rows
    points = data.points(data.take(rows))
    return Centers(data.xp.sort(points, axis=0)[len(rows) // 2][None].copy())


def rare_clusters(data: Dataset, sample: Sample, assignment: Assignment, batch_size: int) -> np.ndarray:
    """Marks those with under one row in a batch, and with at least half of their rows in a smaller sample.

    The sample places such a centre better than batches could.
    """
    k = len(assignment.centers)
    if len(sample.rows) == data.stats.n_weighted_rows:
        return np.zeros(k, bool)
    labels = on_host(assignment.labels())
    shares = np.bincount(labels, sample.weights, k) / data.stats.total_weight
    is_well_sampled = 2 * np.bincount(labels, minlength=k) >= shares * data.stats.n_weighted_rows
    return (shares > 0) & (shares * batch_size < 1) & is_well_sampled
