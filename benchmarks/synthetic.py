"""Generated 2-D sets with known clusters, each a round Gaussian of unit deviation.

The gaps are wide enough that the best k-means solution keeps one centre in every cluster.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree


class Clusters(NamedTuple):
    X: np.ndarray
    centers: np.ndarray


def _draw(centers: np.ndarray, shares: np.ndarray, rows: int, seed: int) -> Clusters:
    rng = np.random.default_rng(seed)
    labels = rng.choice(len(centers), rows, p=shares / shares.sum())
    return Clusters(centers[labels] + rng.standard_normal((rows, 2)), centers)


def _scatter(k: int, gap: float, seed: int) -> np.ndarray:
    """Drop k points in a square, none within `gap` of another. The square is tight, so many are close."""
    rng = np.random.default_rng([seed, k])
    side = 1.35 * gap * np.sqrt(k)
    centers = rng.uniform(0, side, (1, 2))
    while len(centers) < k:
        candidate = rng.uniform(0, side, 2)
        if np.linalg.norm(centers - candidate, axis=1).min() >= gap:
            centers = np.vstack([centers, candidate])
    return centers


def overlapping(k: int, rows: int, seed: int = 0) -> Clusters:
    """Clusters of equal size, as little as three deviations apart."""
    return _draw(_scatter(k, 3, seed), np.ones(k), rows, seed)


def unequal(k: int, rows: int, seed: int = 0) -> Clusters:
    """Clusters whose sizes span a factor of 50."""
    return _draw(_scatter(k, 10, seed), np.geomspace(1, 50, k), rows, seed)


def grid(side: int, rows: int, seed: int = 0) -> Clusters:
    centers = 4.5 * np.indices((side, side)).reshape(2, -1).T
    return _draw(centers, np.ones(side**2), rows, seed)


def curve(k: int, rows: int, seed: int = 0) -> Clusters:
    """Clusters along a sine wave, where a spare centre cannot drift past its neighbours."""
    x = 5.0 * np.arange(k)
    return _draw(np.column_stack([x, 20 * np.sin(x / 25)]), np.ones(k), rows, seed)


SETS: dict[str, Callable[[], Clusters]] = {
    "overlapping-15": partial(overlapping, 15, 5_000),
    "overlapping-50": partial(overlapping, 50, 15_000),
    "unequal-20": partial(unequal, 20, 8_000),
    "unequal-60": partial(unequal, 60, 60_000),
    "grid-36": partial(grid, 6, 5_000),
    "grid-100": partial(grid, 10, 100_000),
    "curve-30": partial(curve, 30, 4_000),
    "curve-100": partial(curve, 100, 100_000),
}


def centroid_index(found: np.ndarray, true: np.ndarray) -> int:
    """Count the centres that are nearest to none of the other set, in the worse direction.

    Zero means every cluster was found. The measure is Fränti, Rezaei and Zhao's (2014).
    """
    return max(len(a) - len(set(KDTree(a).query(b)[1])) for a, b in [(found, true), (true, found)])
