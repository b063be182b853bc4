"""Annealed mini-batches: a start that reaches better centres than Lloyd does, in a few passes.

Each centre is a running mean that forgets, quickly at first and then ever more slowly. The early noise
shakes centres out of poor local optima. Meanwhile the centres that are cheapest to remove split the longest
clusters. Both ideas are from e-means (Bessa et al., arXiv 2611.09501). Here the same splits also grow a few
seeded centres into k, as in Linde, Buzo and Gray (1980), so that no more than those few need seeding.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from gpukm.algorithm import long_axes
from gpukm.algorithm.long_axes import Clusters
from gpukm.algorithm.loop import converge
from gpukm.algorithm.minibatch import MiniBatchState, absorb
from gpukm.algorithm.probing import Prober
from gpukm.algorithm.sampling import shuffled_batches
from gpukm.algorithm.state import FitState, Run, StepResult
from gpukm.data.assignment import Assignment
from gpukm.data.batches import batches
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset

EPOCHS = 3.5
# Rows for each centre in a batch. With fewer, a cluster's axis is all noise. More would hardly steady a mean.
MIN_BATCH_ROWS = 8
MAX_BATCH_ROWS = 110
MIN_STEPS = 24
USUAL_STEPS = 48  # the most, unless batches would be larger than they need be
MAX_STEPS = 128
# At first a centre remembers this many rows beside its batch. In the end it forgets at this share of that
# rate.
FIRST_MEMORY = 10
LAST_RATE_SHARE = 0.25

GROWTH = 1.35  # the number of centres is multiplied by this...
STEPS_PER_GROWTH = 2  # ...after every so many steps
STEPS_PER_RELOCATION = 4
RELOCATING_SHARE = 0.85  # of the steps; the rest let the last splits come to rest
MAX_RELOCATED_SHARE = 0.1
MAX_IDLE_RELOCATIONS = 4  # after so many in a row find nothing to move, the axes are not worth following


class Step(NamedTuple):
    n_rows: int
    rate: float  # the share of its weight that a centre forgets
    tracks_axes: bool
    n_clusters: int  # after the step
    relocates: bool = False


class AnnealingState(NamedTuple):
    clusters: Clusters
    n_seeded: int
    n_idle: int = 0  # relocations in a row that found nothing to move
    group_centers: Centers | None = None  # for probing


def schedule(n_rows: int, n_seeded: int, n_clusters: int, effort: int) -> list[Step]:
    """It follows from shapes alone, by arithmetic that rounds the same way on every machine."""
    rows_per_center = EPOCHS * n_rows / n_clusters
    n_steps = int(min(max(rows_per_center / MIN_BATCH_ROWS, MIN_STEPS), USUAL_STEPS))
    n_steps = int(min(max(rows_per_center / MAX_BATCH_ROWS, n_steps), MAX_STEPS))
    per_center = min(max(rows_per_center / n_steps, MIN_BATCH_ROWS), MAX_BATCH_ROWS)
    batch_size = min(int(per_center * n_clusters), n_rows)
    n_steps *= effort

    def first_rate(batch_size: int, n_clusters: int) -> float:
        return batch_size / (batch_size + FIRST_MEMORY * n_clusters)

    steps = []
    k = n_seeded
    while k < n_clusters:
        size = max(int(batch_size * math.sqrt(k / n_clusters)), 1)
        grown = min(math.ceil(GROWTH * k), n_clusters)
        steps += [Step(size, first_rate(size, k), True, k)] * (STEPS_PER_GROWTH - 1)
        steps.append(Step(size, first_rate(size, k), True, grown))
        k = grown
    last_relocation = int(RELOCATING_SHARE * n_steps) // STEPS_PER_RELOCATION * STEPS_PER_RELOCATION
    for number in range(1, n_steps + 1):
        time = number / n_steps
        heat = 1 - time * time * (3 - 2 * time)  # close to half a cosine wave
        rate = first_rate(batch_size, k) * (LAST_RATE_SHARE + (1 - LAST_RATE_SHARE) * heat)
        tracks_axes = number <= last_relocation and k > 2
        steps.append(
            Step(batch_size, rate, tracks_axes, k, tracks_axes and number % STEPS_PER_RELOCATION == 0)
        )
    return steps


def anneal(
    data: Dataset, centers: Centers, is_rare: np.ndarray, n_clusters: int, effort: int, run: Run
) -> Centers:
    """Grow seeded centres into `n_clusters` good ones. The rare ones are left as they are."""
    steps = schedule(data.stats.n_weighted_rows, len(centers), n_clusters, effort)
    state = AnnealingState(long_axes.new_clusters(centers, is_rare), len(centers))
    return converge(_annealed(data, state, steps, 0, run), len(steps), run, "annealing")[0]


def resume_annealing(data: Dataset, saved: FitState, n_clusters: int, effort: int, run: Run) -> Centers:
    assert saved.memory is not None
    clusters, *rest = saved.memory
    state = AnnealingState(Clusters(*clusters), *rest)
    steps = schedule(data.stats.n_weighted_rows, state.n_seeded, n_clusters, effort)
    remaining = _annealed(data, state, steps, saved.iteration, run)
    return converge(remaining, len(steps), run, "annealing", saved)[0]


def _annealed(
    data: Dataset, state: AnnealingState, steps: list[Step], n_done: int, run: Run
) -> Iterator[StepResult]:
    clusters, n_seeded, n_idle, group_centers = state
    draws = shuffled_batches(data, [step.n_rows for step in steps], partial(run.rng, "batches"))
    prober = Prober(group_centers)
    for number, rows in enumerate(batches(data, islice(draws, n_done, None)), start=n_done):
        step = steps[number]
        rng = run.rng("annealing", number)
        if n_idle == MAX_IDLE_RELOCATIONS:
            step = step._replace(tracks_axes=False, relocates=False)
        batch = prober.assign(rows, clusters.centers, rng)
        clusters = _absorb(batch, clusters, step, rng)
        if step.n_clusters > len(clusters.centers):
            clusters = long_axes.grow(data, clusters, step.n_clusters)
        elif step.relocates:
            row_weight = step.n_rows / step.rate / data.stats.n_weighted_rows
            count = math.ceil(MAX_RELOCATED_SHARE * step.n_clusters)
            relocated = long_axes.relocate(data, clusters, count, row_weight)
            n_idle = n_idle + 1 if relocated is None else 0
            clusters = relocated or clusters
        # Following the axes has measured the batch already.
        inertia = batch.inertia() / rows.n_rows * data.stats.total_weight if step.tracks_axes else None
        yield StepResult(
            clusters.centers, AnnealingState(clusters, n_seeded, n_idle, prober.group_centers), inertia
        )


def _absorb(batch: Assignment, clusters: Clusters, step: Step, rng: np.random.RandomState) -> Clusters:
    clusters = clusters.faded(1 - step.rate)
    state, _ = absorb(batch, MiniBatchState(clusters.centers, clusters.weights), clusters.is_rare)
    if step.tracks_axes:
        clusters = long_axes.track(batch, clusters, rng)
    return clusters._replace(centers=state.centers, weights=state.weights)
