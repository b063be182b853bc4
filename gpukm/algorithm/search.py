"""A whole k-means fit: starts, refinement, Lloyd on all rows, and the choice among restarts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpukm.algorithm import seeding
from gpukm.algorithm.lloyd import Lloyd
from gpukm.algorithm.loop import SILENT, Progress, converge
from gpukm.algorithm.refinement import refine
from gpukm.data.dataset import Dataset

# "k-means++", "random", or a function that returns float64 centres.
Init = str | Callable[[np.random.RandomState], np.ndarray]

# A restart must win by more than rounding could explain.
TIE_MARGIN = 1e-10


class FitConfig(NamedTuple):
    n_clusters: int
    init: Init = "k-means++"
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    effort: int = 1  # of refinement; 0 for none


class Fit(NamedTuple):
    centers: np.ndarray  # float64, holding values of the data set's centre type
    inertia: float
    n_iter: int


def starts(
    data: Dataset, recipe: FitConfig, rng: np.random.RandomState, progress: Progress = SILENT
) -> Iterator[np.ndarray]:
    """Yield the recipe's starting centres, refined if it says so. They share one sample."""
    k, sample = recipe.n_clusters, None
    if recipe.init == "k-means++" or recipe.effort:
        progress.begin("sampling", 1)
        size = seeding.sample_size(data.n_features, k, max(recipe.effort, 1))
        sample = seeding.seeding_sample(data, k, size, rng)
    for _ in range(recipe.n_init):
        if callable(recipe.init):
            centers = recipe.init(rng)
        elif sample and recipe.init == "k-means++":
            centers = data.as_centers(sample.values[seeding.greedy_rows(sample, k, rng, progress)])
        else:
            centers = data.as_centers(data.take(seeding.random_rows(data, k, rng)))
        if sample and recipe.effort:
            centers = refine(sample, centers, recipe.effort, data.variance, rng, progress)
        yield centers


def fits(
    data: Dataset, recipe: FitConfig, rng: np.random.RandomState, progress: Progress = SILENT
) -> Iterator[Fit]:
    """Yield the outcome of each restart."""
    update = Lloyd(data, recipe.tol and recipe.tol * data.variance)
    for start in starts(data, recipe, rng, progress):
        centers, n_iter = converge(update, start, recipe.max_iter, progress)
        centers = data.to_host(centers)
        yield Fit(centers, data.inertia(centers), n_iter)


def best_of(outcomes: Iterator[Fit]) -> Fit:
    best = next(outcomes)
    for outcome in outcomes:
        if outcome.inertia < best.inertia * (1 - TIE_MARGIN):
            best = outcome
    return best
