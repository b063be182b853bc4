"""A whole k-means fit: a start, its refinement, Lloyd on all rows, and the choice among restarts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpukm.algorithm import seeding
from gpukm.algorithm.coreset import coreset, sample_size
from gpukm.algorithm.lloyd import lloyd
from gpukm.algorithm.loop import converge
from gpukm.algorithm.refinement import refine
from gpukm.algorithm.sampling import Sample
from gpukm.algorithm.state import Run
from gpukm.algorithm.stopping import shift_at_most
from gpukm.backend.costs import TYPICAL_PASSES
from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.variance import mean_variance

# "k-means++", "random", given centres, or a function that draws some.
Init = str | Centers | Callable[[np.random.RandomState], Centers]

# A restart must win by more than rounding could explain.
TIE_MARGIN = 1e-10


class FitConfig(NamedTuple):
    n_clusters: int
    init: Init = "k-means++"
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    effort: int = 1  # of refinement; 0 for none

    @property
    def n_passes(self) -> int:
        """About how often the fit reads all rows."""
        return self.n_init * min(self.max_iter + 2, TYPICAL_PASSES)

    def n_sampled(self, n_features: int) -> int:
        """About how many rows its start gathers."""
        needs_sample = self.effort or self.init == "k-means++"
        return sample_size(n_features, self.n_clusters, max(self.effort, 1)) if needs_sample else 0


class Fit(NamedTuple):
    assignment: Assignment  # to the fitted centres
    n_iter: int


def first_centers(data: Dataset, config: FitConfig, sample: Sample | None, run: Run) -> Centers:
    """The centres that `config.init` asks for."""
    if isinstance(config.init, Centers):
        return config.init
    rng = run.rng("seeding")
    if callable(config.init):
        return config.init(rng)
    if config.init == "random":
        return data.centers_at(data.take(seeding.random_rows(data, config.n_clusters, rng)))
    assert sample is not None
    return data.centers_at(sample.data.take(seeding.greedy_rows(sample, config.n_clusters, rng, run)))


def fits(data: Dataset, config: FitConfig, run: Run) -> Iterator[Fit]:
    """Yield the outcome of each restart. They share one sample."""
    n_sampled = config.n_sampled(data.n_features)
    sample = coreset(data, config.n_clusters, n_sampled, run) if n_sampled else None
    for restart in range(config.n_init):
        run = run._replace(restart=restart)
        centers = first_centers(data, config, sample, run)
        if sample and config.effort:
            centers = refine(sample.data, centers, config.effort, run)
        yield finish(data, centers, config, run)


def finish(data: Dataset, centers: Centers, config: FitConfig, run: Run) -> Fit:
    """Lloyd on all rows."""
    stop = shift_at_most(config.tol and config.tol * mean_variance(data))
    assignment = Assignment(data, centers)
    _, n_iter = converge(lloyd(assignment, stop), config.max_iter, run, "iterating")
    return Fit(assignment, n_iter)


def best_of(outcomes: Iterator[Fit]) -> Fit:
    best = next(outcomes)
    for outcome in outcomes:
        if outcome.assignment.cost() < best.assignment.cost() * (1 - TIE_MARGIN):
            best = outcome
    return best
