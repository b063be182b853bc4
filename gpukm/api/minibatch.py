"""The MiniBatchKMeans estimator."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import closing
from typing import Any, Self

import numpy as np

from gpukm.algorithm.minibatch import MiniBatchConfig, MiniBatchState, absorb, best_start, fit_in_batches
from gpukm.algorithm.search import FitConfig
from gpukm.api import parameters
from gpukm.api.base import CenterModel
from gpukm.api.inputs import Rows, read_rows
from gpukm.api.progress import progress_for
from gpukm.backend import devices
from gpukm.data.dataset import Dataset
from gpukm.data.placement import Request

# Rough amounts of work, which only steer the choice of backend.
TYPICAL_STEPS = 100
PARTIAL_FIT_PASSES = 4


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
        A centre that has won less than this share of the heaviest centre's weight moves to a new row.
    device, metric, memory_limit
        As in `KMeans`.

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

    def _recipe(self) -> FitConfig:
        """The checked parameters that KMeans has too, but for `init`, which needs the data."""
        return FitConfig(
            parameters.cluster_count(self.n_clusters),
            n_init=self._restart_count(random_default=3),
            max_iter=parameters.whole_number("max_iter", self.max_iter),
            tol=parameters.non_negative("tol", self.tol),
            effort=0,
        )

    def _schedule(self, n_clusters: int) -> MiniBatchConfig:
        parameters.flag("compute_labels", self.compute_labels)
        batch_size, patience = parameters.whole_number("batch_size", self.batch_size), self.max_no_improvement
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

    def _seeding_request(self, rows: Rows, n_passes: int, n_sampled: int) -> Request:
        request = self._request(self.n_clusters, n_passes)
        return request._replace(reserved_bytes=rows.sample_bytes(n_sampled))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres of X, which may be anything that `KMeans.fit` takes."""
        recipe, rng = self._recipe(), parameters.random_generator(self.random_state)
        schedule, rows = self._schedule(recipe.n_clusters), read_rows(X)
        n_rows = rows.shape[0]
        n_passes = 3 + min(TYPICAL_STEPS * schedule.batch_size // n_rows, 30)
        request = self._seeding_request(rows, n_passes, max(2 * schedule.init_size, 3 * schedule.batch_size))
        with (
            progress_for(parameters.verbosity(self.verbose)) as progress,
            self._fitting(X, rows, sample_weight, request) as data,
        ):
            recipe = recipe._replace(init=self._init_for(data, rows.for_callable(X)))
            centers, tally, estimate = fit_in_batches(data, recipe, schedule, rng, progress)
            self._keep(data, centers, tally)
        if not self.compute_labels:
            self.inertia_ = estimate
        self.n_iter_ = -(-tally.n_rows // n_rows)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Absorb all of X as one batch. The first call on an unfitted model also chooses the start."""
        k = parameters.cluster_count(self.n_clusters)
        schedule = self._schedule(k)
        if self.__sklearn_is_fitted__():
            return self._go_on(X, sample_weight, schedule)
        recipe, rng, rows = self._recipe(), parameters.random_generator(self.random_state), read_rows(X)
        request = self._seeding_request(rows, 2 * PARTIAL_FIT_PASSES, 2 * schedule.init_size)
        with self._fitting(X, rows, sample_weight, request) as data:
            recipe = recipe._replace(init=self._init_for(data, rows.for_callable(X)))
            self._step(
                data, best_start(data, recipe, schedule.init_size, rng), MiniBatchState(np.zeros(k)), schedule
            )
        return self

    def _go_on(self, X: Any, sample_weight: Any, schedule: MiniBatchConfig) -> Self:
        centers, k = np.array(self.cluster_centers_, np.float64, order="C"), self.n_clusters
        if len(centers) != k:
            raise parameters.reject("n_clusters", f"{len(centers)}, the number of fitted centres", k)
        tally = MiniBatchState(np.zeros(k))  # centres from `from_centers` have no rows behind them
        if hasattr(self, "cluster_weights_"):
            tally = MiniBatchState(self.cluster_weights_, self.n_samples_seen_, self.n_steps_)
        request = self._request(k, PARTIAL_FIT_PASSES)
        request = request._replace(device=devices.present(request.device))
        with closing(self._read_like_fit(X).open(sample_weight, request)) as data:
            data.check_range(centers)
            data.dtype = self._distance_dtype(data)
            self._step(data, centers, tally, schedule)
            self.device_ = data.device
        return self

    def _step(
        self, data: Dataset, centers: np.ndarray, tally: MiniBatchState, schedule: MiniBatchConfig
    ) -> None:
        def generator() -> np.random.RandomState:
            """Derived afresh, so that a saved model goes on exactly as the original would."""
            seed = parameters.random_generator(self.random_state).randint(2**31)
            return np.random.RandomState(np.random.PCG64([seed, tally.n_steps]))

        moved, new_tally, _ = absorb(data, centers, tally, schedule.reassignment_ratio, generator)
        self._keep(data, moved, new_tally)

    def _keep(self, data: Dataset, centers: np.ndarray, tally: MiniBatchState) -> None:
        if self.compute_labels:
            self.labels_, self.inertia_ = data.labels(centers), data.inertia(centers)
        else:
            self.__dict__.pop("labels_", None)
            self.__dict__.pop("inertia_", None)
        self.cluster_centers_ = data.to_host(centers).astype(data.dtype)
        self.cluster_weights_, self.n_samples_seen_, self.n_steps_ = tally

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return the index of each row's nearest centre."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)
