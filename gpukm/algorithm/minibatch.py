"""Mini-batch k-means (Sculley, "Web-scale k-means clustering", 2010).

Each centre is the running mean of the rows that it has won, batch after batch.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpukm.algorithm.relocation import cheapest_merges, merged_values, separate_pairs, step_towards
from gpukm.algorithm.sampling import SMALLEST_COST, Streams, new_seed
from gpukm.algorithm.stopping import ordered_sum
from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.poisson import PoissonSampling
from gpukm.data.sums import Move

# Starved centres are looked for after 1, 4, 9, 16... times this many rows for each centre.
ROWS_PER_CENTER_TO_CHECK = 10
# A starved centre stays if it saves more than this share of an average cluster's cost.
USEFUL_SHARE = 0.25
SPLIT_STEP = 0.3
# In a steady stream, parting a cluster's new rows from its old ones would save about one row's cost.
# Saving this many times more shows that the stream has moved on.
DRIFT_FACTOR = 16
PASSES_PER_STEP = 4  # over a batch: to check, sum, measure and label it


class MiniBatchState(NamedTuple):
    centers: Centers
    weights: np.ndarray  # (k,) the weight behind each centre
    n_rows: int = 0  # absorbed so far
    n_steps: int = 0


def absorb(
    batch: Assignment, state: MiniBatchState, is_fixed: np.ndarray | None = None
) -> tuple[MiniBatchState, Move]:
    """Fold a batch that is assigned to the state's centres into the running means of those not fixed."""
    priors = state.weights if is_fixed is None else np.where(is_fixed, np.inf, state.weights)
    move = batch.sums().means(state.centers, priors)
    weights = state.weights + move.weights
    if batch.data.metric.normalizes:  # the weight behind a unit centre is the length of the sum of its rows
        weights = np.where(move.weights > 0, weights * np.sqrt(move.squared_lengths), state.weights)
    return MiniBatchState(move.centers, weights, state.n_rows + batch.data.n_rows, state.n_steps + 1), move


def reassign_starved(
    batch: Assignment, state: MiniBatchState, ratio: float, rngs: Streams, is_kept: np.ndarray | None = None
) -> MiniBatchState:
    """Now and then, move the centres that are lighter than `ratio` of the heaviest into costly clusters."""
    data, n_clusters = batch.data, len(state.centers)
    period = ROWS_PER_CENTER_TO_CHECK * n_clusters
    if math.isqrt(state.n_rows // period) == math.isqrt((state.n_rows - data.n_rows) // period):
        return state
    is_starved = state.weights < min(ratio, 1.0) * state.weights.max()
    may_move = is_starved if is_kept is None else is_starved & ~is_kept
    if not may_move.any() or batch.cost() < SMALLEST_COST:
        return state
    # Without a centre, its rows would go to the next one. A few far rows may well deserve their own.
    savings = state.weights * cheapest_merges(data, state.centers, state.weights).squared_gaps
    usual_cost = batch.cost() / data.stats.total_weight * ordered_sum(state.weights) / n_clusters
    starved = np.flatnonzero(may_move & (savings < USEFUL_SHARE * usual_cost))[: data.n_rows // 2]
    rng = rngs(state.n_steps)
    rows, _, labels = batch.draw(PoissonSampling(new_seed(rng), per_cost=2 * len(starved) / batch.cost()))
    if not len(rows):
        return state
    chosen = np.sort(rng.permutation(len(rows))[: len(starved)])
    starved = starved[: len(chosen)]
    values = state.centers.values.copy()
    values[starved] = data.centers_at(
        step_towards(data, values[labels[chosen]], rows[chosen], SPLIT_STEP)
    ).values
    weights = state.weights.copy()
    weights[starved] = weights[~is_starved].min()
    return state._replace(centers=Centers(values), weights=weights)


def follow_drift(batch: Assignment, state: MiniBatchState, move: Move) -> MiniBatchState:
    """The state to absorb a batch into, given the `move` that this one would make.

    If a cluster's new rows lie far from its old ones, they get a centre of their own. It is freed by merging
    the closest pair, if that costs less than is saved. So a stream that visits one region after another
    ends with centres in all of them.
    """
    data = batch.data
    if len(state.centers) < 2:
        return state
    # The squared distance from each centre to its new rows' mean, from how far they pulled it.
    totals = state.weights + move.weights
    pulls = totals / np.where(move.weights > 0, move.weights, np.inf)
    squared_gaps = move.shifts * pulls * pulls
    gains = squared_gaps * move.weights * (state.weights / np.maximum(totals, 5e-324))  # Ward's criterion
    row_cost = max(batch.cost() - ordered_sum(squared_gaps * move.weights), 0.0) / data.n_rows
    drifted = np.flatnonzero(gains > DRIFT_FACTOR * row_cost)
    if not len(drifted):
        return state
    drifted = drifted[np.argsort(-gains[drifted], kind="stable")]
    merges = cheapest_merges(data, state.centers, state.weights)
    dropped = separate_pairs(merges, len(drifted))
    dropped = dropped[merges.losses[dropped] < gains[drifted[: len(dropped)]]]
    if not len(dropped):
        return state
    values = merged_values(data, state.centers, merges, dropped)
    values[dropped] = batch.sums().means(state.centers).centers.values[drifted[: len(dropped)]]
    weights = state.weights.copy()
    weights[merges.partners[dropped]] += weights[dropped]
    weights[dropped] = 0
    return state._replace(centers=Centers(values), weights=weights)


def partial_step(data: Dataset, state: MiniBatchState, ratio: float, rngs: Streams) -> MiniBatchState:
    """Absorb all of a data set as one batch of a stream. A `ratio` of 0 keeps every centre with its rows."""
    batch = Assignment(data, state.centers)
    absorbed, move = absorb(batch, state)
    if ratio and (relocated := follow_drift(batch, state, move)) is not state:
        batch.update(relocated.centers)
        absorbed, _ = absorb(batch, relocated)
    return reassign_starved(batch, absorbed, ratio, rngs)
