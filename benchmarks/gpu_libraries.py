"""How each library runs Lloyd's iterations in the GPU benchmark, and what is measured of it."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.gpu_data import Shape, generate, gpu_seconds, peak_bytes, wrong_labels
from benchmarks.libraries import ITERATIONS
from gpukm.backend.cuda import kernel_fault
from gpukm.backend.cuda.discovery import import_cupy

JUDGED_ROWS = 1_000_000


class Outcome(NamedTuple):
    centers: Any
    labels: Any
    n_iter: int


def _estimator_fit(estimator: type, X: Any, start: np.ndarray, max_iter: int, **params: Any) -> Outcome:
    model = estimator(n_clusters=len(start), init=start, n_init=1, max_iter=max_iter, **params).fit(X)
    return Outcome(model.cluster_centers_, model.labels_, model.n_iter_)


def _gpukm(X: Any, start: np.ndarray, max_iter: int) -> Outcome:
    from gpukm import KMeans

    return _estimator_fit(KMeans, X, start, max_iter, tol=0, device="cuda")


def require_kernels() -> None:
    """Refuse to pass the array code's figures off as those of the kernels."""
    if fault := kernel_fault(None):
        raise RuntimeError(fault)


def _gpukm_kernels(X: Any, start: np.ndarray, max_iter: int) -> Outcome:
    outcome = _gpukm(X, start, max_iter)
    require_kernels()
    return outcome


def _scikit_learn(X: Any, start: np.ndarray, max_iter: int) -> Outcome:
    from sklearn.cluster import KMeans

    return _estimator_fit(KMeans, X, start, max_iter, tol=0)


def _cuml(X: Any, start: np.ndarray, max_iter: int) -> Outcome:
    from cuml.cluster import KMeans

    return _estimator_fit(KMeans, X, start, max_iter, tol=1e-30)  # it wants a positive one


def _flashlib(X: Any, start: np.ndarray, max_iter: int, backend: str | None = None) -> Outcome:
    import torch
    from flashlib import flash_kmeans

    rows, centers = torch.from_dlpack(X).cuda(), torch.tensor(start).cuda()
    labels, centers, n_iter = flash_kmeans(
        rows, len(start), max_iters=max_iter, tol=0, init_centroids=centers, backend=backend
    )
    return Outcome(centers, labels, n_iter)


class Library(NamedTuple):
    module: str
    fit: Callable[[Any, np.ndarray, int], Outcome]
    environment: tuple[tuple[str, str], ...] = ()
    # A slow library gets only as many rows as keep rows * k * (features + 32) below this.
    most_work: float = float("inf")
    uses_gpu: bool = True
    labels_lag: bool = False  # its labels belong to the centres before the last update


LIBRARIES = {
    "gpukm": Library("gpukm", _gpukm_kernels, (("GPUKM_KERNELS", "on"),)),
    "flashlib": Library("flashlib", _flashlib, labels_lag=True),
    "flashlib-tf32x3": Library(
        "flashlib", partial(_flashlib, backend="triton"), (("TRITON_F32_DEFAULT", "tf32x3"),), labels_lag=True
    ),
    "cuml": Library("cuml", _cuml),
    "gpukm-cupy": Library("gpukm", _gpukm, (("GPUKM_KERNELS", "off"),), most_work=1e11),
    "scikit-learn": Library("sklearn", _scikit_learn, most_work=4e9, uses_gpu=False),
}


class Figures(NamedTuple):
    n_rows: int
    n_iter: int
    iteration_seconds: float
    device_seconds: float  # for the whole fit, with X on the GPU
    host_seconds: float
    peak_bytes: int
    wrong_labels: int


def empty_caches() -> None:
    import_cupy().get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def measure(name: str, shape: Shape, kind: str, repeats: int) -> Figures:
    """Run in a process of the library's own, as it changes the environment."""
    library = LIBRARIES[name]
    os.environ.update(library.environment)
    affordable = max(library.most_work / (shape.k * (shape.n_features + 32)), 4 * shape.k)
    shape = shape._replace(n_rows=int(min(shape.n_rows, affordable)))
    try:
        X = generate(shape, kind)
        on_host = X.get()
        rows, start = X if library.uses_gpu else on_host, on_host[: shape.k].copy()
        fit = partial(library.fit, rows, start)
        outcome = fit(ITERATIONS)  # compiles
        first, whole = (gpu_seconds(partial(fit, count), repeats) for count in (1, ITERATIONS))
        from_host = (
            gpu_seconds(lambda: library.fit(on_host, start, ITERATIONS), 1) if library.uses_gpu else whole
        )
        centers, labels = import_cupy().asarray(outcome.centers).get(), outcome.labels
        if library.labels_lag:
            labels = library.fit(rows, centers, 1).labels
        wrong = wrong_labels(X[:JUDGED_ROWS], centers, labels[:JUDGED_ROWS])
        empty_caches()
        peak = peak_bytes(partial(fit, 2))
        iteration = (whole - first) / max(outcome.n_iter - 1, 1)
        return Figures(shape.n_rows, outcome.n_iter, iteration, whole, from_host, peak, wrong)
    finally:
        X = rows = fit = outcome = labels = None  # the other libraries' processes need the memory
        empty_caches()
