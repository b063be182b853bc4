"""The parts of a fit that are useful by themselves: its start, and its steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from gpukm.algorithm import seeding
from gpukm.algorithm.config import FitConfig
from gpukm.algorithm.coreset import coreset, sample_size
from gpukm.algorithm.lloyd import lloyd
from gpukm.algorithm.loop import iterate
from gpukm.algorithm.state import Run
from gpukm.algorithm.stopping import StoppingRule
from gpukm.api import parameters
from gpukm.api.arrays import read_centers
from gpukm.api.inputs import read_rows
from gpukm.api.opening import (
    center_array,
    check_fittable,
    given_start,
    label_array,
    opened_for_fit,
    request_for,
)
from gpukm.data.assignment import Assignment
from gpukm.data.missing import given_rows


class Step(NamedTuple):
    """The centres at one step of a fit, with the `labels` and `inertia` that belong to them."""

    centers: np.ndarray
    labels: np.ndarray
    inertia: float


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
    memory_limit: int | str | None = None,
    missing: str = "raise",
) -> tuple[np.ndarray, np.ndarray]:
    """Choose starting centres among the rows of X by greedy k-means++.

    Parameters
    ----------
    X, sample_weight
        As in `KMeans.fit`.
    n_local_trials : int, optional
        The candidates drawn for each centre; 8 by default.
    x_squared_norms
        Accepted as in scikit-learn, and not needed.
    n_clusters, random_state, device, metric, memory_limit, missing
        As in `KMeans`.

    Returns
    -------
    centers : array of shape (n_clusters, n_features)
    rows : array of shape (n_clusters,)
        Their row numbers in X.

    Examples
    --------
    >>> import gpukm
    >>> centers, rows = gpukm.kmeans_plusplus([[0.0], [0.0], [9.0]], 2, random_state=0)
    >>> sorted(centers.ravel().tolist())
    [0.0, 9.0]
    """
    config = FitConfig(parameters.cluster_count(n_clusters), max_iter=1)
    run = Run(parameters.seed(random_state))
    trials = seeding.CANDIDATES_PER_CENTER if n_local_trials is None else n_local_trials
    trials = parameters.whole_number("n_local_trials", trials, alternative="None or ")
    rows = read_rows(X)
    n_sampled = sample_size(rows.shape[1], config.n_clusters)
    request = request_for(config.n_clusters, config.n_passes, device, metric, memory_limit, missing)
    with opened_for_fit(rows, sample_weight, request._replace(n_sampled=n_sampled)) as data:
        sample = coreset(data, config.n_clusters, n_sampled, run)
        chosen = seeding.greedy_rows(sample, config.n_clusters, run.rng("seeding"), run, trials)
        return center_array(data.centers_at(sample.data.take(chosen)), data), given_rows(
            data, sample.rows[chosen]
        )


def steps(
    X: Any,
    init: Any,
    *,
    sample_weight: Any = None,
    max_iter: int = 300,
    device: str | Sequence[str] = "auto",
    metric: str = "euclidean",
    memory_limit: int | str | None = None,
    missing: str = "raise",
) -> Iterator[Step]:
    """Watch Lloyd's algorithm, from a given start until no label changes.

    Parameters
    ----------
    X, sample_weight
        As in `KMeans.fit`.
    init : array of shape (n_clusters, n_features)
    max_iter, device, metric, memory_limit, missing
        As in `KMeans`.

    Yields
    ------
    step : Step
        First the start, then the centres after each update.

    Examples
    --------
    >>> import gpukm
    >>> [step.inertia for step in gpukm.steps([[0.0], [2.0], [10.0]], init=[[0.0], [2.0]])]
    [64.0, 20.0, 2.0]
    """
    k = parameters.cluster_count(len(read_centers(init, "init")))
    config = FitConfig(k, max_iter=parameters.whole_number("max_iter", max_iter))
    data = read_rows(X).open(
        sample_weight, request_for(k, config.n_passes, device, metric, memory_limit, missing)
    )
    with data.layout.home.device.activate():
        check_fittable(data, k)
        return _steps(Assignment(data, given_start(init, k, data)), config.max_iter)


def _steps(assignment: Assignment, max_iter: int) -> Iterator[Step]:
    data = assignment.data
    states = iterate(lloyd(assignment, StoppingRule()), max_iter, Run(seed=0), "iterating")
    previous = np.empty(0)
    with closing(data):
        for iteration in range(max_iter + 1):
            # The caller's own code runs between steps, so the device is not left current.
            with data.layout.home.device.activate():
                if iteration and next(states, None) is None:
                    return
                centers = center_array(assignment.centers, data)
                if iteration > 1 and np.array_equal(centers, previous):  # it only confirmed the last step
                    return
                step = Step(centers, label_array(assignment), assignment.inertia())
            previous = centers.copy()
            yield step
