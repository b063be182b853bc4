"""The default start for one column, where the optimal clusters are runs of sorted values."""

from __future__ import annotations

from gpukm.algorithm.coreset import coreset, sample_size
from gpukm.algorithm.state import Run
from gpukm.backend.column import optimal_centers
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.histogram import histogram

MAX_VALUES = 1 << 18
MAX_TABLE_CELLS = 1 << 24  # the dynamic programme keeps 4 bytes for each value and centre
MIN_SAMPLED_PER_CENTER = 16


def max_values(n_clusters: int) -> int:
    """The most distinct values that are solved exactly."""
    return min(MAX_VALUES, MAX_TABLE_CELLS // n_clusters)


def can_sample(n_clusters: int) -> bool:
    """Whether that many values can stand for any number of rows."""
    return max_values(n_clusters) >= MIN_SAMPLED_PER_CENTER * n_clusters


def optimal_start(data: Dataset, n_clusters: int, run: Run) -> Centers | None:
    """The ascending optimum, or with too many distinct values that of a sample.

    None if k is too large for it.
    """
    limit = max_values(n_clusters)
    found = histogram(data, limit)
    if found is None and can_sample(n_clusters):
        # A sample's size is random, so it aims well below the limit.
        size = min(sample_size(1, n_clusters), 3 * limit // 4)
        found = histogram(coreset(data, n_clusters, size, run).data, limit)
    if found is None:
        return None
    values, weights = found
    run.report("seeding", 0, n_clusters)
    return data.centers_at(optimal_centers(values[None], weights[None], n_clusters).reshape(-1, 1))
