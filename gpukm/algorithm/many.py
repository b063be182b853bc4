"""Fits many problems of one shape in the same passes.

All problems get the same random numbers, and every choice reads one problem's values alone. So a problem's
result is the same in any company.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpukm.algorithm import one_column
from gpukm.algorithm.config import FitConfig
from gpukm.algorithm.fit import GAIN_PER_TOL
from gpukm.algorithm.loop import converge
from gpukm.algorithm.state import Run, Stage
from gpukm.backend.arithmetic.exact import LARGEST_VALUE
from gpukm.backend.column import optimal_centers
from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.source import on_host
from gpukm.data.stack import Stack

SEEDING_ROWS_PER_CENTER = 16
MIN_SAMPLED_ROWS = 1024
SAMPLE_GROWTH = 4  # each sample is this many times as large as the one before
SINGLE_SEEDS = 8  # a round of seeding adds one centre for each this many that there are
SEEDING_TRIALS = 4
# A sample's centres step past their means, which takes fewer iterations (over-relaxation).
# Below 2, such a step still lowers the cost.
SAMPLE_STEP = 1.8
TICKS = 2.0**30  # for the heaviest row of a problem, so that all rows' ticks fit in an int64


class Fits(NamedTuple):
    """NumPy arrays with an entry for each problem."""

    centers: np.ndarray
    labels: np.ndarray
    inertia: np.ndarray
    n_iter: np.ndarray


def fit_stack(stack: Stack, config: FitConfig, run: Run) -> Fits:
    k = config.n_clusters
    centers = _optimal_start(stack, k, run) if stack.data.n_features == 1 else None
    centers = centers or _sampled_start(stack, config, run)
    lloyd = _Lloyd(stack, centers, config.tol)
    centers = lloyd.converge(config.max_iter, run, "iterating")
    return Fits(
        on_host(centers.values).astype(stack.data.dtype).reshape(stack.n_problems, k, -1),
        own_labels(stack, lloyd.labels, k),
        _totals(lloyd.masses()),
        lloyd.n_iter,
    )


def own_labels(stack: Stack, labels: np.ndarray, k: int) -> np.ndarray:
    """Labels (problems, rows) from 0 to k - 1."""
    return stack.by_problem(labels) - np.arange(stack.n_problems, dtype=np.int32)[:, None] * k


def _totals(values: np.ndarray) -> np.ndarray:
    """The sum of each row of a table, added in the same order on every machine."""
    return values.cumsum(axis=1)[:, -1].copy()


def _optimal_start(stack: Stack, k: int, run: Run) -> Centers | None:
    data = stack.data
    if stack.n_rows <= one_column.max_values(k):
        values = stack.by_problem(data.points(data.take(np.arange(data.n_rows))))
        return data.centers_at(optimal_centers(values, stack.weights, k).reshape(-1, 1))
    if not one_column.can_sample(k):
        return None
    starts = []
    for problem, weights in enumerate(stack.weights):
        rows = np.arange(stack.n_rows) + problem * stack.n_rows
        start = one_column.optimal_start(data.gather(rows, np.array(weights)), k, run.silent())
        assert start is not None
        starts.append(start.values)
    return Centers(data.xp.concatenate(starts))


def _sampled_start(stack: Stack, config: FitConfig, run: Run) -> Centers:
    """Seed on a small sample, and run Lloyd on ever larger ones."""
    sizes = [max(SEEDING_ROWS_PER_CENTER * config.n_clusters, MIN_SAMPLED_ROWS)]
    while 2 * sizes[-1] <= stack.n_rows:
        sizes.append(SAMPLE_GROWTH * sizes[-1])
    samples = [stack]
    for size in reversed(sizes[:-1]):
        samples.append(_coreset(samples[-1], size, run.rng("sampling", size)))
    centers = _seeds(samples[-1], config.n_clusters, run.rng("seeding"))
    for sample in reversed(samples[1:]):
        centers = _Lloyd(sample, centers, config.tol, SAMPLE_STEP).converge(config.max_iter, run, "refining")
    return centers


def _draw(masses: np.ndarray, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places that lie at these fractions of each problem's mass, and the share of it that each has."""
    largest = masses.max(axis=1, keepdims=True)
    ticks = np.ceil(masses / np.where(largest > 0, largest, 1) * TICKS).astype(np.int64)
    ticks[:, 0] += largest[:, 0] == 0
    totals = ticks.sum(axis=1, keepdims=True)
    running = ticks.ravel().cumsum()
    offsets = np.minimum((fractions * totals).astype(np.int64), totals - 1)
    rows = running.searchsorted(totals.cumsum(axis=0) - totals + offsets, side="right")
    return rows % masses.shape[1], ticks.take(rows) / totals


def _coreset(stack: Stack, size: int, rng: np.random.RandomState) -> Stack:
    """Rows drawn half by weight and half by cost about one row, which keeps small far groups.

    See Bachem, Lucic and Krause, "Scalable k-Means Clustering via Lightweight Coresets" (2018).
    """
    weights = stack.weights
    costs = stack.costs(stack.centers_at(_draw(weights, np.array([0.5]))[0]))
    typical = _totals(weights * costs) / _totals(weights)
    masses = weights * (1 + costs / np.where(typical > 0, typical, 1)[:, None])
    places, shares = _draw(masses, (np.arange(size) + rng.random_sample(size)) / size)
    return stack.gather(places, np.take_along_axis(weights, places, axis=1) / (size * shares))


def _seeds(stack: Stack, k: int, rng: np.random.RandomState) -> Centers:
    """Greedy k-means++. Once there are many centres, each round adds several, and tries one draw only."""
    weights = stack.weights
    chosen = _draw(weights, rng.random_sample(1))[0]
    masses = weights * stack.costs(stack.centers_at(chosen))
    problems = np.arange(stack.n_problems)
    while (n_chosen := chosen.shape[1]) < k:
        count = min(max(n_chosen // SINGLE_SEEDS, 1), k - n_chosen)
        n_trials = SEEDING_TRIALS if count == 1 else 1
        drawn = _draw(masses, rng.random_sample(n_trials * count))[0].reshape(-1, n_trials, count)
        outcomes = np.stack(
            [
                np.minimum(masses, weights * stack.costs(stack.centers_at(tried)))
                for tried in drawn.swapaxes(0, 1)
            ]
        )
        best = np.argmin(list(map(_totals, outcomes)), axis=0)
        masses = outcomes[best, problems]
        chosen = np.hstack([chosen, drawn[problems, best]])
    return stack.centers_at(chosen)


class _Lloyd:
    """Lloyd's algorithm, in which a problem leaves the passes once another would save it too little."""

    def __init__(self, stack: Stack, centers: Centers, tol: float, step: float = 1.0) -> None:
        self.stack, self.tol, self.step = stack, tol, step
        self.labels = stack.nearest(centers)
        self.n_iter = np.zeros(stack.n_problems, np.int32)
        self._assignment = Assignment(stack.data, centers)
        self._assignment.set_labels(centers, self.labels)

    def _min_gains(self) -> np.ndarray:
        return GAIN_PER_TOL * self.tol * _totals(self.masses())

    def masses(self) -> np.ndarray:
        """Each row's weighted cost."""
        return self.stack.weights * self.stack.by_problem(self._assignment.costs())

    def converge(self, max_iter: int, run: Run, stage: Stage) -> Centers:
        return converge(self._steps(), max_iter, run, stage)[0]

    def _steps(self) -> Iterator[Centers]:
        stack, assignment, xp = self.stack, self._assignment, self.stack.data.xp
        is_active = np.ones(stack.n_problems, bool)
        min_gains = self._min_gains()
        while True:
            old = assignment.centers
            move = assignment.sums().means(old)
            values = move.centers.values.copy()
            if self.step != 1:
                largest = min(float(np.finfo(stack.data.dtype).max), LARGEST_VALUE)
                values = old.values + self.step * (values - old.values)
                values = xp.maximum(xp.minimum(values, largest), -largest)
            is_refilled = self._refill(values, move.weights.reshape(stack.n_problems, -1) == 0, is_active)
            if self.n_iter.any():
                gains = _totals((move.weights * move.shifts).reshape(stack.n_problems, -1))
                is_active &= (gains > min_gains) | is_refilled
            if not is_active.any():
                return
            moves = xp.asarray(is_active.repeat(len(old) // stack.n_problems))[:, None]
            centers = stack.data.centers_at(xp.where(moves, values, old.values))
            labels = stack.nearest(centers, is_active)
            self.labels = labels if is_active.all() else xp.where(labels < 0, self.labels, labels)
            assignment.set_labels(centers, self.labels)
            self.n_iter += is_active
            yield centers
            if is_refilled.any():  # which may have removed most of the cost
                min_gains = np.where(is_refilled, self._min_gains(), min_gains)

    def _refill(self, values: np.ndarray, is_empty: np.ndarray, is_active: np.ndarray) -> np.ndarray:
        """Put empty clusters' centres on their problem's costliest rows. Marks the problems where it did."""
        stack = self.stack
        is_refilled = np.zeros(stack.n_problems, bool)
        problems = np.flatnonzero(is_empty.any(axis=1) & is_active)
        if not len(problems):
            return is_refilled
        masses = self.masses()[problems]
        order = np.argsort(-masses, axis=1, kind="stable")
        owners, clusters = is_empty[problems].nonzero()
        places = order[owners, is_empty[problems].cumsum(axis=1)[owners, clusters] - 1]
        is_useful = masses[owners, places] > 0
        owners, clusters, places = problems[owners[is_useful]], clusters[is_useful], places[is_useful]
        if len(owners):
            rows = stack.data.take(owners * stack.n_rows + places)
            values[owners * is_empty.shape[1] + clusters] = stack.data.points(rows)
            is_refilled[owners] = True
        return is_refilled
