"""The BalancedKMeans estimator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from gpukm.algorithm import balanced
from gpukm.algorithm.quotas import Limits
from gpukm.algorithm.start import plan
from gpukm.api import parameters
from gpukm.api.base import CenterModel
from gpukm.api.inputs import read_rows
from gpukm.api.opening import center_array, fit_config, with_init
from gpukm.api.progress import observed_run
from gpukm.data import priced
from gpukm.data.missing import with_gaps


class BalancedKMeans(CenterModel):
    """k-means with limits on the number of rows in each cluster.

    Parameters
    ----------
    n_clusters : int, default=8
    size_min, size_max : int or None
        The fewest and the most rows in a cluster, whatever their weights. With neither, sizes are equal to
        within one.
    tol : float, default=1e-4
        Stop when another iteration would save under 2 `tol` of the inertia.
    init, n_init, max_iter, verbose, random_state, device, refine, metric, memory_limit, missing
        As in `KMeans`, whose fit is the start of this one.

    Attributes
    ----------
    labels_ : int32 ndarray of shape (n_samples,)
        The cheapest labelling within the limits for `cluster_centers_`.
    prices_ : ndarray of shape (n_clusters,)
        What `predict` adds to each squared distance. The least is 0.
    inertia_ : float
        Of `labels_`.
    cluster_centers_, n_iter_, device_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from gpukm import BalancedKMeans
    >>> BalancedKMeans(2).fit([[0.0], [1.0], [2.0], [10.0]]).labels_.tolist()
    [0, 0, 1, 1]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        size_min: int | None = None,
        size_max: int | None = None,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        device: str | Sequence[str] = "auto",
        refine: int | str = "auto",
        metric: str = "euclidean",
        memory_limit: int | str | None = None,
        missing: str = "raise",
    ) -> None:
        self.n_clusters = n_clusters
        self.size_min = size_min
        self.size_max = size_max
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.device = device
        self.refine = refine
        self.metric = metric
        self.memory_limit = memory_limit
        self.missing = missing

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find centres, and labels that keep the limits. If this raises, an earlier fit is left as it was.

        Parameters
        ----------
        X : anything that `KMeans.fit` takes
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            It weighs each row's cost and its pull on its centre.

        Returns
        -------
        self
        """
        config = fit_config(self.n_clusters, self.init, self.n_init, self.max_iter, self.tol, self.refine)
        k = config.n_clusters
        if k > balanced.MAX_CLUSTERS:
            raise parameters.reject("n_clusters", f"at most {balanced.MAX_CLUSTERS:,} with size limits", k)
        with observed_run(self.random_state, self.verbose) as run:
            rows = read_rows(X)
            if self.missing == "raise":  # the number of rows is known before any is read
                self._limits(rows.shape[0], k)
            request = self._request(k, config.n_passes)._replace(
                n_sampled=plan(config, *rows.shape).n_sampled
            )
            with self._fitting(X, rows, sample_weight, request) as data:
                limits = self._limits(data.n_rows, k)
                fit = balanced.best_balanced(data, with_init(config, self.init, data, X), limits, run)
                centers, labels = center_array(fit.centers, data), with_gaps(data, fit.labels)
                mean_weight = data.stats.total_weight / data.stats.n_weighted_rows
                self._warn_of_unused_centers(labels, k)
        self.cluster_centers_ = centers
        self.labels_ = labels
        self.prices_ = fit.prices / mean_weight
        self.inertia_ = data.metric.inertia(fit.cost)
        self.n_iter_ = fit.n_iter
        return self

    def _limits(self, n_rows: int, k: int) -> Limits:
        if n_rows > balanced.MAX_ROWS:
            raise ValueError(f"X has {n_rows:,} rows; size limits allow at most {balanced.MAX_ROWS:,}.")
        if self.size_min is None and self.size_max is None:
            return Limits(n_rows // k, -(-n_rows // k))
        least, most = 0, n_rows
        if self.size_min is not None:
            least = parameters.whole_number("size_min", self.size_min, 0, "None or ")
        if self.size_max is not None:
            most = parameters.whole_number("size_max", self.size_max, 1, "None or ")
            if least > most:
                raise ValueError(f"size_min={least} is above size_max={most}.")
        if least * k > n_rows:
            raise ValueError(
                f"{k:,} clusters of at least {least:,} rows need {least * k:,}, but there are {n_rows:,}. "
                f"The least size can be at most {n_rows // k:,}."
            )
        if most * k < n_rows:
            raise ValueError(
                f"{k:,} clusters of at most {most:,} rows hold {most * k:,}, but there are {n_rows:,}. "
                f"The largest size must be at least {-(-n_rows // k):,}."
            )
        return Limits(least, min(most, n_rows))

    def predict(self, X: Any) -> Any:
        """Give each row the centre of least squared distance plus price.

        Rows are labelled one by one, so no limit is enforced. Rows like those of the fit fill the clusters in
        about the same proportions.

        Parameters
        ----------
        X : anything that `fit` takes

        Returns
        -------
        labels : int32 array of shape (n_samples,)
        """
        fitted = self._fitted()
        if not np.any(prices := getattr(self, "prices_", 0)):
            return super().predict(X)
        prices = np.asarray(prices, np.float64)
        if prices.shape != (len(fitted.centers),) or not np.isfinite(prices).all():
            raise ValueError(
                f"prices_ must hold a finite number for each of the {len(fitted.centers)} centres."
            )
        return self._answer(X, fitted, partial(priced.predict, prices=prices), ["labels"])[0]

    def to_sklearn(self, dtype: Any = None) -> Any:
        """Raise TypeError, as no model of scikit-learn's labels rows by prices."""
        raise TypeError(
            "scikit-learn has no k-means with size limits. To export the centres without their prices, use "
            "gpukm.KMeans.from_centers(model.cluster_centers_).to_sklearn()."
        )
