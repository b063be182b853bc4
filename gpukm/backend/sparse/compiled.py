"""`Kernels` for CSR rows, compiled by Numba."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukm.backend.arithmetic.exact import LANES
from gpukm.backend.arithmetic.limbs import LimbSums
from gpukm.backend.arithmetic.screen import FLOAT64_UNIT, relative_error
from gpukm.backend.array.changes import changes
from gpukm.backend.array.groups import nearest_by_group
from gpukm.backend.cpu import threads
from gpukm.backend.cpu.rows import NO_FLOATS, aligned_zeros
from gpukm.backend.protocols import Kernels
from gpukm.backend.sparse import loops
from gpukm.backend.sparse.array import MAX_EXACT_NONZEROS, SparseArrayKernels, SparseCenters
from gpukm.backend.types import (
    Array,
    Block,
    Groups,
    MagnitudeRange,
    PreparedCenters,
    Rounding,
    RowState,
    StoredRows,
)
from gpukm.utils.lazy import lazy_property

NO_PARTS = np.empty((0, 3))
# Listing a centre's non-zeros pays if it has at most this share of the columns.
MAX_LISTED_SHARE = 1 / 16

_arrays = SparseArrayKernels()


def _rows_of(block: Block) -> loops.Rows:
    values = block.values
    scales = NO_FLOATS if block.scales is None else block.scales
    return loops.Rows(values.indptr, values.indices, values.data, scales)


def _mean_row_size(block: Block) -> float:
    return len(block.values.data) / block.n_rows


class CompiledCenters(SparseCenters):
    def __init__(self, centers: Array, previous: PreparedCenters | None) -> None:
        super().__init__(centers)
        k, n_features = centers.shape
        # The centres transposed, so that a stored value meets all of them in one run of memory.
        if isinstance(previous, CompiledCenters):
            self._panel: Array = previous._panel  # new memory would cost more than filling it
        else:
            self._panel = aligned_zeros((n_features, k + -k % LANES), np.float64)
        self._is_in_panel = np.zeros(n_features, bool)

    @lazy_property
    def measured(self) -> tuple[loops.Centers, Array]:
        """The centres as the loops read them, and the `split_lengths` of each."""
        dense = self.centers
        k, n_features = dense.shape
        tasks = threads.split(k, n_features)
        lengths = np.empty(k)
        counts = np.empty(k, np.int64)
        parts = np.empty((k, 3))
        threads.run(lambda task: loops.measure(dense, lengths, counts, parts, task.start, task.stop), tasks)
        is_listed = counts <= max(MAX_EXACT_NONZEROS, MAX_LISTED_SHARE * n_features)
        indptr = np.concatenate([[0], (counts * is_listed).cumsum()])
        indices = np.empty(indptr[-1], np.int64)
        view = loops.Centers(
            dense, lengths, counts, indptr, indices, np.empty(len(indices)), np.arange(n_features)
        )
        threads.run(lambda task: loops.compress(view, task.start, task.stop), tasks)
        return view, parts

    def panel_for(self, block: Block) -> Array:
        """The panel, filled at least for the columns that this block uses."""
        panel = self._panel
        is_needed = np.full(len(panel), len(block.values.data) > panel.size // 8)
        if not is_needed[0]:
            is_needed[block.values.indices] = True
        columns = np.flatnonzero(is_needed & ~self._is_in_panel)
        tasks = threads.split(len(columns), 4 * panel.shape[1])
        threads.run(lambda task: loops.fill_panel(self.centers, panel, columns[task]), tasks)
        self._is_in_panel |= is_needed
        return panel


class SparseNumbaKernels:
    """See `Kernels` for what each method does. `dense` serves whatever is not rows."""

    def __init__(self, dense: Kernels) -> None:
        self._dense = dense

    def workspace_bytes(self, n_clusters: int, n_features: int) -> int:
        return _arrays.workspace_bytes(n_clusters, n_features)

    def load(self, values: StoredRows) -> StoredRows:
        return _arrays.load(values)

    def pick(self, block: Block, rows: Array) -> Block:
        return _arrays.pick(block, rows)

    def magnitudes(self, block: Block) -> MagnitudeRange:
        return _arrays.magnitudes(block)

    def prepare_centers(self, centers: Array, previous: PreparedCenters | None = None) -> PreparedCenters:
        return CompiledCenters(centers, previous)

    def assign(
        self, block: Block, prepared: PreparedCenters, state: RowState, sums: LimbSums | None = None
    ) -> None:
        state.labels[:] = self.nearest(block, prepared, 1)[:, 0]
        if sums is not None:
            self.accumulate(block, state, sums)

    def nearest(
        self,
        block: Block,
        prepared: PreparedCenters,
        count: int,
        validate: Callable[[], object] | None = None,
        groups: Groups | None = None,
    ) -> Array:
        if groups:
            return nearest_by_group(self, block, prepared, count, groups, np)
        assert isinstance(prepared, CompiledCenters)
        if validate:
            validate()
        rows = _rows_of(block)
        centers, _ = prepared.measured
        panel = prepared.panel_for(block)
        labels = np.empty((block.n_rows, count), np.int32)
        error = relative_error(len(panel), FLOAT64_UNIT)
        scratch_length = LANES + panel.shape[1] + count

        def run(task: slice) -> None:
            loops.nearest(
                rows, centers, panel, error, labels, np.empty(scratch_length), task.start, task.stop
            )

        cycles = (_mean_row_size(block) + 8) * (8 + scratch_length / 2)
        threads.run(run, threads.split(block.n_rows, cycles, tasks_per_core=8))
        return labels

    def transform(self, block: Block, prepared: PreparedCenters, dtype: np.dtype[Any]) -> Array:
        return _arrays.transform(block, prepared, dtype)

    def distances(
        self,
        block: Block,
        prepared: PreparedCenters,
        labels: Array,
        rows: Array | None = None,
        in_fixed_order: bool = False,
    ) -> Array:
        assert isinstance(prepared, CompiledCenters)
        source = _rows_of(block)
        centers, parts = prepared.measured
        parts = NO_PARTS if in_fixed_order else parts
        labels = np.ascontiguousarray(labels, np.int32)
        picks = np.arange(len(labels)) if rows is None else np.ascontiguousarray(rows, np.int64)
        result = np.empty(len(labels))

        def run(task: slice) -> None:
            loops.distances(source, centers, parts, labels[task], picks[task], result[task], np.empty(LANES))

        threads.run(run, threads.split(len(labels), 100 + 20 * _mean_row_size(block)))
        return result

    def total(self, values: Array) -> int:
        return self._dense.total(values)

    def accumulate(self, block: Block, state: RowState, sums: LimbSums) -> None:
        # Rows go cluster by cluster, which keeps the sums in cache and lets no two threads share any.
        rows, labels, weights = changed = changes(block, state, slice(0, block.n_rows)).by_cluster()
        tasks = threads.split(len(rows), 10 * sums.grid.n_limbs * (1 + _mean_row_size(block)))
        source = _rows_of(block)

        def run(task: slice) -> None:
            loops.accumulate(source, rows[task], labels[task], weights[task], sums.grid.units, sums.counts)

        threads.run(run, changed.whole_clusters(tasks))
        state.counted[:] = state.labels

    def move_centers(
        self, sums: LimbSums, centers: Array, prior_weights: Array | None, rounding: Rounding
    ) -> tuple[Array, Array]:
        return self._dense.move_centers(sums, centers, prior_weights, rounding)
