"""Moves centres from crowded regions to starved ones, which Lloyd's rule cannot do.

A round splits the costliest clusters, runs a few iterations, merges as many pairs as cheaply as it can, and
runs a few more. It is kept only if the sample's cost falls. Growing and shrinking the set of centres is the
idea of Fritzke's "Breathing K-Means" (2020).
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpukm.algorithm.lloyd import lloyd
from gpukm.algorithm.loop import converge
from gpukm.algorithm.relocation import cheapest_merges, merged_values, separate_pairs, split_points
from gpukm.algorithm.state import Run
from gpukm.algorithm.stopping import StoppingRule
from gpukm.data.assignment import Assignment, ClusterTotals
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset

ITERATIONS = 5  # after each split and each merge
# A round that saves less than this share of the cost has failed, and the next one moves half as many.
MIN_GAIN = 1e-4
MIN_KEPT_GAIN = 1e-6  # less may be the same clusters under other numbers, rounded another way
MIN_ROUGH_GAIN = 5e-3
SPLIT_STEP = 0.1

# For each unit of effort. Work is rows times centres times columns, counted once a round.
MAX_ROUNDS = 12
MAX_WORK = 3e10
# A round on a small sample costs far more than the fit itself. Beyond one for this many pairs of a row
# and a centre, it is tried only while some cluster's cost stands out by more than a merge would add.
PAIRS_PER_ROUND = 25_000
MIN_CLUSTERS_TO_INSPECT = 4


def refine(sample: Dataset, centers: Centers, effort: int, run: Run, is_rough: bool = False) -> Assignment:
    """If the result `is_rough`, as annealing will follow, rounds end as soon as one gains little."""
    assignment = Assignment(sample, centers)
    n_pairs = sample.n_rows * len(centers)
    n_rounds = effort * int(min(MAX_ROUNDS, max(MAX_WORK // (n_pairs * sample.n_features), 2)))
    n_blind_rounds = n_pairs // PAIRS_PER_ROUND if effort == 1 else n_rounds
    if len(centers) == 1 or (len(centers) < MIN_CLUSTERS_TO_INSPECT and not n_blind_rounds):
        return assignment
    best, _ = converge(
        _rounds(assignment, effort, n_blind_rounds, is_rough, run), 1 + n_rounds, run, "refining"
    )
    assignment.update(best)
    return assignment


def _rounds(
    best: Assignment, effort: int, n_blind_rounds: int, is_rough: bool, run: Run
) -> Iterator[Centers]:
    """Yield the best centres so far: after a few plain iterations, and then after each round."""
    _iterate(best, 2 * ITERATIONS, MIN_GAIN * best.cost(), run)
    yield best.centers
    n_clusters = len(best.centers)
    most_moved = -(-n_clusters // 4)
    n_moved = most_moved
    n_retries = effort
    number = 0
    totals = best.cluster_totals()
    while best.cost() and (number < n_blind_rounds or _is_lopsided(best, totals)):
        trial = _breathe(best, totals, n_moved, run.rng("refining", number), run)
        has_failed = trial.cost() > best.cost() * (1 - MIN_GAIN)
        is_last = is_rough and trial.cost() > best.cost() * (1 - MIN_ROUGH_GAIN)
        if trial.cost() < best.cost() * (1 - MIN_KEPT_GAIN):
            best = trial
            totals = best.cluster_totals()
        yield best.centers
        if is_last:
            return
        number += 1
        if has_failed and n_moved > 1:
            n_moved //= 2
        elif has_failed:
            n_retries -= 1
            if not n_retries:
                return
            n_moved = most_moved


def _iterate(assignment: Assignment, max_iter: int, min_gain: float, run: Run) -> None:
    converge(lloyd(assignment, StoppingRule(min_gain=min_gain)), max_iter, run.silent(), "iterating")


def _breathe(
    start: Assignment, totals: ClusterTotals, count: int, rng: np.random.RandomState, run: Run
) -> Assignment:
    """Add `count` centres, and take as many away."""
    data, n_clusters = start.data, len(start.centers)
    min_gain = MIN_GAIN * start.cost()
    # The jitter keeps a failed round from being repeated.
    costliest = np.argsort(-totals.costs * (1 + rng.random_sample(n_clusters)), kind="stable")[:count]
    _, points = split_points(start, costliest, totals.costs, SPLIT_STEP, rng)
    trial = Assignment(
        data, Centers(data.xp.concatenate([start.centers.values, data.centers_at(points).values]))
    )
    _iterate(trial, ITERATIONS, min_gain, run)
    while len(trial.centers) > n_clusters:
        merges = cheapest_merges(data, trial.centers, trial.sums().means(trial.centers).weights)
        dropped = separate_pairs(merges, len(trial.centers) - n_clusters)
        kept = np.delete(np.arange(len(trial.centers)), dropped)
        trial.update(Centers(merged_values(data, trial.centers, merges, dropped)[kept]))
    _iterate(trial, ITERATIONS, min_gain, run)
    return trial


def _is_lopsided(assignment: Assignment, totals: ClusterTotals) -> bool:
    costs = np.sort(totals.costs)
    losses = cheapest_merges(assignment.data, assignment.centers, totals.weights).losses
    return bool(costs[-1] - costs[len(costs) // 4] > losses.min())
