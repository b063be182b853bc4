"""The BisectingKMeans estimator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from gpukm.algorithm.bisecting import bisect
from gpukm.api import parameters
from gpukm.api.arrays import read_centers
from gpukm.api.base import CenterModel, Query
from gpukm.api.inputs import as_floats, read_rows
from gpukm.api.opening import center_array, fit_config, given_start, label_array
from gpukm.api.progress import observed_run
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.source import on_host
from gpukm.data.tree import NO_CHILD, Tree, descend


class BisectingKMeans(CenterModel):
    """k-means by splitting one cluster after another in two, with the same result on the CPU and on CUDA.

    A row's label comes from the tree of splits: from the root it goes on to the child whose centre is nearer,
    the first in a tie, until it is at a leaf. That leaf need not have the nearest of `cluster_centers_`.

    Parameters
    ----------
    n_clusters : int, default=8
    init : "random", "k-means++" or callable, default="random"
        How each split starts. A callable is called as ``init(rows, 2, random_state=rng)``.
    n_init : int, default=1
        Number of starts for each split; the one with the least inertia is kept.
    max_iter : int, default=300
        Most iterations for each start.
    tol : float, default=1e-4
        A split is done when its centres' summed squared shift is at most `tol` times the squared distance
        between them, or up to 64 times that for wide rows. It is sought on about ``0.2 / tol`` of the
        cluster's rows. 0 runs plain Lloyd on all of them until no label changes.
    bisecting_strategy : "biggest_inertia" or "largest_cluster", default="biggest_inertia"
        Which cluster is split next.
    random_state, verbose, copy_x, algorithm, device, metric, memory_limit, missing
        As in `KMeans`.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The mean of each cluster's rows.
    labels_ : int32 ndarray of shape (n_samples,)
    inertia_ : float
    n_iter_ : int
        The most iterations that any split took.
    tree_centers_ : ndarray of shape (2 * n_clusters - 1, n_features)
        The centre by which rows choose each node. Node 0 is the root.
    tree_children_ : int32 ndarray of shape (2 * n_clusters - 1,)
        Each node's first child, or -1 for a leaf. The second child is the node after the first.
    tree_leaves_ : int32 ndarray of shape (n_clusters,)
        Each cluster's node.
    device_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from gpukm import BisectingKMeans
    >>> model = BisectingKMeans(3, random_state=0).fit([[0.0], [2.0], [50.0], [60.0]])
    >>> sorted(model.cluster_centers_.ravel().tolist())
    [1.0, 50.0, 60.0]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "random",
        n_init: int = 1,
        random_state: int | np.random.RandomState | None = None,
        max_iter: int = 300,
        verbose: int = 0,
        tol: float = 1e-4,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        bisecting_strategy: str = "biggest_inertia",
        device: str | Sequence[str] = "auto",
        metric: str = "euclidean",
        memory_limit: int | str | None = None,
        missing: str = "raise",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.tol = tol
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bisecting_strategy = bisecting_strategy
        self.device = device
        self.metric = metric
        self.memory_limit = memory_limit
        self.missing = missing

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the tree on X. The parameters are those of `KMeans.fit`."""
        parameters.flag("copy_x", self.copy_x)
        parameters.one_of("algorithm", self.algorithm, "lloyd", "elkan")
        strategy = parameters.one_of(
            "bisecting_strategy", self.bisecting_strategy, "biggest_inertia", "largest_cluster"
        )
        if not (callable(self.init) or isinstance(self.init, str)):
            raise parameters.reject("init", "'k-means++', 'random' or a callable", self.init)
        n_init = parameters.whole_number("n_init", self.n_init)
        config = fit_config(self.n_clusters, self.init, n_init, self.max_iter, self.tol, refine=0)
        k = config.n_clusters
        init = self._called_init if callable(self.init) else None
        with observed_run(self.random_state, self.verbose) as run:
            request = self._request(k, config.n_passes)._replace(takes_subsets=True)
            with self._fitting(X, read_rows(X), sample_weight, request) as data:
                tree, assignment, n_iter = bisect(data, config, init, strategy == "largest_cluster", run)
                inertia = assignment.inertia()
                labels = label_array(assignment)
                centers = center_array(assignment.centers, data)
                del assignment  # so that closing the data gives a GPU all its memory back
                self._warn_of_unused_centers(labels, k)
        self.tree_centers_, self.tree_children_, self.tree_leaves_ = tree
        self.cluster_centers_ = centers
        self.labels_ = labels
        self.inertia_ = inertia
        self.n_iter_ = n_iter
        return self

    def _called_init(self, data: Dataset, rows: np.ndarray, rng: np.random.RandomState) -> Centers:
        return given_start(self.init(as_floats(on_host(data.take(rows))), 2, random_state=rng), 2, data)

    @classmethod
    def from_centers(cls, centers: Any, **params: Any) -> Self:
        """Not available: this model labels by its tree, which centres alone do not give."""
        raise TypeError("BisectingKMeans needs its tree, and not only centres. Use KMeans.from_centers.")

    def _tree(self) -> Tree:
        """The fitted tree, checked: it may come from a damaged file, and kernels trust their indices."""
        k, n_features = self._fitted().array.shape
        centers = read_centers(self.tree_centers_, "tree_centers_")
        children, leaves = np.asarray(self.tree_children_, np.int32), np.asarray(self.tree_leaves_, np.int32)
        inner = np.flatnonzero(children != NO_CHILD)
        if not (
            (centers.shape, children.shape, leaves.shape) == ((2 * k - 1, n_features), (2 * k - 1,), (k,))
            and np.array_equal(np.sort(children[inner]), np.arange(1, 2 * k - 1, 2))
            and (children[inner] > inner).all()
            and np.array_equal(np.sort(leaves), np.flatnonzero(children == NO_CHILD))
        ):
            raise ValueError(f"tree_centers_, tree_children_ and tree_leaves_ are not a tree of {k} leaves.")
        return Tree(centers, children, leaves)

    def _label_rule(self, centers: Centers) -> tuple[Query, Centers]:
        tree = self._tree()
        query = partial(descend, children=tree.children, leaves=tree.leaves)
        return query, Centers(tree.centers.astype(np.float64))
