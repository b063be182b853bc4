"""Moves a block's changed rows between the exact sums, from any number of threads."""

from __future__ import annotations

import threading

import numpy as np

from gpukm.backend.cpu import exact
from gpukm.backend.cpu.rows import NO_FLOATS, aligned_zeros, rows_of
from gpukm.backend.exact import LANES
from gpukm.backend.limbs import Grid
from gpukm.backend.types import Array, Block, RowState


class SumUpdater:
    def __init__(self, block: Block, state: RowState, grid: Grid, sums: Array) -> None:
        weights = NO_FLOATS if block.weights is None else block.weights
        self._inputs = rows_of(block), weights, state.labels, state.counted, grid.units
        self._sums, self._n_rows = sums, block.n_rows
        self._private: dict[int, Array] = {}

    def move_within(self, sums: Array, span: slice, clusters: slice) -> None:
        queue = np.empty(1024, np.int32)
        exact.accumulate(*self._inputs, sums, queue, span.start, span.stop, (clusters.start, clusters.stop))

    def move(self, span: slice) -> None:
        """Use a thread's own padded sums, which `merge` adds, unless a short block comes whole."""
        sums, thread = self._sums, threading.get_ident()
        if span.stop - span.start < self._n_rows or self._n_rows > 8 * sums.size:
            if thread not in self._private:
                n_clusters, n_limbs, width = sums.shape
                self._private[thread] = aligned_zeros((n_clusters, n_limbs, width + -width % LANES), np.int64)
            sums = self._private[thread]
        self.move_within(sums, span, slice(0, len(sums)))

    def merge(self) -> None:
        for private in self._private.values():
            self._sums += private[:, :, : self._sums.shape[2]]
