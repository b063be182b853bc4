"""Weighted samples that stand for all rows in the early work of a fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import count, groupby, islice
from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpukm.backend.arithmetic import fixed_point
from gpukm.backend.types import Array
from gpukm.data.assignment import Assignment
from gpukm.data.dataset import Dataset
from gpukm.data.poisson import EVERY_WEIGHTED_ROW, Drawn, PoissonSampling, draw

# Dividing by a smaller cost could overflow, and such costs are too small to matter.
SMALLEST_COST = 1e-290
# Row numbers are drawn this many at a time, as drawing by weight reads every weight.
ROWS_PER_DRAW = 1 << 16

# Gives the random stream of a step.
Streams = Callable[[int], np.random.RandomState]


class Sample(NamedTuple):
    data: Dataset
    rows: np.ndarray  # where its rows are in the whole data set
    weights: np.ndarray


def new_seed(rng: np.random.RandomState) -> int:
    return int(rng.randint(2**62, dtype=np.int64))


def uniform_rows(data: Dataset, size: float, rng: np.random.RandomState) -> Drawn:
    """About `size` rows drawn by weight and as many evenly."""
    stats = data.stats
    return draw(data, PoissonSampling(new_seed(rng), size / stats.n_weighted_rows, size / stats.total_weight))


def gathered(data: Dataset, drawn: Drawn) -> Sample:
    return Sample(data.gather(drawn.rows, drawn.weights), drawn.rows, drawn.weights)


def whole_sample(data: Dataset) -> Sample:
    """Every row that has weight."""
    if data.stats.weights:
        return gathered(data, draw(data, EVERY_WEIGHTED_ROW))
    rows = np.arange(data.n_rows)
    return Sample(data if data.layout.is_at_home else data.gather(rows), rows, np.ones(data.n_rows))


def sensitivity_sample(rough: Assignment, size: int, rng: np.random.RandomState) -> Sample:
    """About `size` rows, each with a chance that follows how much it could matter to any set of centres.

    The bound is that of Bachem, Lucic and Krause, "Practical Coreset Constructions for Machine Learning"
    (2017). Half of the sample is drawn by cost, which finds far rows. A quarter is shared equally among the
    rough clusters, which keeps a far row that has become a rough centre and so costs nothing.
    """
    stats = rough.data.stats
    cost = max(rough.cost(), SMALLEST_COST)
    cluster_weights = np.array([stats.total_weight])
    if len(rough.centers) > 1:
        cluster_weights = rough.cluster_totals().weights
    n_clusters = np.count_nonzero(cluster_weights)
    by_cluster = size / 4 / n_clusters / np.where(cluster_weights > 0, cluster_weights, np.inf)
    per_weight = size / 8 / stats.total_weight + by_cluster
    sampling = PoissonSampling(
        new_seed(rng),
        per_row=size / 8 / stats.n_weighted_rows,
        per_weight=per_weight if len(per_weight) > 1 else float(per_weight[0]),
        per_cost=size / 2 / cost,
    )
    return gathered(rough.data, rough.draw(sampling))


def draw_by_mass(masses: Array, n_draws: int, rng: np.random.RandomState, xp: ModuleType) -> Array:
    """Indices drawn with replacement, each with a chance in proportion to its mass."""
    running = xp.cumsum(fixed_point.ticks(masses, fixed_point.sum_bound(masses, xp), xp))
    # The draws lie in (0, total], so that a row without mass is never found.
    return xp.searchsorted(running, xp.asarray(1 - rng.random_sample(n_draws)) * running[-1])


def batch_rows(data: Dataset, size: int, rngs: Streams, first_step: int = 0) -> Iterator[np.ndarray]:
    """Yield the ascending rows of one batch after another. A row's chance is in proportion to its weight."""
    n_batches = max(ROWS_PER_DRAW // size, 1)
    for rng in map(rngs, count(first_step)):
        if data.stats.is_evenly_weighted(data.n_rows):
            yield from (
                np.sort(rng.randint(data.n_rows, size=size, dtype=np.int64)) for _ in range(n_batches)
            )
        else:
            rows, weights, _ = uniform_rows(data, 4 * n_batches * size, rng)
            drawn = rows[draw_by_mass(weights, n_batches * size, rng, np)]
            yield from np.sort(drawn.reshape(n_batches, size), axis=1)


def later_batch_rows(data: Dataset, size: int, rngs: Streams, n_done: int) -> Iterator[np.ndarray]:
    """`batch_rows` after its first `n_done`."""
    first_step, n_skipped = divmod(n_done, max(ROWS_PER_DRAW // size, 1))
    return islice(batch_rows(data, size, rngs, first_step), n_skipped, None)


def shuffled_batches(data: Dataset, sizes: list[int], rngs: Streams) -> Iterator[np.ndarray]:
    """Like `batch_rows`, but evenly weighted rows are not drawn again until all have had their turn.

    The rows are cut into as many runs as a batch has rows, and each run gives its rows in turn from a random
    place. So a batch covers sorted data evenly, and no permutation of all rows is made.
    """
    for number, (size, equal_sizes) in enumerate(groupby(sizes)):
        n_batches = len(list(equal_sizes))
        if not data.stats.is_evenly_weighted(data.n_rows):
            yield from islice(batch_rows(data, size, rngs, first_step=number << 32), n_batches)
            continue
        rng = rngs(number)
        edges = np.arange(size + 1) * data.n_rows // size
        starts, lengths = edges[:-1], np.diff(edges)
        batches_per_epoch = -(-data.n_rows // size)
        for step in range(n_batches):
            if step % batches_per_epoch == 0:
                places = (rng.random_sample(size) * lengths).astype(np.int64)
            yield starts + places
            places += 1
            places[places == lengths] = 0
