"""The KMeans estimator."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from gpukm.algorithm.fit import best_fit
from gpukm.algorithm.start import plan
from gpukm.api import parameters
from gpukm.api.base import CenterModel
from gpukm.api.inputs import read_rows
from gpukm.api.opening import center_array, fit_config, label_array, with_init
from gpukm.api.progress import observed_run
from gpukm.api.supervision import Progress, supervised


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
        A refined fit from k-means++ stops when another iteration would save under 2 `tol` of the inertia.
    verbose : int, default=0
        Show a progress bar.
    random_state : int, RandomState or None
    copy_x, algorithm
        Accepted as in scikit-learn. They change no result, and X is never modified.
    device : "auto", "cpu", "cuda", "cuda:N" or a list of "cuda:N", default="auto"
        "auto" uses a GPU if there is one and the job is large enough to gain from it.
    refine : "auto", bool or int, default="auto"
        Effort spent on a better start before Lloyd runs on all rows. A larger int buys better centres.
        "auto" is 1 with k-means++ and 0 with any other start.
    metric : "euclidean" or "cosine", default="euclidean"
    memory_limit : int, str or None
        Most workspace on each device, in bytes or as text such as "4GB".
    missing : "raise" or "skip", default="raise"
        "skip" leaves out the rows that have NaN or masked cells. They get the label -1, and NaN distances.
    callback : callable or None
        Called with a `Progress` after each step of every stage. If it returns True, the fit stops there and
        labels the rows.
    checkpoint : path or None
        Where the fit saves its state, about once a minute and when it is interrupted. The same call then
        resumes, on any device, and ends with the same bits. A fit that returns removes the file.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    labels_ : int32 ndarray of shape (n_samples,)
    inertia_ : float
    n_iter_ : int
    device_ : str
        Where the fit ran, such as "cpu" or "cuda:0".
    n_features_in_, feature_names_in_

    Examples
    --------
    >>> from gpukm import KMeans
    >>> model = KMeans(2, random_state=0).fit([[0.0], [2.0], [10.0], [12.0]])
    >>> sorted(model.cluster_centers_.ravel().tolist())
    [1.0, 11.0]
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
        missing: str = "raise",
        callback: Callable[[Progress], object] | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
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
        self.missing = missing
        self.callback = callback
        self.checkpoint = checkpoint

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres of X. If this raises, an earlier fit is left as it was.

        Parameters
        ----------
        X : shape (n_samples, n_features)
            An array, DataFrame, sparse matrix or file-backed array, a list of them, or a Dask collection.
        y : ignored
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        self
        """
        parameters.flag("copy_x", self.copy_x)
        parameters.one_of("algorithm", self.algorithm, "lloyd", "elkan")
        config = fit_config(self.n_clusters, self.init, self.n_init, self.max_iter, self.tol, self.refine)
        with observed_run(self.random_state, self.verbose) as run:
            rows = read_rows(X)
            request = self._request(config.n_clusters, config.n_passes)
            request = request._replace(n_sampled=plan(config, *rows.shape).n_sampled)
            with self._fitting(X, rows, sample_weight, request) as data, supervised(self, data, run) as run:
                assignment, n_iter = best_fit(data, with_init(config, self.init, data, X), run)
                inertia = assignment.inertia()
                labels = label_array(assignment)
                centers = center_array(assignment.centers, data)
                del assignment  # so that closing the data gives a GPU all its memory back
                self._warn_of_unused_centers(labels, config.n_clusters)
        self.cluster_centers_ = centers
        self.labels_ = labels
        self.inertia_ = inertia
        self.n_iter_ = n_iter
        return self
