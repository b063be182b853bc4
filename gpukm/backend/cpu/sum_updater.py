"""Moves a block's changed rows between the exact sums, on any number of threads."""

from __future__ import annotations

import threading
from functools import partial

import numpy as np

from gpukm.backend import costs
from gpukm.backend.arithmetic.exact import LANES
from gpukm.backend.arithmetic.limbs import LimbSums
from gpukm.backend.array.changes import Changes, changes
from gpukm.backend.cpu import exact, threads
from gpukm.backend.cpu.rows import NO_FLOATS, aligned_zeros, rows_of
from gpukm.backend.types import Array, Block, RowState
from gpukm.utils.spans import spans

QUEUE_LENGTH = 1024  # changed rows are listed this many at a time, so that they can be prefetched
MAX_SORTED_ROWS = 1 << 18


class SumUpdater:
    """For small sums. Each thread adds rows in their own order to its own copy."""

    def __init__(self, block: Block, state: RowState, sums: LimbSums) -> None:
        self._block = block
        self._rows = rows_of(block)
        self._state = state
        self._sums = sums
        self._private_counts: dict[int, Array] = {}

    def update(self, rows: slice) -> None:
        """Call `merge` when all rows are done."""
        counts = self._sums.counts
        is_only_thread = rows.stop - rows.start == self._block.n_rows
        # A private copy is padded to whole vectors, which repays its cost on a long block.
        if not is_only_thread or self._block.n_rows > 8 * counts.size:
            counts = self._private_copy()
        exact.accumulate(
            self._rows,
            NO_FLOATS if self._block.weights is None else self._block.weights,
            self._state.labels,
            self._state.counted,
            self._sums.grid.units,
            counts,
            np.empty(QUEUE_LENGTH, np.int32),
            rows.start,
            rows.stop,
        )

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


def update_by_cluster(block: Block, state: RowState, sums: LimbSums) -> None:
    """For large sums.

    Rows go cluster by cluster, which keeps the sums in cache and lets threads share them.
    """
    rows = rows_of(block)
    cycles = costs.sum_cycles(sums.grid.n_limbs, rows.n_features)

    def add(changed: Changes, task: slice) -> None:
        exact.accumulate_sorted(
            rows,
            changed.rows[task],
            changed.labels[task],
            changed.weights[task],
            block.weights is None,
            sums.grid.units,
            sums.counts,
            np.empty(2 * exact.RUN_ROWS, np.int64),
            aligned_zeros(2 * exact.RUN_ROWS * LANES, np.float64),
        )

    for span in spans(block.n_rows, MAX_SORTED_ROWS):
        changed = changes(block, state, span).by_cluster()
        threads.run(
            partial(add, changed), changed.whole_clusters(threads.split(len(changed.rows), cycles, 2))
        )
    state.counted[:] = state.labels
