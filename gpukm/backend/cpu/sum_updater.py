"""Moves a block's changed rows between the exact sums, from any number of threads."""

from __future__ import annotations

import threading

import numpy as np

from gpukm.backend.arithmetic.exact import LANES
from gpukm.backend.arithmetic.limbs import LimbSums
from gpukm.backend.cpu import exact
from gpukm.backend.cpu.rows import NO_FLOATS, aligned_zeros, rows_of
from gpukm.backend.types import Array, Block, RowState

QUEUE_LENGTH = 1024  # changed rows are listed this many at a time, so that they can be prefetched


class SumUpdater:
    def __init__(self, block: Block, state: RowState, sums: LimbSums) -> None:
        self._block = block
        self._rows = rows_of(block)
        self._state = state
        self._sums = sums
        self._private_counts: dict[int, Array] = {}

    def update_clusters(self, rows: slice, clusters: slice, counts: Array | None = None) -> None:
        """Update these clusters' sums alone. Threads that take different clusters can share the sums."""
        exact.accumulate(
            self._rows,
            NO_FLOATS if self._block.weights is None else self._block.weights,
            self._state.labels,
            self._state.counted,
            self._sums.grid.units,
            self._sums.counts if counts is None else counts,
            np.empty(QUEUE_LENGTH, np.int32),
            rows.start,
            rows.stop,
            (clusters.start, clusters.stop),
        )

    def update_rows(self, rows: slice) -> None:
        """Update every cluster, in this thread's own copy of the sums. Call `merge` when all are done."""
        counts = self._sums.counts
        is_only_thread = rows.stop - rows.start == self._block.n_rows
        # A private copy is padded to whole vectors, which repays its cost on a long block.
        if not is_only_thread or self._block.n_rows > 8 * counts.size:
            counts = self._private_copy()
        self.update_clusters(rows, slice(0, len(counts)), counts)

    def _private_copy(self) -> Array:
        thread = threading.get_ident()
        if thread not in self._private_counts:
            n_clusters, n_limbs, width = self._sums.counts.shape
            padded_shape = n_clusters, n_limbs, width + -width % LANES
            self._private_counts[thread] = aligned_zeros(padded_shape, np.int64)
        return self._private_counts[thread]

    def merge(self) -> None:
        counts = self._sums.counts
        for private in self._private_counts.values():
            counts += private[:, :, : counts.shape[2]]
