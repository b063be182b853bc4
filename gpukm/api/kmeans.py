"""The KMeans estimator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from gpukm.algorithm.search import FitConfig, best_of, fits
from gpukm.algorithm.seeding import sample_size
from gpukm.api import parameters
from gpukm.api.base import CenterModel
from gpukm.api.inputs import read_rows
from gpukm.api.progress import progress_for

TYPICAL_PASSES = 30


class KMeans(CenterModel):
    """Exact k-means, with the same result on the CPU and on CUDA.

    Parameters
    ----------
    n_clusters : int, default=8
    init : "k-means++", "random", array of shape (n_clusters, n_features) or callable
        A callable is called as ``init(X, n_clusters, random_state=rng)``.
    n_init : "auto" or int, default="auto"
        Number of starts; the one with the least inertia is kept. "auto" is 1 for k-means++ or an array,
        and 10 otherwise.
    max_iter : int, default=300
        Most Lloyd iterations on all rows, for each start.
    tol : float, default=1e-4
        Stop when the summed squared shift of the centres is at most `tol` times the mean feature variance.
    verbose : int, default=0
        Show a progress bar.
    random_state : int, RandomState or None
    copy_x, algorithm
        Accepted as in scikit-learn. They change no result, and X is never modified.
    device : "auto", "cpu", "cuda", "cuda:N" or a list of "cuda:N", default="auto"
        "auto" uses a GPU if there is one and the job is large enough to gain from it.
    refine : "auto", bool or int, default="auto"
        Effort spent moving centres from crowded regions to starved ones before the last Lloyd run.
        "auto" is 1 with k-means++ and 0 with any other start.
    metric : "euclidean" or "cosine", default="euclidean"
    memory_limit : int, str or None
        Most workspace on each device, in bytes or as text such as "4GB".

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    labels_ : int32 ndarray of shape (n_samples,)
    inertia_ : float
    n_iter_ : int
    device_ : str
        Where the fit ran, such as "cpu" or "cuda:0".
    n_features_in_, feature_names_in_
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        device: str | Sequence[str] = "auto",
        refine: int | str = "auto",
        metric: str = "euclidean",
        memory_limit: int | str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.device = device
        self.refine = refine
        self.metric = metric
        self.memory_limit = memory_limit

    def _recipe(self) -> FitConfig:
        """The checked parameters, but for `init`, which needs the data."""
        parameters.flag("copy_x", self.copy_x)
        parameters.one_of("algorithm", self.algorithm, "lloyd", "elkan")
        if isinstance(self.refine, str) and self.refine == "auto":
            effort = int(isinstance(self.init, str) and self.init == "k-means++")
        elif isinstance(self.refine, bool | np.bool_):
            effort = int(self.refine)
        else:
            effort = parameters.whole_number("refine", self.refine, 0, alternative="'auto', a bool or ")
        return FitConfig(
            parameters.cluster_count(self.n_clusters),
            n_init=self._restart_count(random_default=10),
            max_iter=parameters.whole_number("max_iter", self.max_iter),
            tol=parameters.non_negative("tol", self.tol),
            effort=effort,
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres of X: an array, DataFrame, CSR matrix, file-backed array or list of them."""
        recipe, rng = self._recipe(), parameters.random_generator(self.random_state)
        k, rows = recipe.n_clusters, read_rows(X)
        request = self._request(k, recipe.n_init * min(recipe.max_iter + 2, TYPICAL_PASSES))
        if recipe.effort or isinstance(self.init, str):
            n_sampled = sample_size(rows.shape[1], k, max(recipe.effort, 1))
            request = request._replace(reserved_bytes=rows.sample_bytes(n_sampled))
        with (
            progress_for(parameters.verbosity(self.verbose)) as progress,
            self._fitting(X, rows, sample_weight, request) as data,
        ):
            recipe = recipe._replace(init=self._init_for(data, rows.for_callable(X)))
            best = best_of(fits(data, recipe, rng, progress))
            labels = data.labels(best.centers)
            self._warn_of_unused_centers(labels, k)
        self.cluster_centers_ = best.centers.astype(data.dtype)
        self.labels_, self.inertia_, self.n_iter_ = labels, best.inertia, best.n_iter
        return self
