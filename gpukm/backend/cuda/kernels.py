"""`Kernels` that launch Triton's. They raise `KernelFault` if one does not build; see `fallback.py`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukm.backend.arithmetic import limbs
from gpukm.backend.arithmetic.limbs import Grid, LimbSums
from gpukm.backend.arithmetic.screen import FLOAT32_UNIT, frame_for, relative_error, sample_step
from gpukm.backend.cuda import exact_kernels, screen_kernels, sum_kernels
from gpukm.backend.cuda.device import Gpu
from gpukm.backend.cuda.launch import Launcher
from gpukm.backend.cuda.tiles import NARROW, PADDING, PANEL, Tile, cascade
from gpukm.backend.protocols import Kernels
from gpukm.backend.types import Array, Block, MagnitudeRange, PreparedCenters, Rounding, RowState
from gpukm.utils.lazy import lazy_property

# What a tensor core's accumulator may lose with each product, as a share of the largest partial sum.
TRUNCATION_PER_FEATURE = 2.0**-22

# Few clusters would queue all rows at a few addresses, so their sums are spread over copies.
SPREAD_COUNTERS = 1 << 18
ROWS_PER_COPY = 1 << 16


def _count(length: int, step: int) -> int:
    return -(-length // step)


def _padded(length: int, step: int) -> int:
    return _count(length, step) * step


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


@dataclass
class DeviceFrame:
    """A frame on the device. Rows' bounds are in its units, so it lasts as long as they do."""

    origin: Array  # float64
    single_origin: Array | None  # the same numbers as float32, if rows can be framed in that
    scale: float

    def origin_for(self, block: Block) -> Array:
        dtype = block.values.dtype
        is_single = block.scales is None and (dtype.itemsize <= 2 or dtype == np.float32)
        return self.single_origin if is_single and self.single_origin is not None else self.origin


@dataclass
class Tables:
    """What `screen_kernels.prepare_centers` writes."""

    frame: DeviceFrame
    has_bounds: bool  # the rows' state is from a pass over the previous centres, in this frame
    singles: Array
    halves: Array | None
    terms: Array


class GpuCenters(PreparedCenters):
    """The tables are made when a screen first needs them, as exact distances need none."""

    def __init__(self, centers: Array, make_tables: Callable[[], Tables]) -> None:
        super().__init__(centers)
        self._make_tables = make_tables
        self.frame: DeviceFrame | None = None  # once there are tables

    @lazy_property
    def tables(self) -> Tables:
        tables = self._make_tables()
        self.frame = tables.frame
        return tables


class TritonKernels:
    """See `Kernels` for what each method does. `arrays` serves those that have no kernel."""

    def __init__(self, gpu: Gpu, arrays: Kernels) -> None:
        self._gpu = gpu
        self._xp = gpu.xp
        self._arrays = arrays
        card = gpu.xp.cuda.Device(gpu.index)
        self._n_processors = card.attributes["MultiProcessorCount"]
        self._capability = int(card.compute_capability)
        self._units: dict[Grid, Array] = {}
        self.launch = Launcher(gpu.xp, self._capability)

    def _programs(self, n_rows: int, rows_each: int, per_processor: int) -> int:
        """The grid of a kernel whose programs stride over the rows."""
        return min(_count(n_rows, rows_each), per_processor * self._n_processors)

    def workspace_bytes(self, n_clusters: int, n_features: int) -> int:
        return self._arrays.workspace_bytes(n_clusters, n_features)

    # Reading rows

    def load(self, values: Array) -> Array:
        return self._arrays.load(values)

    def pick(self, block: Block, rows: Array) -> Block:
        return self._arrays.pick(block, rows)

    def magnitudes(self, block: Block) -> MagnitudeRange:
        n_rows, n_features = block.values.shape
        width = min(_power_of_two(n_features), 128)
        rows = 1024 // width
        found = self._xp.zeros(2, np.int64)
        programs = self._programs(n_rows, rows, 32)
        args = block.values, block.scales, found, n_rows
        self.launch(exact_kernels.magnitudes, programs, *args, D=n_features, ROWS=rows, WIDTH=width)
        largest, smallest = self._gpu.to_host(found).tolist()
        if not largest:
            return MagnitudeRange()
        return MagnitudeRange(*np.array([largest, 2**63 - smallest]).view(np.float64).tolist())

    # Assignment

    def prepare_centers(self, centers: Array, previous: PreparedCenters | None = None) -> PreparedCenters:
        frame = previous.frame if isinstance(previous, GpuCenters) else None
        old_centers = previous.centers if previous and frame else centers
        return GpuCenters(centers, lambda: self._tables(centers, old_centers, frame))

    def _new_frame(self, centers: Array) -> DeviceFrame:
        gpu = self._gpu
        origin, scale = frame_for(gpu.to_host(centers[:: sample_step(len(centers))]))
        with np.errstate(over="ignore"):
            single = origin.astype(np.float32)
        # In this range of scales, what overflows float32 is clamped anyway, and what underflows is tiny.
        fits = np.array_equal(single, origin) and 2.0**-60 <= scale <= 2.0**60
        return DeviceFrame(gpu.to_device(origin), gpu.to_device(single) if fits else None, scale)

    def _tables(self, centers: Array, old_centers: Array, frame: DeviceFrame | None) -> Tables:
        xp = self._xp
        k, n_features = centers.shape
        first = cascade(n_features, self._capability)[0]
        padded_k = _padded(k, first.centers)
        padded_d = _padded(n_features, first.depth)
        tables = Tables(
            frame or self._new_frame(centers),
            has_bounds=frame is not None,
            singles=xp.empty((padded_k // PANEL, padded_d, PANEL), np.float32),
            halves=xp.empty((padded_k, padded_d), np.float16) if first.by_products else None,
            terms=xp.zeros((4, _padded(k, PADDING)), np.float32),
        )
        self.launch(
            screen_kernels.prepare_centers,
            padded_k // PANEL,
            centers,
            old_centers,
            tables.frame.origin,
            tables.frame.scale,
            tables.singles,
            tables.halves,
            tables.terms,
            k,
            _relative_error(first, n_features),
            np.float32(padded_d * TRUNCATION_PER_FEATURE),
            D=n_features,
            PADDED_D=padded_d,
            DEPTH=_power_of_two(first.depth),
        )
        return tables

    def assign(
        self, block: Block, prepared: PreparedCenters, state: RowState, sums: LimbSums | None = None
    ) -> None:
        assert isinstance(prepared, GpuCenters)
        tables = prepared.tables
        n_rows, n_features = block.values.shape
        screens = cascade(n_features, self._capability, block.scales is not None)
        queues = self._xp.empty(2 * n_rows, np.int32)
        counts = self._xp.zeros(len(screens) + 1, np.int32)
        queue_args = state.labels, state.upper, state.lower, queues, counts, n_rows, len(prepared.centers)
        size = 1024
        self.launch(
            screen_kernels.filter_by_bounds,
            _count(n_rows, size),
            *queue_args,
            tables.terms,
            int(tables.has_bounds),
            SIZE=size,
        )
        search_args = *queue_args, block.values, block.scales, prepared.centers, tables.frame.scale
        for stage, tile in enumerate(screens):
            self._screen(block, tables, search_args, stage, tile)
        rows = 16 if n_features <= 4 * NARROW else 2
        self.launch(
            screen_kernels.search,
            self._programs(n_rows, rows, 8),
            *search_args,
            len(screens),
            D=n_features,
            ROWS=rows,
            CENTERS=128 // rows,
        )
        if sums is not None:
            self.accumulate(block, state, sums)

    def _screen(
        self, block: Block, tables: Tables, search_args: tuple[Any, ...], stage: int, tile: Tile
    ) -> None:
        n_rows, n_features = block.values.shape
        padded_d = tables.singles.shape[1]
        # Later stages seldom have many rows, and idle programs are not free.
        programs = self._programs(n_rows, tile.rows, 8 if stage else 64)
        slab = None
        if tile.needs_slab(n_features):
            # Slabs take the place of the array code's batches in the workspace.
            affordable = max(16 * self._gpu.batch_elements // (tile.rows * padded_d), 1)
            programs = min(self._programs(n_rows, tile.rows, 2), affordable)
            slab = self._xp.empty((programs * tile.rows, padded_d), np.float16)
        self.launch(
            screen_kernels.screen,
            programs,
            *search_args,
            stage,
            tables.frame.origin_for(block),
            tables.halves if tile.by_products else tables.singles,
            tables.terms,
            slab,
            _relative_error(tile, n_features),
            warps=tile.warps,
            stages=tile.stages,
            D=n_features,
            PADDED_D=padded_d,
            RANKS=tile.ranks,
            ROWS=tile.rows,
            CENTERS=tile.centers,
            DEPTH=tile.depth,
        )

    def nearest(
        self,
        block: Block,
        prepared: PreparedCenters,
        count: int,
        validate: Callable[[], object] | None = None,
    ) -> Array:
        if count > 1:
            return self._arrays.nearest(block, prepared, count, validate)
        if validate:
            validate()
        state = RowState.new(block.n_rows, self._xp)
        self.assign(block, prepared, state)
        return state.labels[:, None]

    def transform(self, block: Block, prepared: PreparedCenters, dtype: np.dtype[Any]) -> Array:
        return self._arrays.transform(block, prepared, dtype)

    # Exact distances and sums

    def distances(
        self,
        block: Block,
        prepared: PreparedCenters,
        labels: Array,
        rows: Array | None = None,
        in_fixed_order: bool = False,
    ) -> Array:
        xp = self._xp
        size = 128
        result = xp.empty(len(labels))
        self.launch(
            exact_kernels.distances,
            _count(len(labels), size),
            block.values,
            block.scales,
            prepared.centers,
            xp.ascontiguousarray(labels, np.int32),
            None if rows is None else xp.ascontiguousarray(rows, np.int32),
            result,
            np.int64(len(labels)),
            D=prepared.centers.shape[1],
            SIZE=size,
        )
        return result

    def total(self, values: Array) -> int:
        size = 1024
        counts = self._xp.zeros(sum_kernels.ALL_LIMBS, np.int64)
        self.launch(sum_kernels.total, _count(len(values), size), values, counts, len(values), SIZE=size)
        by_limb = self._gpu.to_host(counts).tolist()
        return sum(count << (limbs.LIMB_BITS * limb) for limb, count in enumerate(by_limb))

    def accumulate(self, block: Block, state: RowState, sums: LimbSums) -> None:
        xp = self._xp
        counts, grid = sums
        n_rows, n_features = block.values.shape
        n_copies = max(min(SPREAD_COUNTERS // counts.size, n_rows // ROWS_PER_COPY), 1)
        copies = counts if n_copies == 1 else xp.zeros((n_copies, *counts.shape), np.int64)
        width = min(_power_of_two(n_features + 1), 32)
        span = max(1024 // _power_of_two(_count(n_features, 16)), 32)
        self.launch(
            sum_kernels.accumulate,
            _count(n_rows, span),
            block.values.ravel(),  # flat values are read one to a thread, as the atomics need them
            block.scales,
            block.weights,
            state.labels,
            state.counted,
            xp.empty(n_rows, np.int32),
            copies,
            n_rows,
            n_copies,
            len(counts),
            grid.first,
            grid.n_limbs,
            D=n_features,
            SPAN=span,
            ROWS=512 // width,
            WIDTH=width,
        )
        if n_copies > 1:
            counts += copies.sum(axis=0)

    def move_centers(
        self, sums: LimbSums, centers: Array, prior_weights: Array | None, rounding: Rounding
    ) -> tuple[Array, Array]:
        xp = self._xp
        counts, grid = sums
        if grid not in self._units:
            self._units[grid] = xp.asarray(grid.units, blocking=True)  # other streams will read it
        k, n_features = centers.shape
        means = xp.empty(centers.shape)
        moved = xp.empty(centers.shape)
        table = xp.empty(3 * k)  # flat, so that k does not decide its alignment and so the machine code
        mean_args = counts, self._units[grid], centers, prior_weights, means, table, k, grid.n_limbs
        self.launch(sum_kernels.means, _count(means.size, 256), *mean_args, D=n_features, SIZE=256)
        move_args = (
            means,
            centers,
            moved,
            table,
            k,
            int(rounding.normalizes),
            int(rounding.dtype == np.float32),
        )
        self.launch(sum_kernels.move, _count(k, 16), *move_args, D=n_features, SIZE=16)
        return moved, table.reshape(3, k)


def _relative_error(tile: Tile, n_features: int) -> np.float32:
    """The allowance for float32 rounding. Beside products, lengths are summed one depth at a time."""
    longest_sum = tile.depth + _count(n_features, tile.depth) if tile.by_products else n_features
    return np.float32(relative_error(longest_sum, FLOAT32_UNIT))
