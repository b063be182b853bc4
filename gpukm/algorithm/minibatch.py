"""Mini-batch k-means: each centre is the running mean of the rows that it has won, batch after batch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gpukm.algorithm.lloyd import Lloyd
from gpukm.algorithm.loop import SILENT, Progress, converge
from gpukm.algorithm.sampling import draw_by_mass, uniform_rows
from gpukm.algorithm.search import Fit, FitConfig, best_of, starts
from gpukm.backend.types import Array
from gpukm.data.dataset import Dataset
from gpukm.data.shard import Lottery

# Row numbers are drawn this many at a time, as drawing by weight reads every weight.
ROWS_PER_DRAW = 1 << 16
# Starved centres are looked for after 1, 4, 9, 16... times this many rows for each centre.
ROWS_PER_CENTER_TO_CHECK = 10
# The mean of fewer costs than this is too noisy to set a record that later ones must beat.
WARM_UP_STEPS = 8
# In a fit, batch number t counts about t**FADING_POWER times as much as the first.
FADING_POWER = 3
# A starved centre stays if it saves more than this share of an average cluster's cost.
USEFUL_SHARE = 0.25
# A new centre starts this far from a costly row's centre towards the row, and so splits their cluster.
# On the row itself it would, with many columns, never win another.
SPLIT_STEP = 0.3


class MiniBatchConfig(NamedTuple):
    batch_size: int
    init_size: int
    max_no_improvement: int | None
    reassignment_ratio: float


class MiniBatchState(NamedTuple):
    """What the centres remember of earlier batches."""

    weights: np.ndarray  # (k,) the weight behind each centre
    n_rows: int = 0
    n_steps: int = 0


def absorb(
    batch: Dataset,
    centers: Array,
    tally: MiniBatchState,
    reassignment_ratio: float,
    generator: Callable[[], np.random.RandomState],
    tolerance: float = 0.0,
) -> tuple[Array, MiniBatchState, bool]:
    """Fold one batch into the running means. The flag says that they moved by at most `tolerance`."""
    move, weights = batch.blend(centers, tally.weights, tolerance)
    moved, settled = move.centers, move.settled
    n_rows, period = tally.n_rows + batch.n_rows, ROWS_PER_CENTER_TO_CHECK * len(weights)
    if math.isqrt(n_rows // period) > math.isqrt(tally.n_rows // period):
        is_starved = weights < min(reassignment_ratio, 1.0) * weights.max()
        if is_starved.any():
            moved, settled = _reassigned(batch, centers, moved, weights, is_starved, generator()), False
    return moved, MiniBatchState(weights, n_rows, tally.n_steps + 1), settled


def _reassigned(
    batch: Dataset,
    centers: Array,
    moved: Array,
    weights: np.ndarray,
    is_starved: np.ndarray,
    rng: np.random.RandomState,
) -> Array:
    """Move starved centres to the clusters of rows drawn by what they cost, and restart their `weights`."""
    cost = batch.cost(centers)
    if cost < 1e-290:
        return moved
    moved, starved = batch.to_host(moved), np.flatnonzero(is_starved)
    # Without a centre, its rows would go to the next one. A few far rows may well deserve their own.
    gaps = batch.to_host(batch.subset(moved[starved], None).nearest(moved, 2, moved.dtype)[1])[:, 1]
    savings = weights[starved] * (2 * gaps if batch.unit else gaps * gaps)
    usual_cost = cost / batch.total_weight * (math.fsum(weights) / len(weights))
    starved = starved[savings < USEFUL_SHARE * usual_cost][: batch.n_rows // 2]
    rows, _ = batch.draw(centers, Lottery(int(rng.randint(2**31)), 0.0, 0.0, len(starved) / cost))
    if not len(rows):
        return moved
    moved, starved = moved.copy(), starved[: len(rows)]
    rows = rng.permutation(rows)[: len(starved)]
    owners = moved[batch.labels(centers)[rows]]
    moved[starved] = batch.as_centers(owners + SPLIT_STEP * (batch.points(batch.take(rows)) - owners))
    weights[starved] = weights[~is_starved].min()
    return moved


def _batch_rows(data: Dataset, batch_size: int, rng: np.random.RandomState) -> Iterator[np.ndarray]:
    """Yield the row numbers of one batch after another. A row's chance is in proportion to its weight."""
    survey = data.survey
    is_even = survey.n_weighted_rows == data.n_rows and (
        survey.weights is None or survey.weights.smallest == survey.weights.largest
    )
    size = max(ROWS_PER_DRAW // batch_size, 1) * batch_size
    while True:
        if is_even:
            yield rng.randint(data.n_rows, size=batch_size, dtype=np.int64)
        else:
            rows, weights = uniform_rows(data, 4 * size, rng)
            yield from rows[draw_by_mass(weights, size, rng)].reshape(-1, batch_size)


class MiniBatch:
    """The update rule: absorbs one random batch, and stops once the smoothed cost no longer falls."""

    def __init__(
        self,
        data: Dataset,
        n_clusters: int,
        schedule: MiniBatchConfig,
        tolerance: float,
        rng: np.random.RandomState,
    ) -> None:
        self.schedule, self.tolerance, self.rng = schedule, tolerance, rng
        self.tally = MiniBatchState(np.zeros(n_clusters))
        self.mean_cost, self._least_cost = 0.0, math.inf
        self._idle_steps = 0
        self._smoothing = min(2 * schedule.batch_size / (data.n_rows + 1), 1.0)
        # Batches have their own generator, so that reading some of them ahead changes no draw.
        batch_rng = np.random.RandomState(np.random.PCG64(rng.randint(2**31)))
        self._batches = data.batches(_batch_rows(data, schedule.batch_size, batch_rng))

    def __call__(self, centers: Array) -> tuple[Array, bool]:
        batch, schedule = next(self._batches), self.schedule
        # Early batches were assigned to poor centres, so their weight fades.
        fading = self.tally.n_steps / (self.tally.n_steps + FADING_POWER)
        faded = self.tally._replace(weights=self.tally.weights * fading)
        moved, self.tally, settled = absorb(
            batch, centers, faded, schedule.reassignment_ratio, lambda: self.rng, self.tolerance
        )
        has_stalled = self._has_stalled(batch.inertia(centers) / batch.n_rows)
        return moved, has_stalled or (settled and self.tolerance > 0)

    def _has_stalled(self, cost: float) -> bool:
        # A plain mean of the costs after the start's, until there are enough of them to forget some.
        self.mean_cost += max(self._smoothing, 1 / max(self.tally.n_steps - 1, 1)) * (cost - self.mean_cost)
        if self.tally.n_steps < WARM_UP_STEPS:
            return False
        self._idle_steps = 0 if self.mean_cost < self._least_cost else self._idle_steps + 1
        self._least_cost = min(self._least_cost, self.mean_cost)
        patience = self.schedule.max_no_improvement
        return patience is not None and self._idle_steps >= patience


def best_start(
    data: Dataset, recipe: FitConfig, init_size: int, rng: np.random.RandomState, progress: Progress = SILENT
) -> np.ndarray:
    """The best of the recipe's starts, made and judged on a sample of about `init_size` rows."""
    if callable(recipe.init) and recipe.n_init == 1:
        return recipe.init(rng)
    # The sample's size varies by chance, and it must not fall short of the centres.
    size = max(init_size, recipe.n_clusters + 8 * math.isqrt(recipe.n_clusters) + 32)
    if size < data.survey.n_weighted_rows:
        rows, weights = uniform_rows(data, size, rng)
        data = data.subset(data.take(rows), weights)
    candidates = starts(data, recipe, rng, progress)
    if recipe.n_init == 1:
        return next(candidates)
    return best_of(Fit(centers, data.cost(centers), 0) for centers in candidates).centers


def fit_in_batches(
    data: Dataset,
    recipe: FitConfig,
    schedule: MiniBatchConfig,
    rng: np.random.RandomState,
    progress: Progress = SILENT,
) -> tuple[np.ndarray, MiniBatchState, float]:
    """The centres, their tally, and an estimate of their inertia that costs no pass over the rows."""
    start = best_start(data, recipe, schedule.init_size, rng, progress)
    tolerance = recipe.tol and recipe.tol * data.variance
    if schedule.batch_size >= data.n_rows:  # with every row at hand, nothing needs remembering
        centers, n_steps = converge(Lloyd(data, tolerance), start, recipe.max_iter, progress)
        weights = data.blend(centers, np.zeros(recipe.n_clusters), 0.0)[1]
        return (
            data.to_host(centers),
            MiniBatchState(weights, data.n_rows * n_steps, n_steps),
            data.inertia(centers),
        )
    update = MiniBatch(data, recipe.n_clusters, schedule, tolerance, rng)
    centers, _ = converge(update, start, recipe.max_iter * data.n_rows // schedule.batch_size, progress)
    # `partial_fit` goes on with the rows' own weights, and with none of them faded.
    unfaded = (FADING_POWER + 1) * update.tally.n_steps / (update.tally.n_steps + FADING_POWER)
    tally = update.tally._replace(weights=update.tally.weights * (unfaded * data.total_weight / data.n_rows))
    return data.to_host(centers), tally, update.mean_cost * data.total_weight
