"""A whole mini-batch fit: its start, its random batches, and when to stop drawing them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gpukm.algorithm.config import FitConfig
from gpukm.algorithm.coreset import coreset, rare_clusters
from gpukm.algorithm.fit import Fit, best_of
from gpukm.algorithm.lloyd import lloyd
from gpukm.algorithm.loop import converge
from gpukm.algorithm.minibatch import MiniBatchState, absorb, reassign_starved
from gpukm.algorithm.refinement import refine
from gpukm.algorithm.sampling import batch_rows
from gpukm.algorithm.start import first_centers
from gpukm.algorithm.state import Run
from gpukm.algorithm.stopping import StoppingRule, ordered_sum
from gpukm.data.assignment import Assignment
from gpukm.data.batches import batches
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.variance import mean_variance

# The mean of fewer costs than this is too noisy to set a record that later ones must beat.
WARM_UP_STEPS = 8
# Early batches were assigned to poor centres, so batch t counts about t**FADING_POWER times as much as the
# first.
FADING_POWER = 3
# With fewer rows for each centre, refining on the sample would only fit its noise.
MIN_ROWS_TO_REFINE = 32
TYPICAL_STEPS = 100


class MiniBatchConfig(NamedTuple):
    batch_size: int
    init_size: int
    max_no_improvement: int | None
    reassignment_ratio: float

    @property
    def n_sampled(self) -> int:
        """About how many rows a fit gathers at once."""
        return max(2 * self.init_size, 3 * self.batch_size)

    def n_passes(self, n_rows: int) -> int:
        """About how often a fit reads all rows."""
        return 4 + min(TYPICAL_STEPS * self.batch_size // n_rows, 30)


class Start(NamedTuple):
    centers: Centers
    # Clusters too small to show in most batches, whose centres the sample has placed better than those could.
    is_rare: np.ndarray | None = None


def best_start(data: Dataset, config: FitConfig, batching: MiniBatchConfig, run: Run) -> Start:
    """The best of the configured starts, made and judged on a sample of about `init_size` rows."""
    k = config.n_clusters
    if config.init != "k-means++" and config.n_init == 1:
        return Start(first_centers(data, config, None, run))
    # The sample's size varies by chance, and it must not fall short of the centres.
    sample = coreset(data, k, max(batching.init_size, k + 8 * math.isqrt(k) + 32), run)
    refines = config.init == "k-means++" and sample.data.n_rows >= MIN_ROWS_TO_REFINE * k

    def start(restart: int) -> Fit:
        own_run = run._replace(restart=restart)
        centers = first_centers(data, config, sample, own_run)
        assignment = refine(sample.data, centers, own_run) if refines else Assignment(sample.data, centers)
        return Fit(assignment, 0)

    best = best_of(map(start, range(config.n_init))).assignment
    if config.init != "k-means++":
        return Start(best.centers)
    return Start(best.centers, rare_clusters(data, sample, best, batching.batch_size))


class _CostHistory:
    """Follows a smoothed cost of the batches' rows, and tells when it has stopped reaching new lows."""

    def __init__(self, smoothing: float, patience: int | None) -> None:
        self.mean = 0.0
        self._smoothing = smoothing
        self._patience = patience
        self._least = math.inf
        self._n_idle = 0

    def has_stalled(self, cost: float, n_steps: int) -> bool:
        # A plain mean of the costs after the start's, until there are enough of them to forget some.
        self.mean += max(self._smoothing, 1 / max(n_steps - 1, 1)) * (cost - self.mean)
        if n_steps < WARM_UP_STEPS:
            return False
        self._n_idle = 0 if self.mean < self._least else self._n_idle + 1
        self._least = min(self._least, self.mean)
        return self._patience is not None and self._n_idle >= self._patience


def _unfading(n_steps: int) -> float:
    """The weight of so many batches, over their faded weight."""
    return (FADING_POWER + 1) * n_steps / (n_steps + FADING_POWER)


def fit_in_batches(
    data: Dataset, config: FitConfig, batching: MiniBatchConfig, run: Run
) -> tuple[MiniBatchState, float]:
    """The last state, and an estimate of its inertia that costs no pass over the rows."""
    start = best_start(data, config, batching, run)
    tolerance = config.tol and config.tol * mean_variance(data)
    if batching.batch_size >= data.n_rows:  # with every row at hand, nothing needs remembering
        assignment = Assignment(data, start.centers)
        centers, n_steps = converge(
            lloyd(assignment, StoppingRule(tolerance)), config.max_iter, run, "iterating"
        )
        weights = absorb(assignment, MiniBatchState(centers, np.zeros(len(centers))))[0].weights
        return MiniBatchState(centers, weights, data.n_rows * n_steps, n_steps), assignment.inertia()

    state = MiniBatchState(start.centers, np.zeros(config.n_clusters))
    history = _CostHistory(min(2 * batching.batch_size / (data.n_rows + 1), 1.0), batching.max_no_improvement)

    def steps() -> Iterator[Centers]:
        nonlocal state
        for rows in batches(data, batch_rows(data, batching.batch_size, partial(run.rng, "batches"))):
            batch = Assignment(rows, state.centers)
            faded = state._replace(weights=state.weights * (state.n_steps / (state.n_steps + FADING_POWER)))
            absorbed, move = absorb(batch, faded, start.is_rare)
            state = reassign_starved(
                batch, absorbed, batching.reassignment_ratio, partial(run.rng, "reassigning"), start.is_rare
            )
            yield state.centers
            # Fading makes each step longer than a plain running mean's, to which `tol` refers.
            plain_shift = ordered_sum(move.shifts) / _unfading(state.n_steps) ** 2
            has_settled = tolerance > 0 and plain_shift <= tolerance and state is absorbed
            if history.has_stalled(batch.inertia() / rows.n_rows, state.n_steps) or has_settled:
                return

    converge(steps(), config.max_iter * data.n_rows // batching.batch_size, run, "batches")
    # `partial_fit` goes on with the rows' own weights, and with none of them faded.
    row_weight = data.stats.total_weight / data.n_rows
    weights = state.weights * (_unfading(state.n_steps) * row_weight)
    if start.is_rare is not None:
        weights = np.where(start.is_rare, np.maximum(weights, row_weight), weights)
    return state._replace(weights=weights), history.mean * data.stats.total_weight


def fill_empty_clusters(assignment: Assignment) -> None:
    """Put the centres that win no row on the rows that are farthest from theirs, while there are such."""
    data = assignment.data
    while len(empty := np.flatnonzero(assignment.cluster_totals().weights == 0)):
        far = assignment.farthest(len(empty))
        rows = far.rows[far.costs > data.metric.rounding_cost(data.dtype)]
        if not len(rows):
            return
        cost = assignment.cost()
        values = assignment.centers.values.copy()
        values[empty[: len(rows)]] = data.centers_at(data.take(rows)).values
        assignment.update(Centers(values))
        if assignment.cost() >= cost:  # the centres' type cannot hold those rows
            return
