"""Bisecting k-means (Steinbach, Karypis and Kumar, "A Comparison of Document Clustering Techniques", 2000).

It splits the cluster with the highest score until there are k. No child scores above its parent, so those
splits are the k - 1 best-scoring nodes, in whatever order they are made. So all leaves that are likely
to be among them are split in the same passes, and the splits that prove needless are undone at the end.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpukm.algorithm.config import FitConfig
from gpukm.algorithm.lloyd import move_to_means
from gpukm.algorithm.splitting import GroupedRows, PairInit, split, weighted
from gpukm.algorithm.state import Run
from gpukm.algorithm.stopping import ordered_sum
from gpukm.data import queries
from gpukm.data.assignment import Assignment
from gpukm.data.dataset import Dataset
from gpukm.data.source import on_host
from gpukm.data.tree import NO_CHILD, Tree, nearer_of_pairs

# Two means of m rows miss about 2 / m of the cost, so a split is sought on about this many over `tol`.
SAMPLED_ROWS_TIMES_TOL = 0.2
MIN_SAMPLED_ROWS = 1024
# A sample that is further off a node's weight or cost has missed rows that matter, and all are used.
MAX_SAMPLING_ERROR = 0.15
# In the end, the nodes that are split have about this many times the mean score of a cluster, or more.
URGENT_SHARES = 1.4

NODE = np.dtype(
    [
        ("child", np.int32),
        ("size", np.int64),  # its rows that have weight
        ("weight", np.float64),
        ("cost", np.float64),
        ("score", np.float64),  # 0 if it cannot be split
        ("has_failed", bool),  # a split of it has left one side empty
    ]
)


class Bisection(NamedTuple):
    tree: Tree
    assignment: Assignment  # by the tree, to the means of the clusters
    n_iter: int


class _Growth:
    """A tree as it grows, and each row's leaf and cost. They are on the host."""

    def __init__(self, data: Dataset, config: FitConfig, by_size: bool, run: Run) -> None:
        self._data, self._config, self._by_size, self._run = data, config, by_size, run
        root = Assignment(data, data.centers_at(data.take(np.arange(1))))
        root.update(move_to_means(root).centers)
        self.centers = [on_host(root.centers.values).astype(data.dtype)]
        self.row_nodes = np.zeros(data.n_rows, np.int32)
        self._costs = on_host(root.costs())
        self._weights = on_host(queries.weights(data)) if data.stats.weights else None
        # The same numbers serve every level. They are even enough in any node, as a split rests on many rows.
        self._lots = run.rng("sampling").randint(1 << 32, size=data.n_rows, dtype=np.uint32)
        self.nodes = self._new_nodes(self.row_nodes, self._costs, self._weights, 1)
        self.n_iter = 1

    def _new_nodes(
        self, labels: np.ndarray, costs: np.ndarray, weights: np.ndarray | None, count: int
    ) -> np.ndarray:
        labels = labels.astype(np.intp)
        nodes = np.zeros(count, NODE)
        nodes["child"] = NO_CHILD
        nodes["size"] = np.bincount(labels if weights is None else labels[weights > 0], minlength=count)
        nodes["weight"] = nodes["size"] if weights is None else np.bincount(labels, weights, count)
        nodes["cost"] = np.bincount(labels, weighted(costs, weights), count)
        can_split = (nodes["size"] > 1) & (nodes["cost"] > 0)
        nodes["score"] = can_split * nodes["size" if self._by_size else "cost"]
        return nodes

    def best_nodes(self) -> np.ndarray:
        """Up to k - 1 that can be split. A parent comes before a child of the same score."""
        best = (-self.nodes["score"]).argsort(kind="stable")[: self._config.n_clusters - 1]
        return best[self.nodes["score"][best] > 0]

    def most_urgent(self, leaves: np.ndarray) -> np.ndarray:
        """The others wait, as their splits will probably prove needless."""
        scores = self.nodes["score"]
        fair_share = ordered_sum(scores[self.nodes["child"] == NO_CHILD]) / self._config.n_clusters
        return leaves[scores[leaves] >= min(URGENT_SHARES * fair_share, scores[leaves].max() / 2)]

    def split_leaves(self, leaves: np.ndarray, init: PairInit | None, level: int) -> None:
        """A leaf that fails is tried again on all its rows by k-means++, which finds two that differ."""
        data, parents = self._data, self.nodes[leaves]
        places = np.full(len(self.nodes), -1, np.int32)
        places[leaves] = np.arange(len(leaves))
        groups = places.take(self.row_nodes)
        rows = np.flatnonzero(groups >= 0)
        own = slice(None) if len(rows) == data.n_rows else rows
        groups = groups[own]

        is_spread = parents["has_failed"] | (self._config.init == "k-means++")
        sample = self._sample(rows, groups, self._lots[own], parents)
        pairs, n_iter = split(sample, self._config, init, is_spread, self._run, level)
        self.n_iter = max(self.n_iter, n_iter)

        labels, costs = nearer_of_pairs(data.subset(rows) if own is rows else data, pairs, 2 * groups)
        weights = None if self._weights is None else self._weights[own]
        children = self._new_nodes(labels, costs, weights, len(pairs))
        children["score"] = np.minimum(children["score"], parents["score"].repeat(2))
        is_split = children["size"].reshape(-1, 2).all(axis=1)
        self.nodes["score"][leaves[~is_split & parents["has_failed"]]] = 0
        self.nodes["has_failed"][leaves[~is_split]] = True

        is_kept = is_split.repeat(2)
        numbers = np.where(is_kept, len(self.nodes) + is_kept.cumsum() - 1, leaves.repeat(2)).astype(np.int32)
        self.nodes["child"][leaves[is_split]] = numbers[is_kept][::2]
        self.row_nodes[own], self._costs[own] = numbers.take(labels), costs
        self.nodes = np.concatenate([self.nodes, children[is_kept]])
        self.centers.append(on_host(pairs.values)[is_kept].astype(data.dtype))

    def _sample(
        self, rows: np.ndarray, groups: np.ndarray, lots: np.ndarray, parents: np.ndarray
    ) -> GroupedRows:
        """Enough of each group's rows to place two means."""
        data, tol = self._data, self._config.tol
        size = max(SAMPLED_ROWS_TIMES_TOL / tol, MIN_SAMPLED_ROWS) if tol else math.inf
        chances = np.where(parents["has_failed"], 1.0, np.minimum(size / parents["size"], 1.0))

        def draw() -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
            drawn = np.flatnonzero(lots <= (chances * (2**32 - 1)).astype(np.uint32).take(groups))
            if self._weights is None:
                return rows[drawn], groups[drawn], None
            drawn = drawn[self._weights[rows[drawn]] > 0]
            return rows[drawn], groups[drawn], self._weights[rows[drawn]]

        drawn, drawn_groups, weights = draw()
        is_off = np.zeros(len(parents), bool)
        for name, values in (("weight", weights), ("cost", weighted(self._costs[drawn], weights))):
            estimates = np.bincount(drawn_groups, values, len(parents)) / chances
            is_off |= (chances < 1) & (np.abs(estimates - parents[name]) > MAX_SAMPLING_ERROR * parents[name])
        if is_off.any():
            chances[is_off] = 1
            drawn, drawn_groups, weights = draw()
        is_worth_a_copy = len(drawn) <= data.layout.read_ahead_rows  # to spare reading a file many times
        sample = data.gather(drawn, weights) if is_worth_a_copy else data.subset(drawn)
        return GroupedRows(sample, drawn_groups, weights, len(parents))


def bisect(data: Dataset, config: FitConfig, init: PairInit | None, by_size: bool, run: Run) -> Bisection:
    """A cluster's score is its cost, or with `by_size` the number of its rows."""
    growth = _Growth(data, config, by_size, run)
    level = 0
    while True:
        best = growth.best_nodes()
        leaves = best[growth.nodes["child"][best] == NO_CHILD]
        run.report("splitting", len(best) - len(leaves), config.n_clusters - 1)
        if not len(leaves):
            break
        growth.split_leaves(growth.most_urgent(leaves), init, level)
        level += 1
    tree, clusters = _pruned(growth.nodes["child"], np.concatenate(growth.centers), best, config.n_clusters)
    labels = clusters.take(growth.row_nodes)
    n_iter = growth.n_iter
    del growth

    centers = data.centers_at(tree.centers[tree.leaves])
    assignment = Assignment(data, centers)
    assignment.set_labels(centers, labels)
    assignment.set_labels(assignment.sums().means(centers).centers, labels)
    return Bisection(tree, assignment, n_iter)


def _pruned(children: np.ndarray, centers: np.ndarray, inner: np.ndarray, k: int) -> tuple[Tree, np.ndarray]:
    """The tree with only the `inner` nodes split, and the cluster of each old node at or below its leaves.

    Clusters are numbered from the first child's side to the second's.
    """
    old_children, is_inner = children.tolist(), set(inner.tolist())
    old_nodes, new_children, leaves = [0], [NO_CHILD], []
    waiting = [0]
    while waiting:
        node = waiting.pop()
        if old_nodes[node] not in is_inner:
            leaves.append(node)
            continue
        first = new_children[node] = len(old_nodes)
        old_first = old_children[old_nodes[node]]
        old_nodes += [old_first, old_first + 1]
        new_children += [NO_CHILD, NO_CHILD]
        waiting += [first + 1, first]

    clusters = np.zeros(len(children), np.int32)
    clusters[np.array(old_nodes)[leaves]] = np.arange(len(leaves))
    for node, first in enumerate(old_children):
        if first != NO_CHILD and node not in is_inner:
            clusters[first : first + 2] = clusters[node]

    # With too few distinct rows, the last leaf gets two children like itself. The first takes all its rows.
    while len(leaves) < k:
        node = leaves.pop()
        new_children[node] = len(old_nodes)
        leaves += [len(old_nodes), len(old_nodes) + 1]
        old_nodes += [old_nodes[node]] * 2
        new_children += [NO_CHILD, NO_CHILD]
    return Tree(centers[old_nodes], np.array(new_children, np.int32), np.array(leaves, np.int32)), clusters
