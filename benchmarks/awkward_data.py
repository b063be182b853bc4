"""Generated data on which a careless start goes badly wrong. The benchmark and the tests share them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    X: np.ndarray
    k: int
    weights: np.ndarray | None = None


def _blobs(rng: np.random.Generator, n_rows: int, n_features: int, n_blobs: int) -> np.ndarray:
    means = rng.uniform(-10, 10, (n_blobs, n_features))
    return means[rng.integers(n_blobs, size=n_rows)] + rng.standard_normal((n_rows, n_features))


def _with_rows(rng: np.random.Generator, X: np.ndarray, rows: np.ndarray) -> np.ndarray:
    X[rng.choice(len(X), len(rows), replace=False)] = rows
    return X


def lone_outliers(rng: np.random.Generator, n_rows: int) -> Problem:
    far = np.array([[1e5, 0, 0, 0], [2e5, 0, 0, 0], [3e5, 1e5, 0, 0]])
    return Problem(_with_rows(rng, rng.standard_normal((n_rows, 4)), far), 6)


def paired_outliers(rng: np.random.Generator, n_rows: int) -> Problem:
    far = np.repeat(1e4 * rng.standard_normal((4, 6)), 2, axis=0) + rng.standard_normal((8, 6))
    return Problem(_with_rows(rng, _blobs(rng, n_rows, 6, 8), far), 12)


def wide_outliers(rng: np.random.Generator, n_rows: int) -> Problem:
    """Rows of every distance from the rest, among many columns."""
    far = np.geomspace(100, 1e5, 6)[:, None] * rng.standard_normal((6, 64))
    return Problem(_with_rows(rng, rng.standard_normal((n_rows // 2, 64)), far).astype(np.float32), 24)


def small_far_groups(rng: np.random.Generator, n_rows: int) -> Problem:
    far = np.repeat(300 * rng.standard_normal((10, 5)), rng.integers(3, 30, 10), axis=0)
    return Problem(_with_rows(rng, _blobs(rng, n_rows, 5, 10), far + rng.standard_normal(far.shape)), 20)


def one_bad_cell(rng: np.random.Generator, n_rows: int) -> Problem:
    X = _blobs(rng, n_rows, 8, 10)
    X[rng.integers(n_rows), 3] = 9999
    return Problem(X, 11)


def no_data_values(rng: np.random.Generator, n_rows: int) -> Problem:
    X = _blobs(rng, n_rows, 5, 8)
    X[rng.random(X.shape) < 2e-4] = -9999
    return Problem(X, 16)


def cauchy(rng: np.random.Generator, n_rows: int) -> Problem:
    return Problem(rng.standard_cauchy((n_rows, 8)), 30)


def lognormal(rng: np.random.Generator, n_rows: int) -> Problem:
    return Problem(rng.lognormal(0, 2.5, (n_rows, 4)), 20)


def repeated_rows(rng: np.random.Generator, n_rows: int) -> Problem:
    """A few rows make up most of the data, as the background of a picture does."""
    distinct = _blobs(rng, 2000, 3, 40)
    return Problem(distinct[np.minimum(rng.zipf(1.8, n_rows), len(distinct)) - 1], 25)


def sorted_rows(rng: np.random.Generator, n_rows: int) -> Problem:
    X = _blobs(rng, n_rows, 6, 30)
    return Problem(X[X[:, 0].argsort()], 30)


def skewed_weights(rng: np.random.Generator, n_rows: int) -> Problem:
    return Problem(_blobs(rng, n_rows, 4, 12), 16, rng.pareto(0.7, n_rows) * (rng.random(n_rows) < 0.8))


MAKERS: dict[str, Callable[[np.random.Generator, int], Problem]] = {
    maker.__name__.replace("_", "-"): maker
    for maker in (
        lone_outliers,
        paired_outliers,
        wide_outliers,
        small_far_groups,
        one_bad_cell,
        no_data_values,
        cauchy,
        lognormal,
        repeated_rows,
        sorted_rows,
        skewed_weights,
    )
}


def problem(name: str, n_rows: int, seed: int = 0) -> Problem:
    return MAKERS[name](np.random.default_rng(seed), n_rows)


def cost(problem: Problem, centers: np.ndarray) -> float:
    """By direct differences, as expanding the square would cancel beside such outliers."""
    from scipy.spatial.distance import cdist

    squared = cdist(problem.X, centers, "sqeuclidean").min(axis=1)
    return float(squared.sum() if problem.weights is None else squared @ problem.weights)
