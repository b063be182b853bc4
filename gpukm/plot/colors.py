"""Give each cluster a colour."""

import numpy as np
from matplotlib import colormaps
from scipy.spatial import KDTree

# Ten strong colours, their pale forms, and a near black for the rows that have no cluster.
PALETTE = np.vstack([colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)]), [0.1, 0.1, 0.1, 1]])
NO_CLUSTER = len(PALETTE) - 1


def choose_colors(centers: np.ndarray) -> np.ndarray:
    """Give each of the (2, k) centres a place in PALETTE. Past ten, neighbours are kept apart in hue."""
    k = centers.shape[1]
    if k <= 10:
        return np.arange(k, dtype=np.uint8)
    spread = np.ptp(centers, axis=1)
    places = centers.T / np.where(spread > 0, spread, 1)
    distances, neighbours = KDTree(places).query(places, min(k, 40))
    colors = np.zeros(k, dtype=np.uint8)
    for i in range(1, k):
        earlier = neighbours[i] < i
        clash = np.bincount(colors[neighbours[i, earlier]], 1 / (distances[i, earlier] ** 2 + 1e-9), 20)
        colors[i] = np.argmin(clash + 0.5 * np.roll(clash, 10))
    return colors


def darker(colors: np.ndarray, share: float) -> np.ndarray:
    return colors * [1 - share, 1 - share, 1 - share, 1]
