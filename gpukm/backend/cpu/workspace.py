"""Scratch memory for the assignment kernel. Each thread keeps its own between calls."""

from __future__ import annotations

import threading
from typing import NamedTuple

import numpy as np

from gpukm.backend.cpu.panel import TILE
from gpukm.backend.cpu.rows import WIDEST_READ, aligned_zeros

GROUP = 4  # centres that are scored together
MAX_TASK_ROWS = 1 << 17
MAX_RADIUS_BANDS = 16
MAX_KEPT_BYTES = 1 << 25

# Rows of `Workspace.lanes`, which holds one float32 for each row of the tile.
SQUARED, STEPS, RESIDUALS, MARGINS, UPPER, LOWER, SKIPPED = range(0, 7 * TILE, TILE)


class Workspace(NamedTuple):
    active: np.ndarray  # int32: the task's rows that need scoring
    keys: np.ndarray  # int32: the group of each active row
    grouped: np.ndarray  # int32: the active rows, by group
    group_starts: np.ndarray  # int32
    addresses: np.ndarray  # int64: where the tile's rows are
    row_scales: np.ndarray  # float64
    lines: np.ndarray  # int64: the cache lines of the next tile
    packed: np.ndarray  # float32: a run of columns, row after row
    staged: np.ndarray  # float32 (d, TILE): the tile's rows in the frame
    row_codes: np.ndarray  # int32 (16, d / 4): some rows as unsigned bytes
    codes: np.ndarray  # int32 (d / 4, TILE): all rows as unsigned bytes
    lanes: np.ndarray  # float32 (7, TILE)
    chosen: np.ndarray  # int32: the centres to score
    gaps: np.ndarray  # float32: squared distances from one centre to the others
    scores: np.ndarray  # float32 (chosen, TILE)
    marks: np.ndarray  # int64: bit sets of centres or of rows
    marked_centers: np.ndarray  # int32: the centre of each set of rows
    leading_scores: np.ndarray  # float32 (count, TILE)
    leaders: np.ndarray  # int32 (count, TILE): the centres with those scores
    nearest: np.ndarray  # int32 (TILE, count + 1): centres in order of exact distance
    nearest_squared: np.ndarray  # float64 (TILE, count + 1)


def _layout(n_rows: int, n_clusters: int, n_features: int, count: int) -> Workspace:
    centers, columns = n_clusters + TILE, n_features + 4 * WIDEST_READ
    sizes = [
        *[(n_rows + 2 * TILE, np.int32)] * 3,
        (max(centers, n_rows // MAX_RADIUS_BANDS + 1), np.int32),
        (TILE, np.int64),
        (TILE, np.float64),
        (TILE * (columns // 8 + 1), np.int64),
        (16 * WIDEST_READ, np.float32),
        (TILE * columns, np.float32),
        (4 * columns, np.int32),
        (TILE * columns // 4, np.int32),
        (7 * TILE, np.float32),
        (centers, np.int32),
        (centers, np.float32),
        (TILE * (n_clusters + GROUP), np.float32),
        (centers, np.int64),
        (centers, np.int32),
        (TILE * count, np.float32),
        (TILE * count, np.int32),
        (TILE * (count + 1), np.int32),
        (TILE * (count + 1), np.float64),
    ]
    return Workspace(*sizes)  # type: ignore[arg-type]


def workspace_bytes(n_clusters: int, n_features: int) -> int:
    return sum(size * dtype().itemsize for size, dtype in _layout(MAX_TASK_ROWS, n_clusters, n_features, 1))


class _Kept(threading.local):
    capacity = (0, 0, 0, 0)
    workspace: Workspace


_kept = _Kept()


def workspace_for(n_rows: int, n_clusters: int, n_features: int, count: int) -> Workspace:
    needs = n_rows, n_clusters, n_features, count
    capacity = tuple(map(max, needs, _kept.capacity))
    if capacity == _kept.capacity:
        return _kept.workspace
    workspace = Workspace(*(aligned_zeros(*entry) for entry in _layout(*capacity)))
    if sum(array.nbytes for array in workspace) <= MAX_KEPT_BYTES:
        _kept.workspace, _kept.capacity = workspace, capacity  # type: ignore[assignment]
    return workspace
