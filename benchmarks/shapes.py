"""Lloyd and `predict` on generated data across n, d, k, float type and weights, beside the fastest peer."""

import argparse
from collections.abc import Callable
from functools import lru_cache
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from benchmarks.libraries import ITERATIONS, LLOYD_LIBRARIES, estimator, lloyd_fit, random_rows
from benchmarks.measure import best_seconds, workers
from benchmarks.options import add_libraries
from benchmarks.report import figure, print_header, print_row


class Shape(NamedTuple):
    n: int
    d: int
    k: int
    dtype: str = "float32"
    weighted: bool = False


SHAPES = [
    Shape(1_000, 8, 8, "float64"),
    Shape(10_000, 2, 16, "float64"),
    Shape(10_000, 128, 32),
    Shape(1_000_000, 1, 16),
    Shape(1_000_000, 4, 2),
    Shape(2_000_000, 4, 8),
    Shape(20_000_000, 4, 8),
    Shape(1_000_000, 8, 64, "float64", weighted=True),
    Shape(1_000_000, 16, 32),
    Shape(500_000, 48, 4),
    Shape(200_000, 96, 128, "float64"),
    Shape(200_000, 128, 64, weighted=True),
    Shape(100_000, 256, 2),
    Shape(30_000, 1536, 8),
    Shape(20_000, 1536, 256),
    Shape(50_000, 64, 4096),
    Shape(100_000, 3, 16_384),
]


@lru_cache(maxsize=1)
def rows(shape: Shape) -> np.ndarray:
    """Overlapping blobs, three to a centre, so that the fit does not end early."""
    rng = np.random.default_rng(0)
    blobs = rng.standard_normal((3 * shape.k, shape.d), np.float32) * (2 / shape.d**0.5)
    X = rng.standard_normal((shape.n, shape.d), np.float32)
    X += blobs[rng.integers(len(blobs), size=shape.n)]
    return X.astype(shape.dtype, copy=False)


def _fit(library: str, X: np.ndarray, k: int, weighted: bool) -> Callable[[], object]:
    if not weighted:
        return lloyd_fit(library, X, random_rows(X, k))
    model = estimator(library, k, init=random_rows(X, k), n_init=1, max_iter=ITERATIONS, tol=0)
    weights = np.random.default_rng(1).random(len(X))
    return lambda: model.fit(X, sample_weight=weights)


def _predict(library: str, X: np.ndarray, k: int) -> Callable[[], object]:
    start = random_rows(X, k)
    if library == "faiss":
        import faiss

        rows32, centers = X.astype(np.float32, copy=False), start.astype(np.float32)
        return lambda: faiss.knn(rows32, centers, 1)
    # scikit-learn-intelex needs more rows than centres.
    model = estimator(library, k, init=start, n_init=1, max_iter=1).fit(np.vstack([start, start]))
    return lambda: model.predict(X)


def measure(library: str, shape: Shape) -> tuple[float, float]:
    """Seconds to fit and to predict; infinite for what the library cannot do."""
    X, is_estimator = rows(shape), library not in ("faiss", "SuperKMeans")
    warm_up_rows = X if library == "gpukm" else X[:1000]  # gpukm picks its kernels by the size of the job
    _fit(library, warm_up_rows, shape.k if library == "gpukm" else 8, False)()
    can_fit = is_estimator or not shape.weighted
    fit = best_seconds(_fit(library, X, shape.k, shape.weighted)) if can_fit else np.inf
    return fit, np.inf if library == "SuperKMeans" else best_seconds(_predict(library, X, shape.k))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_libraries(parser, LLOYD_LIBRARIES)


def run(args: argparse.Namespace) -> None:
    peers = [library for library in args.libraries if library != "gpukm"]
    print_header("Rows", "k", "Fit, s", "Fastest peer", "Ratio", "`predict`, s", "Fastest peer", "Ratio")
    ratios: tuple[list[float], list[float]] = [], []
    with workers(["gpukm", *peers]) as pool:
        pool["gpukm"].call(measure, "gpukm", Shape(1_000_000, 4, 2))  # which loads the kernels
        for shape in SHAPES:
            seconds = {library: worker.call(measure, library, shape) for library, worker in pool.items()}
            cells = []
            for call, ours in enumerate(seconds["gpukm"]):
                theirs, peer = min((seconds[peer][call], peer) for peer in peers)
                ratios[call].append(theirs / ours)
                cells += [figure(ours), peer, f"{figure(theirs / ours)}x"]
            title = f"{shape.n:,} x {shape.d} {shape.dtype}" + ", weighted" * shape.weighted
            print_row(title, f"{shape.k:,}", *cells)
    fit, predict = (f"{figure(geometric_mean(column))}x" for column in ratios)
    print_row("Geometric mean", "", "", "", fit, "", "", predict)
