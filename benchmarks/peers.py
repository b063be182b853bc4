"""Each library's way from rows to centres and one labelling of all rows, with its defaults."""

from collections.abc import Callable

import numpy as np

from benchmarks.libraries import estimator, use_avx512_blas
from benchmarks.measure import Timed, timed

# A call that gives the centres and the labels.
Job = Callable[[], tuple[np.ndarray, np.ndarray]]


def _estimator_job(library: str, X: np.ndarray, k: int, seed: int) -> Job:
    model = estimator(library, k, random_state=seed)
    return lambda: (model.fit(X).cluster_centers_, model.labels_)


def _e_means_job(X: np.ndarray, k: int, seed: int) -> Job:
    use_avx512_blas()
    from faiss.contrib.e_means import NumpyEmeans

    def job() -> tuple[np.ndarray, np.ndarray]:
        model = NumpyEmeans(X.shape[1], k, seed=seed)
        centers, _ = model.train(X)
        return centers, next(result for result in model.assign(X) if result.dtype.kind == "i").ravel()

    return job


def _hierarchical_job(X: np.ndarray, k: int, seed: int) -> Job:
    from superkmeans import SuperKMeans

    def job() -> tuple[np.ndarray, np.ndarray]:
        model = SuperKMeans(k, X.shape[1], hierarchical=True, seed=seed)
        centers = model.train(X)
        return centers, model.assign(X, centers)

    return job


def time_default_fit(library: str, X: np.ndarray, k: int, seed: int) -> Timed:
    """The result is the inertia of the library's own labels, recomputed in float64.

    Imports, and the float32 copy that e-means and SuperKMeans need, stay outside the time.
    """
    others = {"e-means": _e_means_job, "SuperKMeans": _hierarchical_job}
    if library in others:
        job = others[library](X.astype(np.float32, copy=False), k, seed)
    else:
        job = _estimator_job(library, X, k, seed)
    seconds, (centers, labels) = timed(job)
    parts = np.array_split(np.arange(len(X)), X.size // 2**22 + 1)
    return Timed(
        seconds, sum(float(np.square(X[rows].astype(float) - centers[labels[rows]]).sum()) for rows in parts)
    )
