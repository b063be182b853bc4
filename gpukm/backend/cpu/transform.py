"""All distances from narrow rows to all centres. For wide rows a matrix product is quicker."""

from __future__ import annotations

import numpy as np

from gpukm.backend.arithmetic.exact import LANES
from gpukm.backend.cpu.jit import compiled
from gpukm.backend.cpu.rows import Rows, aligned_zeros, locate, read, row_scale
from gpukm.backend.cpu.vector import convert, load, multiply_add, peek, splat, sqrt, store, store_first

CENTERS_AT_ONCE = 32
ROWS_AT_ONCE = 16


def by_column(centers: np.ndarray) -> np.ndarray:
    """Centres as (runs, d, CENTERS_AT_ONCE), padded with zeros."""
    padded = np.zeros((len(centers) + -len(centers) % CENTERS_AT_ONCE, centers.shape[1]))
    padded[: len(centers)] = centers
    columns = aligned_zeros(padded.size, np.float64).reshape(-1, centers.shape[1], CENTERS_AT_ONCE)
    columns[:] = padded.reshape(-1, CENTERS_AT_ONCE, centers.shape[1]).transpose(0, 2, 1)
    return columns


@compiled
def transform(
    rows: Rows,
    columns: np.ndarray,
    widened: np.ndarray,
    single: np.ndarray,
    double: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Write to `single` or `double`, whichever has rows. `widened` is (ROWS_AT_ONCE, d + LANES) scratch."""
    n_features, n_clusters, stride = rows.n_features, max(single.shape[1], double.shape[1]), widened.shape[1]
    for first in range(start, stop, ROWS_AT_ONCE):
        n_rows = min(stop - first, ROWS_AT_ONCE)
        for row in range(n_rows):
            address, scale = locate(rows, first + row), row_scale(rows, first + row)
            for column in range(0, n_features, LANES):
                store(widened, row * stride + column, read(rows, address, column, LANES) * scale)
        for center in range(0, n_clusters, CENTERS_AT_ONCE):
            for row in range(n_rows):
                squared = splat(0.0, CENTERS_AT_ONCE)
                for column in range(n_features):
                    targets = load(columns, center * n_features + column * CENTERS_AT_ONCE, CENTERS_AT_ONCE)
                    difference = targets - peek(widened, row * stride + column)
                    squared = multiply_add(difference, difference, squared)
                place = (first + row) * n_clusters + center
                if len(single):
                    store_first(single, place, n_clusters - center, convert(sqrt(squared), np.float32))
                else:
                    store_first(double, place, n_clusters - center, sqrt(squared))
