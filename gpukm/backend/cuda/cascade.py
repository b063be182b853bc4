"""Sends a block's rows through the screens, each of which leaves the next only what it is unsure of."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpukm.backend.cuda import screen_kernels
from gpukm.backend.cuda.card import Card
from gpukm.backend.cuda.device import Gpu
from gpukm.backend.cuda.grids import n_steps, padded
from gpukm.backend.cuda.launch import Launch, width
from gpukm.backend.cuda.tables import GpuCenters, first_error, second_error
from gpukm.backend.cuda.tiles import NARROW, ON_CHIP, Tile, depth_for, is_sifted, ranks_for, second_tile
from gpukm.backend.types import Array, Block, Groups, RowState

# How many rows reach `screen`, `rescreen`, `sift` and `search`. Without `sift`, the last is unused.
N_STAGES = 4


class Cascade:
    """One pass over one block. Its methods launch the stages, and are called in the order given here."""

    def __init__(
        self, gpu: Gpu, card: Card, launch: Launch, block: Block, prepared: GpuCenters, state: RowState
    ) -> None:
        """`state.labels` may have several columns, for each row's nearest centres."""
        self._gpu, self._card, self._launch = gpu, card, launch
        self._block, self._centers, self._tables = block, prepared.centers, prepared.tables(block)
        self._n_rows, self._n_features = block.values.shape
        self._padded_d = padded(self._n_features, depth_for(self._n_features))
        self._count = state.labels.size // self._n_rows
        self._stage = 0
        self.counts = gpu.xp.zeros(N_STAGES, np.int32)
        queues = gpu.xp.empty(2 * self._n_rows, np.int32)
        outputs = state.labels.ravel(), state.upper, state.lower
        self._queue_args = *outputs, queues, self.counts, self._n_rows, len(self._centers)

    def queue(self, uses_bounds: bool) -> None:
        """Queue all rows, or only those whose bounds no longer prove their label."""
        size = 1024
        args = *self._queue_args, self._tables.terms, int(uses_bounds)
        self._launch(screen_kernels.filter_by_bounds, n_steps(self._n_rows, size), *args, SIZE=size)

    def screen(self, tile: Tile) -> None:
        programs, slab = self._card.programs(self._n_rows, tile.rows, 64), None
        if self._n_features > ON_CHIP:
            programs, slab = self._slab(tile, self._padded_d)
        n_parts = self._padded_d // tile.depth if slab is None else 0
        self._screen(
            screen_kernels.screen, programs, tile, first_error(self._n_features), slab, PARTS=n_parts
        )

    def settle(self) -> None:
        """Label every row that is still queued."""
        tile = second_tile(self._n_features, self._card.capability)
        # These stages seldom have many rows, and idle programs are not free.
        programs, slab = self._card.programs(self._n_rows, tile.rows, 8), None
        kernels = [screen_kernels.rescreen]
        if self._n_features > NARROW:
            programs, slab = self._slab(tile, 2 * self._padded_d)
        if is_sifted(*self._centers.shape):
            kernels.append(screen_kernels.sift)
        for kernel in kernels:
            self._rescreen(kernel, programs, tile, slab)
        self._search(None, None, 0)

    def settle_by_groups(self, groups: Groups) -> None:
        """Label all rows, each among the centres of its group. This takes the place of all other stages."""
        tile = second_tile(min(self._n_features, 64), self._card.capability)  # groups have few centres
        tile_starts = np.append(0, np.cumsum(-(-np.diff(groups.row_starts) // tile.rows)))
        starts = np.concatenate([groups.row_starts, groups.member_starts, tile_starts]).astype(np.int32)
        group_args = groups.members, self._gpu.to_device(starts), len(tile_starts) - 1
        if self._n_features > NARROW:
            programs, slab = self._slab(tile, 2 * self._padded_d)
            self._rescreen(screen_kernels.rescreen_groups, programs, tile, slab, *group_args)
        else:
            self.queue(uses_bounds=False)
        self._search(*group_args)

    def _rescreen(self, kernel: Any, programs: int, tile: Tile, slab: Array | None, *more: Any) -> None:
        args = second_error(self._n_features), slab, self._tables.lows, self._centers.ravel(), self._count
        self._screen(kernel, programs, tile, *args, *more, RANKS=ranks_for(self._count))

    def _search(self, *group_args: Any) -> None:
        args = *self._stage_args(), self._centers.ravel(), self._count, *group_args
        rows = 16 if self._n_features <= 4 * NARROW else 4  # a long row needs more threads, to be done soon
        programs = self._card.programs(self._n_rows, rows, 8)
        self._launch(screen_kernels.search, programs, *args, ROWS=rows, CENTERS=256 // rows)

    def _slab(self, tile: Tile, n_columns: int) -> tuple[int, Array]:
        """A number of programs, and fp16 scratch for a tile of rows in each."""
        # Slabs take the place of the array code's batches in the workspace.
        affordable = max(16 * self._gpu.batch_elements // (tile.rows * n_columns), 1)
        programs = min(self._card.programs(self._n_rows, tile.rows, 256 // tile.rows), affordable)
        return programs, self._gpu.xp.empty((programs * tile.rows, n_columns), np.float16)

    def _stage_args(self) -> tuple[Any, ...]:
        source = self._block.values, self._block.scales, width(self._n_features)
        return *self._queue_args, *source, self._stage, self._tables.frame.scale

    def _screen(self, kernel: Any, programs: int, tile: Tile, *args: Any, **constants: int) -> None:
        tables = self._tables
        table_args = tables.frame.row_origin, tables.table, tables.terms, width(self._padded_d)
        self._launch(
            kernel,
            programs,
            *self._stage_args(),
            *table_args,
            *args,
            warps=tile.warps,
            stages=tile.stages,
            ROWS=tile.rows,
            CENTERS=tile.centers,
            DEPTH=tile.depth,
            **constants,
        )
        self._stage += 1
