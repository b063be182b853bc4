"""Moves centres from crowded regions to starved ones, which Lloyd's rule cannot do.

A round splits the costliest clusters, runs a few iterations, merges as many pairs as cheaply as it can, and
runs a few more. It is kept only if the sample's cost falls. Growing and shrinking the set of centres is the
idea of Fritzke's "Breathing K-Means" (2020).
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

import numpy as np

from gpukm.algorithm.lloyd import lloyd, total_cost
from gpukm.algorithm.loop import converge
from gpukm.algorithm.relocation import cheapest_merges, merged_values, separate_pairs, split_points
from gpukm.algorithm.state import Run, StepResult
from gpukm.algorithm.stopping import StoppingRule
from gpukm.data.assignment import Assignment, ClusterTotals
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset

ITERATIONS = 5  # after each split and each merge
# A round that saves less than this share of the cost has failed, and the next one moves half as many.
MIN_GAIN = 1e-4
MIN_KEPT_GAIN = 1e-6  # less may be the same clusters under other numbers, rounded another way
SPLIT_STEP = 0.1

# Work is rows times centres times columns, counted once a round.
MAX_ROUNDS = 12
MAX_WORK = 3e10
# A round on a small sample costs far more than the fit itself. Beyond one for this many pairs of a row
# and a centre, it is tried only while some cluster's cost stands out by more than a merge would add.
PAIRS_PER_ROUND = 25_000
MIN_CLUSTERS_TO_INSPECT = 4
# Among this many columns, a sample's clusters are mostly its own noise, and fitting them does harm.
MIN_TEXT_FEATURES = 4096


def refine(
    sample: Dataset, centers: Centers, run: Run, min_gain: float = 0.0, is_thorough: bool = False
) -> Assignment:
    """Rounds end once one saves less than `min_gain` of the cost.

    If `is_thorough`, small samples get them all.
    """
    assignment = Assignment(sample, centers)
    n_pairs = sample.n_rows * len(centers)
    n_rounds = int(min(MAX_ROUNDS, max(MAX_WORK // (n_pairs * sample.n_features), 2)))
    n_blind_rounds = n_rounds if is_thorough else n_pairs // PAIRS_PER_ROUND
    if len(centers) == 1 or (len(centers) < MIN_CLUSTERS_TO_INSPECT and not n_blind_rounds):
        return assignment
    if sample.n_features >= MIN_TEXT_FEATURES and not _are_compact(assignment):
        return assignment
    best, _ = converge(_rounds(assignment, n_blind_rounds, min_gain, run), 1 + n_rounds, run, "refining")
    assignment.update(best)
    return assignment


def _rounds(best: Assignment, n_blind_rounds: int, min_gain: float, run: Run) -> Iterator[StepResult]:
    """Yield the best centres so far: after a few plain iterations, and then after each round."""
    improve(best, 2 * ITERATIONS, MIN_GAIN * best.cost(), run)
    yield StepResult(best.centers, inertia=best.inertia())
    n_moved = -(-len(best.centers) // 4)
    totals = best.cluster_totals()
    for number in count():
        if not best.cost() or (number >= n_blind_rounds and not _is_lopsided(best, totals)):
            return
        trial = breathe(best, totals, n_moved, run.rng("refining", number), run)
        gain = 1 - trial.cost() / best.cost()
        if gain > MIN_KEPT_GAIN:
            best = trial
        yield StepResult(best.centers, inertia=best.inertia())
        if gain < MIN_GAIN:
            n_moved //= 2
        if not n_moved or max(gain, 0.0) < min_gain:
            return
        if best is trial:
            totals = best.cluster_totals()


def improve(assignment: Assignment, max_iter: int, min_gain: float, run: Run) -> None:
    """A few of Lloyd's iterations, which observers do not see."""
    converge(lloyd(assignment, StoppingRule(min_gain=min_gain)), max_iter, run.silent(), "iterating")


def breathe(
    start: Assignment, totals: ClusterTotals, n_moved: int, rng: np.random.RandomState, run: Run
) -> Assignment:
    """Add `n_moved` centres, and take as many away."""
    data, n_clusters = start.data, len(start.centers)
    min_gain = MIN_GAIN * start.cost()
    # The jitter keeps a failed round from being repeated.
    costliest = np.argsort(-totals.costs * (1 + rng.random_sample(n_clusters)), kind="stable")[:n_moved]
    _, points = split_points(start, costliest, totals.costs, SPLIT_STEP, rng)
    trial = Assignment(
        data, Centers(data.xp.concatenate([start.centers.values, data.centers_at(points).values]))
    )
    improve(trial, ITERATIONS, min_gain, run)
    merge_down(trial, n_clusters)
    improve(trial, ITERATIONS, min_gain, run)
    return trial


def merge_down(assignment: Assignment, n_clusters: int, is_careful: bool = False) -> None:
    """If `is_careful`, each round merges only half of the pairs that are left, and starts from the means."""
    data = assignment.data
    while (n_extra := len(assignment.centers) - n_clusters) > 0:
        move = assignment.sums().means(assignment.centers)
        centers = move.centers if is_careful else assignment.centers
        merges = cheapest_merges(data, centers, move.weights)
        dropped = separate_pairs(merges, (n_extra + 1) // 2 if is_careful else n_extra)
        kept = np.delete(np.arange(len(centers)), dropped)
        assignment.update(Centers(merged_values(data, centers, merges, dropped)[kept]))


def _are_compact(assignment: Assignment) -> bool:
    """Whether rows are nearer to their centres than to the mean of all. In text they are not."""
    return assignment.cost() < total_cost(assignment.data)


def _is_lopsided(assignment: Assignment, totals: ClusterTotals) -> bool:
    costs = np.sort(totals.costs)
    losses = cheapest_merges(assignment.data, assignment.centers, totals.weights).losses
    return bool(costs[-1] - costs[len(costs) // 4] > losses.min())
