"""The parts of a fit that are useful by themselves: its start, and its steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from gpukm.algorithm import seeding
from gpukm.algorithm.lloyd import Lloyd
from gpukm.algorithm.loop import iterate
from gpukm.api import parameters
from gpukm.api.base import check_fittable, start_from
from gpukm.api.inputs import read_centers, read_rows
from gpukm.data.dataset import Dataset
from gpukm.data.placement import Request


class Step(NamedTuple):
    centers: np.ndarray
    labels: np.ndarray  # for these centres
    inertia: float


def open_fittable(
    X: Any, sample_weight: Any, n_clusters: int, n_passes: int, device: str | Sequence[str], metric: str
) -> Dataset:
    """Check and place X for fits of up to `n_clusters` centres. The caller closes the result."""
    request = Request(n_clusters, n_passes, parameters.devices(device), parameters.is_cosine(metric))
    data = read_rows(X).open(sample_weight, request)
    check_fittable(data, n_clusters)
    return data


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: int | np.random.RandomState | None = None,
    n_local_trials: int | None = None,
    device: str | Sequence[str] = "auto",
    metric: str = "euclidean",
) -> tuple[np.ndarray, np.ndarray]:
    """Choose starting centres among the rows of X by greedy k-means++.

    Returns the centres and their row numbers. `n_local_trials` is the number of candidates drawn for
    each centre. `x_squared_norms` is accepted as in scikit-learn, and not needed.
    """
    k, rng = parameters.cluster_count(n_clusters), parameters.random_generator(random_state)
    trials = seeding.CANDIDATES_PER_CENTER if n_local_trials is None else n_local_trials
    trials = parameters.whole_number("n_local_trials", trials, alternative="None or ")
    with closing(open_fittable(X, sample_weight, k, 8, device, metric)) as data:
        sample = seeding.seeding_sample(data, k, seeding.sample_size(data.n_features, k), rng)
        chosen = seeding.greedy_rows(sample, k, rng, candidates_per_center=trials)
        return data.as_centers(sample.values[chosen]).astype(data.dtype), sample.rows[chosen]


def steps(
    X: Any,
    init: Any,
    *,
    sample_weight: Any = None,
    max_iter: int = 300,
    device: str | Sequence[str] = "auto",
    metric: str = "euclidean",
) -> Iterator[Step]:
    """Yield the start, then the centres after each of Lloyd's updates, until no label changes.

    Each step has `centers`, the `labels` for those centres, and their `inertia`.
    """
    k = parameters.cluster_count(len(read_centers(init, "init")))
    max_iter = parameters.whole_number("max_iter", max_iter)
    data = open_fittable(X, sample_weight, k, min(max_iter + 1, 30), device, metric)
    return _steps(data, start_from(init, k, data), max_iter)


def _steps(data: Dataset, start: np.ndarray, max_iter: int) -> Iterator[Step]:
    def step(centers: np.ndarray) -> Step:
        return Step(centers.astype(data.dtype), data.labels(centers), data.inertia(centers))

    with closing(data):
        yield step(start)
        previous = start
        for centers in map(data.to_host, iterate(Lloyd(data, 0.0), start, max_iter)):
            if previous is start or not np.array_equal(centers, previous):
                yield step(centers)
            previous = centers
