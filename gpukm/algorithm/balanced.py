"""k-means with limits on the clusters' sizes.

See Bradley, Bennett and Demiriz, "Constrained K-Means Clustering" (2000).
It starts from a fit without limits. The centres may have far to go from there, so they make that journey on
samples, each of which hands its prices to the next.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpukm.algorithm.config import FitConfig
from gpukm.algorithm.fit import GAIN_PER_TOL, TIE_MARGIN, Fit, fits
from gpukm.algorithm.limits import LimitedAssignment
from gpukm.algorithm.lloyd import lloyd
from gpukm.algorithm.loop import converge
from gpukm.algorithm.quotas import Limits
from gpukm.algorithm.state import Run, Stage
from gpukm.algorithm.stopping import StoppingRule
from gpukm.data import queries
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.source import on_host

MAX_CLUSTERS = 8192  # the flow keeps tables of k by k
MAX_ROWS = 1 << 26  # and numbers its entries in int32
FIRST_ROWS_PER_CENTER = 16
SAMPLE_GROWTH = 4
MAX_SAMPLED_VALUES = 1 << 24


class BalancedFit(NamedTuple):
    centers: Centers
    labels: np.ndarray
    prices: np.ndarray  # the least is 0
    cost: float
    n_iter: int


def best_balanced(data: Dataset, config: FitConfig, limits: Limits, run: Run) -> BalancedFit:
    best = None
    for restart, free in enumerate(fits(data, config, run)):
        fit = _balance(free, config, limits, run._replace(restart=restart))
        if best is None or fit.cost < best.cost * (1 - TIE_MARGIN):
            best = fit
    assert best is not None
    return best


def _balance(free: Fit, config: FitConfig, limits: Limits, run: Run) -> BalancedFit:
    data, centers, k = free.assignment.data, free.assignment.centers, config.n_clusters
    labels = on_host(free.assignment.labels())
    if limits.hold_for(labels, k):
        return BalancedFit(centers, labels, np.zeros(k), free.assignment.cost(), free.n_iter)

    def iterate(
        rows: Dataset, centers: Centers, prices: np.ndarray, stage: Stage
    ) -> tuple[LimitedAssignment, int]:
        own_limits = limits.for_sample(rows.n_rows, data.n_rows)
        # While the centres still move, one search for candidates is enough.
        assignment = LimitedAssignment(rows, centers, own_limits, prices, gap=np.inf if config.tol else 0.0)
        rule = StoppingRule(min_gain=GAIN_PER_TOL * config.tol * assignment.cost())
        return assignment, converge(lloyd(assignment, rule), config.max_iter, run, stage)[1]

    prices = np.zeros(k + 1)
    for sample in _samples(data, labels, k, run):
        assignment, _ = iterate(sample, centers, prices, "refining")
        centers, prices = assignment.centers, assignment.prices
    assignment, n_iter = iterate(data, centers, prices, "iterating")
    assignment.solve(assignment.centers, gap=0.0)
    prices = assignment.prices[:-1] - assignment.prices[:-1].min()
    return BalancedFit(assignment.centers, assignment.row_labels, prices, assignment.cost(), n_iter)


def _samples(data: Dataset, labels: np.ndarray, k: int, run: Run) -> Iterator[Dataset]:
    """Even samples, as limits count rows. Each holds a row of every cluster, so that no small one is lost."""
    weights = on_host(queries.weights(data)) if data.stats.weights else None
    order = labels.astype(np.uint16).argsort(kind="stable")
    firsts = order[np.flatnonzero(np.diff(labels[order], prepend=-1))]
    size = FIRST_ROWS_PER_CENTER * k
    while 2 * size <= data.n_rows and size * data.n_features <= MAX_SAMPLED_VALUES:
        places = (np.arange(size) + run.rng("sampling", size).random_sample(size)) * (data.n_rows / size)
        rows = np.union1d(order[np.minimum(places.astype(np.int64), data.n_rows - 1)], firsts)
        if weights is None or weights[rows].any():
            yield data.gather(rows, None if weights is None else weights[rows])
        size *= SAMPLE_GROWTH
