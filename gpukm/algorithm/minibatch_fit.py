"""A whole mini-batch fit: its start, its random batches, and when to stop drawing them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from gpukm.algorithm.config import FitConfig
from gpukm.algorithm.coreset import coreset, rare_clusters
from gpukm.algorithm.fit import Fit, best_of, resume_lloyd, stopped_fit
from gpukm.algorithm.lloyd import lloyd
from gpukm.algorithm.loop import converge
from gpukm.algorithm.minibatch import MiniBatchState, absorb, reassign_starved
from gpukm.algorithm.refinement import refine
from gpukm.algorithm.sampling import later_batch_rows
from gpukm.algorithm.start import first_centers
from gpukm.algorithm.state import FitState, Run, StepResult, Stopped
from gpukm.algorithm.stopping import StoppingRule, ordered_sum
from gpukm.data.assignment import Assignment
from gpukm.data.batches import batches
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.variance import mean_variance

# The mean of fewer costs than this is too noisy to set a record that later ones must beat.
WARM_UP_STEPS = 8
# Until a centre has seen this many rows, or all of its own, a pause in the cost's fall is mostly chance.
MIN_ROWS_TO_STALL = 1000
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


class _CostHistory(NamedTuple):
    """A smoothed cost of the batches' rows, and for how many steps it has reached no new low."""

    mean: float = 0.0
    least: float = math.inf
    n_idle: int = 0

    def after(self, cost: float, n_steps: int, smoothing: float) -> _CostHistory:
        # A plain mean of the costs after the start's, until there are enough of them to forget some.
        mean = self.mean + max(smoothing, 1 / max(n_steps - 1, 1)) * (cost - self.mean)
        if n_steps < WARM_UP_STEPS:
            return _CostHistory(mean)
        return _CostHistory(mean, min(self.least, mean), 0 if mean < self.least else self.n_idle + 1)


def _unfading(n_steps: int) -> float:
    """The weight of so many batches, over their faded weight."""
    return (FADING_POWER + 1) * n_steps / (n_steps + FADING_POWER)


def fit_in_batches(
    data: Dataset, config: FitConfig, batching: MiniBatchConfig, run: Run
) -> tuple[MiniBatchState, float]:
    """The last state, and an estimate of its inertia that costs no pass over the rows."""
    try:
        if saved := run.resumed("iterating"):
            return _as_batches(resume_lloyd(data, saved, run))
        if saved := run.resumed("batches"):
            assert saved.memory is not None
            state, history, is_rare = saved.memory
            return _draw_batches(
                data, config, batching, run, MiniBatchState(*state), is_rare, _CostHistory(*history), saved
            )
        start = best_start(data, config, batching, run)
        if batching.batch_size >= data.n_rows:  # with every row at hand, nothing needs remembering
            assignment = Assignment(data, start.centers)
            steps = lloyd(assignment, StoppingRule(config.tol and config.tol * mean_variance(data)))
            return _as_batches(Fit(assignment, converge(steps, config.max_iter, run, "iterating")[1]))
    except Stopped as stop:
        return _as_batches(stopped_fit(data, config, stop.state, run))
    state = MiniBatchState(start.centers, np.zeros(config.n_clusters))
    return _draw_batches(data, config, batching, run, state, start.is_rare, _CostHistory())


def _as_batches(fit: Fit) -> tuple[MiniBatchState, float]:
    """Each iteration counts as one batch of all rows."""
    assignment, n_steps = fit
    centers = assignment.centers
    weights = absorb(assignment, MiniBatchState(centers, np.zeros(len(centers))))[0].weights
    return MiniBatchState(centers, weights, assignment.data.n_rows * n_steps, n_steps), assignment.inertia()


def _draw_batches(
    data: Dataset,
    config: FitConfig,
    batching: MiniBatchConfig,
    run: Run,
    state: MiniBatchState,
    is_rare: np.ndarray | None,
    history: _CostHistory,
    saved: FitState | None = None,
) -> tuple[MiniBatchState, float]:
    tolerance = config.tol and config.tol * mean_variance(data)
    smoothing = min(2 * batching.batch_size / (data.n_rows + 1), 1.0)
    patience = math.inf if batching.max_no_improvement is None else batching.max_no_improvement
    min_rows = min(MIN_ROWS_TO_STALL * config.n_clusters, data.n_rows)
    min_steps = max(WARM_UP_STEPS, min_rows // batching.batch_size)
    draws = later_batch_rows(data, batching.batch_size, partial(run.rng, "batches"), state.n_steps)

    def steps() -> Iterator[StepResult]:
        nonlocal state, history
        for rows in batches(data, draws):
            batch = Assignment(rows, state.centers)
            faded = state._replace(weights=state.weights * (state.n_steps / (state.n_steps + FADING_POWER)))
            absorbed, move = absorb(batch, faded, is_rare)
            state = reassign_starved(
                batch, absorbed, batching.reassignment_ratio, partial(run.rng, "reassigning"), is_rare
            )
            history = history.after(batch.inertia() / rows.n_rows, state.n_steps, smoothing)
            has_stalled = state.n_steps >= min_steps and history.n_idle >= patience
            # Fading makes each step longer than a plain running mean's, to which `tol` refers.
            plain_shift = ordered_sum(move.shifts) / _unfading(state.n_steps) ** 2
            is_last = has_stalled or (tolerance > 0 and plain_shift <= tolerance and state is absorbed)
            memory = None if is_last else (state, history, is_rare)
            yield StepResult(state.centers, memory, history.mean * data.stats.total_weight)
            if is_last:
                return

    with suppress(Stopped):
        converge(steps(), config.max_iter * data.n_rows // batching.batch_size, run, "batches", saved)
    # `partial_fit` goes on with the rows' own weights, and with none of them faded.
    row_weight = data.stats.total_weight / data.n_rows
    weights = state.weights * (_unfading(state.n_steps) * row_weight)
    if is_rare is not None:
        weights = np.where(is_rare, np.maximum(weights, row_weight), weights)
    return state._replace(weights=weights), history.mean * data.stats.total_weight
