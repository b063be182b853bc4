"""Follows the long axis of each cluster from batch to batch, and splits clusters along it.

Beside its centre, a cluster keeps the running mean of its rows on one side of the centre: the side that this
half mean lies on. That is a power iteration, so the half mean turns towards the direction of most spread. It
is also where one of the two centres would go if the cluster were split.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpukm.algorithm.relocation import cheapest_merges, displaced, merged_values, separate_pairs
from gpukm.backend.types import Array
from gpukm.data import queries
from gpukm.data.assignment import NO_CLUSTER, Assignment
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.source import on_host

# The share of a cluster's weight that each of its two parts starts with. Less than half lets them adapt
# sooner.
INHERITED_WEIGHT = 0.25
# However little of an axis stands out from the noise, the two parts start this share of its length apart.
MIN_SIGNAL_SHARE = 0.05
EVEN_ROWS = 8


class Clusters(NamedTuple):
    """Every weight and cost is a running sum over batches."""

    centers: Centers
    weights: np.ndarray
    costs: np.ndarray
    half_means: Centers
    half_weights: np.ndarray  # 0 until the cluster has an axis
    seen_weights: np.ndarray  # of the rows on both sides, since then
    is_rare: np.ndarray  # too small to show in most batches; such a centre is neither moved nor merged

    def faded(self, share: float) -> Clusters:
        return self._replace(
            weights=self.weights * share,
            costs=self.costs * share,
            half_weights=self.half_weights * share,
            seen_weights=self.seen_weights * share,
        )


def new_clusters(centers: Centers, is_rare: np.ndarray) -> Clusters:
    zeros = np.zeros(len(centers))
    return Clusters(centers, zeros, zeros, centers, zeros, zeros, is_rare)


def _squared_half_lengths(data: Dataset, clusters: Clusters) -> Array:
    own = data.xp.arange(len(clusters.centers), dtype=np.int32)[:, None]
    return queries.squared_distances(data.of_points(clusters.half_means.values), clusters.centers, own)[:, 0]


def track(batch: Assignment, clusters: Clusters, rng: np.random.RandomState) -> Clusters:
    """Add to each half mean the rows on its side. The batch is assigned to `clusters.centers`."""
    data, xp = batch.data, batch.data.xp
    labels = batch.labels()
    to_half_mean = queries.squared_distances(data, clusters.half_means, labels[:, None])[:, 0]
    # By the law of cosines, this is where the row and the half mean make an acute angle at the centre.
    is_on_side = to_half_mean < batch.costs() + _squared_half_lengths(data, clusters)[labels]
    if not clusters.half_weights.all():  # a cluster with no axis yet starts from any half of its rows
        tosses = xp.asarray(rng.randint(2, size=data.n_rows, dtype=bool))
        is_on_side = xp.where(xp.asarray(clusters.half_weights > 0)[labels], is_on_side, tosses)
    sides = Assignment(data, clusters.half_means)
    sides.set_labels(clusters.half_means, xp.where(is_on_side, labels, np.int32(NO_CLUSTER)))
    move = sides.sums().means(clusters.half_means, clusters.half_weights)
    totals = batch.cluster_totals()
    return clusters._replace(
        costs=clusters.costs + totals.costs,
        seen_weights=clusters.seen_weights + totals.weights,
        half_means=move.centers,
        half_weights=clusters.half_weights + move.weights,
    )


class _Splits(NamedTuple):
    """For each cluster.

    Its two parts would lie at these multiples of the way from its centre to its half mean.
    """

    gains: np.ndarray
    forward: np.ndarray
    backward: np.ndarray


def _splits(data: Dataset, clusters: Clusters) -> _Splits:
    squared = on_host(_squared_half_lengths(data, clusters)) * (clusters.half_weights > 0) * ~clusters.is_rare
    # The ratio of the two sides' weights. A few rows are added to each, so that it takes many to tip it.
    other_side = np.maximum(clusters.seen_weights - clusters.half_weights, 0.0)
    odds = (clusters.half_weights + EVEN_ROWS) / (other_side + EVEN_ROWS)
    # Even a round cluster's half mean strays from its centre, by about the standard error of a mean.
    weights = np.maximum(clusters.weights, 1.0)
    signal = np.maximum(squared - clusters.costs / weights / weights / odds, 0.0)
    forward = np.maximum(signal / np.maximum(squared, 5e-324), MIN_SIGNAL_SHARE)
    return _Splits(clusters.weights * signal * odds, forward, -forward * odds)


def _split(
    data: Dataset, clusters: Clusters, splits: _Splits, parents: np.ndarray, places: np.ndarray
) -> Clusters:
    """Put each parent's two parts in its own place and in one of `places`."""
    values = clusters.centers.values.copy()
    origins = values[parents]
    axes = clusters.half_means.values[parents] - origins
    for targets, steps in ((places, splits.forward), (parents, splits.backward)):
        values[targets] = displaced(data, origins, data.xp.asarray(steps[parents, None]) * axes)

    def inherited(sums: np.ndarray, share: float) -> np.ndarray:
        sums = sums.copy()
        sums[places] = sums[parents] = share * sums[parents]
        return sums

    return clusters._replace(
        centers=Centers(values),
        weights=inherited(clusters.weights, INHERITED_WEIGHT),
        costs=inherited(clusters.costs, INHERITED_WEIGHT),
        half_weights=inherited(clusters.half_weights, 0.0),
        seen_weights=inherited(clusters.seen_weights, 0.0),
    )


def grow(data: Dataset, clusters: Clusters, n_clusters: int) -> Clusters:
    """Split the longest clusters, so that there are `n_clusters`: at most twice as many."""
    k = len(clusters.centers)
    splits = _splits(data, clusters)
    # Among clusters that show no axis, the costliest come first.
    parents = np.lexsort((-clusters.costs * ~clusters.is_rare, -splits.gains))[: n_clusters - k]
    rows = np.concatenate([np.arange(k), parents])
    widened = Clusters._make(
        Centers(field.values[rows]) if isinstance(field, Centers) else field[rows] for field in clusters
    )
    widened.is_rare[k:] = False
    return _split(data, widened, splits, parents, np.arange(k, n_clusters))


def relocate(data: Dataset, clusters: Clusters, count: int, row_weight: float) -> Clusters | None:
    """Merge up to `count` pairs and split as many clusters, where a split saves more than a merge costs.

    `row_weight` is the running weight of a cluster of one row. No centre is taken for lighter than that, as
    its rows may just have been missing from the last batches. Returns None if no such move pays.
    """
    merges = cheapest_merges(data, clusters.centers, np.maximum(clusters.weights, row_weight))
    merges.losses[clusters.is_rare | clusters.is_rare[merges.partners]] = np.inf
    dropped = separate_pairs(merges, count)
    splits = _splits(data, clusters)
    gains = splits.gains
    gains[dropped] = gains[merges.partners[dropped]] = 0
    parents = np.argsort(-gains, kind="stable")[: len(dropped)]
    pays = gains[parents] > merges.losses[dropped]
    dropped, parents = dropped[pays], parents[pays]
    if not len(dropped):
        return None
    weights, costs = clusters.weights.copy(), clusters.costs.copy()
    weights[merges.partners[dropped]] += weights[dropped]
    costs[merges.partners[dropped]] += costs[dropped]
    merged = Centers(merged_values(data, clusters.centers, merges, dropped))
    return _split(
        data, clusters._replace(centers=merged, weights=weights, costs=costs), splits, parents, dropped
    )
