"""The MiniBatchKMeans estimator."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from gpukm.algorithm.completion import fill_empty_clusters
from gpukm.algorithm.minibatch import PASSES_PER_STEP, MiniBatchState, partial_step
from gpukm.algorithm.minibatch_fit import MiniBatchConfig, best_start, fit_in_batches
from gpukm.algorithm.state import Run
from gpukm.api import parameters
from gpukm.api.base import CenterModel, Labels
from gpukm.api.inputs import read_rows
from gpukm.api.opening import center_array, fit_config, label_array, opened, with_init
from gpukm.api.progress import observed_run
from gpukm.api.supervision import Progress, supervised
from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset

RANDOM_RESTARTS = 3


class MiniBatchKMeans(CenterModel):
    """k-means from small random batches, with the same result on the CPU and on CUDA.

    Parameters
    ----------
    n_clusters : int, default=8
    init : "k-means++", "random", array of shape (n_clusters, n_features) or callable
        A callable is called as ``init(X, n_clusters, random_state=rng)``.
    max_iter : int, default=100
        Most rows to draw, as a multiple of the number of rows in X.
    batch_size : int, default=1024
        Rows in each step. If that is all of X, the steps are Lloyd's.
    verbose : int, default=0
        Show a progress bar.
    compute_labels : bool, default=True
        Finish with a pass over X that sets `labels_` and the exact `inertia_`.
    random_state : int, RandomState or None
    tol : float, default=0.0
        If above 0, stop when a step's summed squared shift is at most `tol` times the mean feature variance.
    max_no_improvement : int or None, default=10
        Stop after this many steps in a row in which the smoothed inertia reaches no new low.
    init_size : int or None
        About how many rows the start is chosen from. None is three times the larger of `batch_size` and
        `n_clusters`.
    n_init : "auto" or int, default="auto"
        Number of starts; only the best on those rows is run. "auto" is 1 for k-means++ or an array, and
        3 otherwise.
    reassignment_ratio : float, default=0.01
        A centre that has won less than this share of the heaviest centre's weight moves to a costly cluster.
        0 also keeps `partial_fit` from moving a centre to where the stream has gone.
    device, metric, memory_limit, missing
        As in `KMeans`.
    callback, checkpoint
        As in `KMeans`. They serve `fit`, and not `partial_fit`.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    cluster_weights_ : ndarray of shape (n_clusters,)
        The weight behind each centre, against which `partial_fit` weighs a new batch.
    labels_ : int32 ndarray of shape (n_samples,)
        Only with `compute_labels`.
    inertia_ : float
        Without `compute_labels`, `fit` estimates it from the batches and `partial_fit` leaves it out.
    n_iter_ : int
        Rows drawn by `fit`, as a multiple of the number of rows in X, rounded up.
    n_steps_, n_samples_seen_ : int
        Batches and rows absorbed so far.
    device_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from gpukm import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, init=[[0.0], [10.0]])
    >>> model.partial_fit([[1.0], [9.0]]).partial_fit([[3.0]]).cluster_centers_.ravel()
    array([2., 9.])
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        device: str | Sequence[str] = "auto",
        metric: str = "euclidean",
        memory_limit: int | str | None = None,
        missing: str = "raise",
        callback: Callable[[Progress], object] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.device = device
        self.metric = metric
        self.memory_limit = memory_limit
        self.missing = missing
        self.callback = callback
        self.checkpoint = checkpoint

    def _batching(self, n_clusters: int) -> MiniBatchConfig:
        parameters.flag("compute_labels", self.compute_labels)
        batch_size = parameters.whole_number("batch_size", self.batch_size)
        patience = self.max_no_improvement
        if patience is not None:
            patience = parameters.whole_number("max_no_improvement", patience, 0, alternative="None or ")
        init_size = 3 * max(batch_size, n_clusters)
        if self.init_size is not None:
            init_size = parameters.whole_number("init_size", self.init_size, alternative="None or ")
        if init_size < n_clusters:
            message = f"init_size={init_size} should be larger than n_clusters={n_clusters}."
            warnings.warn(f"{message} Using {3 * n_clusters} rows.", RuntimeWarning, stacklevel=3)
            init_size = 3 * n_clusters
        ratio = parameters.non_negative("reassignment_ratio", self.reassignment_ratio)
        return MiniBatchConfig(batch_size, init_size, patience, ratio)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres of X. The parameters are those of `KMeans.fit`."""
        config = fit_config(
            self.n_clusters, self.init, self.n_init, self.max_iter, self.tol, 0, RANDOM_RESTARTS
        )
        batching = self._batching(config.n_clusters)
        with observed_run(self.random_state, self.verbose) as run:
            rows = read_rows(X)
            request = self._request(config.n_clusters, batching.n_passes(rows.shape[0]))
            request = request._replace(n_sampled=batching.n_sampled)
            with self._fitting(X, rows, sample_weight, request) as data, supervised(self, data, run) as run:
                state, estimate = fit_in_batches(data, with_init(config, self.init, data, X), batching, run)
                run.report("labelling", 0, 1)
                assignment = Assignment(data, state.centers)
                if self.compute_labels and batching.reassignment_ratio:
                    fill_empty_clusters(assignment)
                self._keep(assignment, state)
        if not self.compute_labels:
            self.inertia_ = estimate
        self.n_iter_ = -(-state.n_rows // data.n_rows)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Absorb all of X as one batch. The first call on an unfitted model also chooses the start.

        The parameters are those of `KMeans.fit`.
        """
        k = parameters.cluster_count(self.n_clusters)
        batching = self._batching(k)
        if self.__sklearn_is_fitted__():
            fitted = self._fitted()
            state = self._stored_state(fitted.centers, k)
            with opened(
                self._read_like_fit(X), sample_weight, self._query_request(fitted, PASSES_PER_STEP)
            ) as data:
                data.stats.check_range(data.n_features, float(np.abs(fitted.array).max()))
                self._step(data, state, batching)
                self.device_ = data.layout.device_name()
            return self
        config = fit_config(k, self.init, self.n_init, self.max_iter, self.tol, 0, RANDOM_RESTARTS)
        request = self._request(k, 2 * PASSES_PER_STEP)._replace(n_sampled=batching.n_sampled)
        with self._fitting(X, read_rows(X), sample_weight, request) as data:
            run = Run(parameters.seed(self.random_state))
            start = best_start(data, with_init(config, self.init, data, X), batching, run)
            self._step(data, MiniBatchState(start.centers, np.zeros(k)), batching)
        return self

    def _stored_state(self, centers: Centers, n_clusters: int) -> MiniBatchState:
        """The fitted attributes, checked, as users may have set them."""
        if len(centers) != n_clusters:
            raise parameters.reject("n_clusters", f"{len(centers)}, the number of fitted centres", n_clusters)
        # Centres from `from_centers` have no rows behind them.
        weights = np.array(getattr(self, "cluster_weights_", np.zeros(n_clusters)), np.float64)
        if weights.shape != (n_clusters,) or not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(
                f"cluster_weights_ must hold a finite weight of 0 or more for each of {n_clusters} centres."
            )
        return MiniBatchState(
            centers, weights, getattr(self, "n_samples_seen_", 0), getattr(self, "n_steps_", 0)
        )

    def _step(self, data: Dataset, state: MiniBatchState, batching: MiniBatchConfig) -> None:
        def rngs(step: int) -> np.random.RandomState:
            return Run(parameters.seed(self.random_state)).rng("reassigning", step)

        if data.n_rows:  # all may have been skipped
            state = partial_step(data, state, batching.reassignment_ratio, rngs)
        self._keep(Assignment(data, state.centers), state)

    def _keep(self, assignment: Assignment, state: MiniBatchState) -> None:
        if self.compute_labels:
            self.inertia_, self.labels_ = assignment.inertia(), label_array(assignment)
        else:
            self.__dict__.pop("labels_", None)
            self.__dict__.pop("inertia_", None)
        self.cluster_centers_ = center_array(assignment.centers, assignment.data)
        self.cluster_weights_ = state.weights
        self.n_samples_seen_ = state.n_rows
        self.n_steps_ = state.n_steps

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Labels:
        """Fit, and return the index of each row's nearest centre."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)
