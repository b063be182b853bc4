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
MAX_KEPT_BYTES = 1 << 23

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


def _layout(n_rows: int, n_clusters: int, n_features: int, count: int) -> dict[str, tuple[int, type]]:
    """The length and type of each field. Lengths leave room for vectors that run past the end."""
    rows = n_rows + 2 * TILE
    centers = n_clusters + TILE
    columns = n_features + 4 * WIDEST_READ
    return {
        "active": (rows, np.int32),
        "keys": (rows, np.int32),
        "grouped": (rows, np.int32),
        "group_starts": (max(centers, n_rows // MAX_RADIUS_BANDS + 1), np.int32),
        "addresses": (TILE, np.int64),
        "row_scales": (TILE, np.float64),
        "lines": (TILE * (columns // 8 + 1), np.int64),
        "packed": (16 * WIDEST_READ, np.float32),
        "staged": (TILE * columns, np.float32),
        "row_codes": (4 * columns, np.int32),
        "codes": (TILE * columns // 4, np.int32),
        "lanes": (7 * TILE, np.float32),
        "chosen": (centers, np.int32),
        "gaps": (centers, np.float32),
        "scores": (TILE * (n_clusters + GROUP), np.float32),
        "marks": (centers, np.int64),
        "marked_centers": (centers, np.int32),
        "leading_scores": (TILE * count, np.float32),
        "leaders": (TILE * count, np.int32),
        "nearest": (TILE * (count + 1), np.int32),
        "nearest_squared": (TILE * (count + 1), np.float64),
    }


def workspace_bytes(n_clusters: int, n_features: int) -> int:
    layout = _layout(MAX_TASK_ROWS, n_clusters, n_features, 1)
    return sum(length * np.dtype(dtype).itemsize for length, dtype in layout.values())


class Workspaces(threading.local):
    """A workspace for each thread, which grows to the largest need that it has met."""

    _capacity: tuple[int, ...] = (0, 0, 0, 0)
    _workspace: Workspace

    def get(self, n_rows: int, n_clusters: int, n_features: int, count: int) -> Workspace:
        capacity = tuple(map(max, (n_rows, n_clusters, n_features, count), self._capacity))
        if capacity != self._capacity:
            fields = {name: aligned_zeros(*entry) for name, entry in _layout(*capacity).items()}
            self._workspace = Workspace(**fields)
            self._capacity = capacity
        return self._workspace


_kept = Workspaces()


def workspaces_for(n_clusters: int, n_features: int, count: int) -> Workspaces:
    """Workspaces of a usual size are kept for the whole process.

    Larger ones go when the caller drops them.
    """
    is_usual = 4 * TILE * (n_clusters + 3 * n_features + 5 * count) <= MAX_KEPT_BYTES
    return _kept if is_usual else Workspaces()
