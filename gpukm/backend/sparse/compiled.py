"""The sparse backend on compiled kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpukm.backend.cpu import compiled_backend, threads
from gpukm.backend.cpu.rows import aligned_zeros
from gpukm.backend.exact import LANES
from gpukm.backend.limbs import Grid
from gpukm.backend.screen import FLOAT64_UNIT, relative_error
from gpukm.backend.sparse import kernels
from gpukm.backend.sparse.array import MAX_EXACT_NONZEROS, SparseBackend
from gpukm.backend.types import Array, Block, Move, PreparedCenters

NO_SCALES = np.empty(0)
NO_PARTS = np.empty((0, 3))
# Listing a centre's non-zeros pays if it has at most this share of the columns.
MAX_LISTED_SHARE = 1 / 16


def _rows_of(block: Block) -> kernels.Rows:
    values = block.values
    return kernels.Rows(
        values.indptr, values.indices, values.data, NO_SCALES if block.scales is None else block.scales
    )


def _mean_row_size(block: Block) -> float:
    return len(block.values.data) / block.n_rows


class CompiledCenters:
    """What kernels need to know of a set of centres."""

    def __init__(self, dense: np.ndarray) -> None:
        self.dense, (k, n_features) = dense, dense.shape
        tasks = threads.split(k, n_features)
        lengths, counts, parts = np.empty(k), np.empty(k, np.int64), np.empty((k, 3))
        self.split_lengths = parts
        threads.run(lambda task: kernels.measure(dense, lengths, counts, parts, task.start, task.stop), tasks)
        is_listed = counts <= max(MAX_EXACT_NONZEROS, MAX_LISTED_SHARE * n_features)
        indptr = np.concatenate([[0], (counts * is_listed).cumsum()])
        listed = np.empty(indptr[-1], np.int64), np.empty(indptr[-1])
        self.view = kernels.Centers(dense, lengths, counts, indptr, *listed, np.arange(n_features))
        threads.run(lambda task: kernels.compress(self.view, task.start, task.stop), tasks)
        self.lengths, self.is_in_panel = lengths, np.zeros(n_features, bool)


class CompiledSparseBackend(SparseBackend):
    centers_class = CompiledCenters

    def __init__(self) -> None:
        self.dense = compiled_backend()
        self._panel_memory = np.empty(0)

    def _panel(self, known: CompiledCenters, block: Block) -> np.ndarray:
        """The centres transposed, so that a stored value meets all of them in one run of memory."""
        k, n_features = known.dense.shape
        width = k + -k % LANES
        if len(self._panel_memory) < n_features * width:
            self._panel_memory = aligned_zeros(n_features * width, np.float64)
        panel = self._panel_memory[: n_features * width].reshape(n_features, width)
        is_needed = np.full(n_features, len(block.values.data) > width * n_features // 8)
        if not is_needed[0]:
            is_needed[block.values.indices] = True
        columns = np.flatnonzero(is_needed & ~known.is_in_panel)
        tasks = threads.split(len(columns), 4 * width)
        threads.run(lambda task: kernels.fill_panel(known.dense, panel, columns[task]), tasks)
        known.is_in_panel |= is_needed
        return panel

    def nearest(self, block: Block, targets: PreparedCenters, count: int) -> Array:
        known, rows = self._known(targets.centers), _rows_of(block)
        panel, labels = self._panel(known, block), np.empty((block.n_rows, count), np.int32)
        error, room = relative_error(len(panel), FLOAT64_UNIT), LANES + panel.shape[1] + count

        def run(task: slice) -> None:
            kernels.nearest(rows, known.view, panel, error, labels, np.empty(room), task.start, task.stop)

        threads.run(run, threads.split(block.n_rows, (_mean_row_size(block) + 8) * (8 + room / 2), 8))
        return labels

    def _distances(self, block: Block, centers: Array, labels: Array, rows: Array, parts: Array) -> Array:
        source, view, result = _rows_of(block), self._known(centers).view, np.empty(len(labels))
        labels, rows = np.ascontiguousarray(labels, np.int32), np.ascontiguousarray(rows, np.int64)
        threads.run(
            lambda t: kernels.distances(source, view, parts, labels[t], rows[t], result[t], np.empty(LANES)),
            threads.split(len(labels), 100 + 20 * _mean_row_size(block)),
        )
        return result

    def exact_distances(self, block: Block, centers: Array, labels: Array, rows: Array) -> Array:
        return self._distances(block, centers, labels, rows, NO_PARTS)

    def distances(self, block: Block, centers: Array, labels: Array, rows: Array | None = None) -> Array:
        rows = np.arange(len(labels)) if rows is None else rows
        return self._distances(block, centers, labels, rows, self._known(centers).split_lengths)

    def _add_rows(
        self, block: Block, rows: Array, labels: Array, weights: Array, grid: Grid, sums: Array
    ) -> None:
        # Rows go cluster by cluster, which keeps the sums in cache and lets no two threads share any.
        order = labels.argsort(kind="stable")
        source, (rows, labels, weights) = _rows_of(block), (part[order] for part in (rows, labels, weights))
        tasks = threads.split(len(rows), 10 * grid.n_limbs * (1 + _mean_row_size(block)))
        edges = [*labels.searchsorted([labels[task.start] for task in tasks]), len(rows)]
        threads.run(
            lambda t: kernels.accumulate(source, rows[t], labels[t], weights[t], grid.units, sums),
            list(map(slice, edges, edges[1:])),
        )

    def move(self, *arguments: Any) -> Move:
        return self.dense.move(*arguments)  # which scans the columns faster than they could be packed
