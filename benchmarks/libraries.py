"""How each library is called. A library is imported only in the process that runs it."""

import importlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np

ITERATIONS = 20
LLOYD_LIBRARIES = ("gpukm", "scikit-learn", "scikit-learn-intelex", "faiss", "SuperKMeans")
# The modules that hold both KMeans and MiniBatchKMeans.
MODULES = {"gpukm": "gpukm", "scikit-learn": "sklearn.cluster"}

_ESTIMATORS = {
    "gpukm": ("gpukm", "KMeans", {"device": "cpu"}),
    "scikit-learn": ("sklearn.cluster", "KMeans", {}),
    "scikit-learn-intelex": ("sklearnex.cluster", "KMeans", {}),
    "bkmeans": ("bkmeans", "BKMeans", {}),
}


def estimator(library: str, k: int, **parameters: object) -> Any:
    """Build a library's scikit-learn-style estimator for the CPU."""
    module, name, fixed = _ESTIMATORS[library]
    return getattr(importlib.import_module(module), name)(n_clusters=k, **fixed, **parameters)


def random_rows(X: np.ndarray, k: int) -> np.ndarray:
    return X[np.random.default_rng(0).choice(len(X), k, replace=False)]


def lloyd_fit(library: str, X: np.ndarray, start: np.ndarray) -> Callable[[], np.ndarray]:
    """Prepare a call that runs ITERATIONS of Lloyd on every row and returns the centres.

    Imports, and the float32 copy that faiss and SuperKMeans need, stay outside the call.
    """
    if library in _ESTIMATORS:
        model = estimator(library, len(start), init=start, n_init=1, max_iter=ITERATIONS, tol=0)
        return lambda: model.fit(X).cluster_centers_
    prepare = {"faiss": faiss_fit, "SuperKMeans": _superkmeans_fit}[library]
    return prepare(X.astype(np.float32, copy=False), start.astype(np.float32))


def use_avx512_blas() -> None:
    """The OpenBLAS in faiss's wheel takes processors newer than itself for old ones, and runs 4x slower."""
    from llvmlite.binding import get_host_cpu_features

    if get_host_cpu_features().get("avx512vl"):
        os.environ.setdefault("OPENBLAS_CORETYPE", "SkylakeX")


def faiss_fit(X: np.ndarray, start: np.ndarray, spherical: bool = False) -> Callable[[], np.ndarray]:
    use_avx512_blas()
    import faiss

    def fit() -> np.ndarray:
        model = faiss.Kmeans(
            X.shape[1],
            len(start),
            niter=ITERATIONS,
            spherical=spherical,
            min_points_per_centroid=1,
            max_points_per_centroid=len(X),
        )
        model.train(X, init_centroids=start)
        model.assign(X)  # The labels, which the estimators' fit includes.
        return np.asarray(model.centroids)

    return fit


def _superkmeans_fit(X: np.ndarray, start: np.ndarray) -> Callable[[], np.ndarray]:
    from superkmeans import SuperKMeans

    # It takes no start, and does no final assignment.
    return lambda: SuperKMeans(
        len(start),
        X.shape[1],
        iters=ITERATIONS,
        hierarchical=False,
        sampling_fraction=1.0,
        max_points_per_cluster=len(X),
        early_termination=False,
    ).train(X)
