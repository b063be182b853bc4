"""Fits several numbers of clusters on one data set, and scores each."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpukm.algorithm import scores
from gpukm.algorithm.config import FitConfig
from gpukm.algorithm.coreset import coreset, sample_size
from gpukm.algorithm.fit import best_of, finish, fits
from gpukm.algorithm.lloyd import total_cost
from gpukm.algorithm.sampling import uniform_rows
from gpukm.algorithm.state import Run
from gpukm.data.assignment import Assignment
from gpukm.data.dataset import Dataset
from gpukm.data.poisson import EVERY_WEIGHTED_ROW, draw
from gpukm.data.source import on_host


def fit_each(data: Dataset, config: FitConfig, counts: list[int], run: Run) -> Iterator[Assignment]:
    """Drawing a sample takes several passes over all rows, so every k starts from that of the largest."""
    size = sample_size(data.n_features, counts[-1], max(config.effort, 1))
    run.report("sweeping", 0, len(counts))
    silent = run.silent()
    sample = coreset(data, counts[-1], size, silent).data if data.stats.n_weighted_rows > size else data
    for n_done, k in enumerate(counts, start=1):
        fit = best_of(fits(sample, config._replace(n_clusters=k), silent))
        if sample is not data:
            fit = finish(Assignment(data, fit.assignment.centers), config, silent)
        yield fit.assignment
        run.report("sweeping", n_done, len(counts))


class Scorer:
    """Scores assignments of one data set. Holds what does not depend on the centres."""

    def __init__(self, data: Dataset, n_sampled: int, run: Run) -> None:
        self._data = data
        self._n_rows = data.stats.n_weighted_rows
        self._total_cost = total_cost(data)
        self._weighted = draw(data, EVERY_WEIGHTED_ROW) if data.stats.weights else None
        if self._n_rows <= n_sampled:
            self._sample = draw(data, EVERY_WEIGHTED_ROW)
        else:
            self._sample = uniform_rows(data, n_sampled / 2, run.rng("sweeping"))
        self._sample_labels: list[np.ndarray] = []

    def score(self, assignment: Assignment) -> tuple[float, float, float]:
        """Inertia, Calinski-Harabasz and Davies-Bouldin. The silhouette waits for `silhouettes`."""
        labels = on_host(assignment.labels())
        distances = np.sqrt(on_host(assignment.costs()))
        self._sample_labels.append(labels[self._sample.rows])
        weights = None
        if self._weighted:
            rows, weights, _ = self._weighted
            labels = labels[rows]
            distances = distances[rows] * weights
        labels, k = labels.astype(np.intp), len(assignment.centers)
        masses = np.bincount(labels, weights, k)
        is_used = masses > 0
        radii = np.bincount(labels, distances, k)[is_used] / masses[is_used]
        return (
            assignment.inertia(),
            scores.calinski_harabasz(assignment.cost(), self._total_cost, self._n_rows, len(radii)),
            scores.davies_bouldin(on_host(assignment.centers.values)[is_used], radii),
        )

    def silhouettes(self) -> np.ndarray:
        data = self._data
        points = on_host(data.points(data.take(self._sample.rows)))
        return scores.silhouettes(points, self._sample.weights, self._sample_labels, data.metric.normalizes)
