"""A fit as one function call, as scikit-learn offers it."""

from __future__ import annotations

from typing import Any

from gpukm.api.kmeans import KMeans


def k_means(
    X: Any, n_clusters: int, *, sample_weight: Any = None, return_n_iter: bool = False, **params: Any
) -> tuple[Any, ...]:
    """Fit a `KMeans`, and return its results.

    Parameters
    ----------
    X : anything that `KMeans.fit` takes
    n_clusters : int
    sample_weight : array of shape (n_samples,), optional
    return_n_iter : bool, default=False
    **params
        The other parameters of `KMeans`, such as `init`, `random_state` and `device`.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
    labels : int32 ndarray of shape (n_samples,)
    inertia : float
    n_iter : int
        Only with `return_n_iter`.

    Examples
    --------
    >>> import gpukm
    >>> centers, labels, inertia = gpukm.k_means([[0.0], [2.0], [9.0]], 2)
    >>> inertia
    2.0
    """
    model = KMeans(n_clusters, **params).fit(X, sample_weight=sample_weight)
    results = model.cluster_centers_, model.labels_, model.inertia_
    return (*results, model.n_iter_) if return_n_iter else results
