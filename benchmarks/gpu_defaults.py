"""Whole fits in the GPU benchmark, each from the library's own start."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from benchmarks.gpu_data import Shape, generate, gpu_seconds, inertia, wrong_labels
from benchmarks.gpu_libraries import JUDGED_ROWS, empty_caches, require_kernels

SHAPES = (
    Shape(100_000, 32, 16),
    Shape(10_000_000, 128, 1024),
    Shape(1_000_000, 768, 4096),
    Shape(10_000_000, 96, 65_536),
)


def _gpukm(X: Any, k: int) -> tuple[Any, Any]:
    from gpukm import KMeans

    os.environ["GPUKM_KERNELS"] = "on"
    model = KMeans(k, device="cuda", random_state=0).fit(X)
    require_kernels()
    return model.cluster_centers_, model.labels_


def _e_means(X: Any, k: int, n_epochs: int) -> tuple[Any, Any]:
    import torch
    from faiss.contrib.e_means import Emeans

    rows = torch.from_dlpack(X)
    model = Emeans(X.shape[1], k, nepochs=n_epochs, seed=0)
    centers, _ = model.train(rows)
    return centers, model.assign(rows)[1]  # training's own labels are those of centres that still moved


class Fitter(NamedTuple):
    module: str
    fit: Callable[[Any, int], tuple[Any, Any]]  # gives centres and labels


FITTERS = {
    "gpukm": Fitter("gpukm", _gpukm),
    "e-means": Fitter("faiss", partial(_e_means, n_epochs=5)),
    "e-means-2": Fitter("faiss", partial(_e_means, n_epochs=2)),
}


class FitFigures(NamedTuple):
    seconds: float
    inertia: float
    wrong_labels: int


def measure_fit(name: str, shape: Shape, kind: str, repeats: int) -> FitFigures:
    """Run in a process of the library's own."""
    try:
        X = generate(shape, kind)
        fit = partial(FITTERS[name].fit, X, shape.k)
        centers, labels = fit()  # compiles
        judged = X[:JUDGED_ROWS]
        return FitFigures(
            gpu_seconds(fit, repeats),
            inertia(judged, centers),
            wrong_labels(judged, centers, labels[:JUDGED_ROWS]),
        )
    finally:
        X = fit = judged = centers = labels = None  # the other libraries' processes need the memory
        empty_caches()
