"""The CUDA backend with Triton kernels in place of the array code's inner loops."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeVar, cast

import numpy as np

from gpukm.backend import limbs
from gpukm.backend.cuda import exact_kernels, screen_kernels, sum_kernels
from gpukm.backend.cuda.arrays import CupyBackend
from gpukm.backend.cuda.check import TRIALS, check
from gpukm.backend.cuda.launch import KernelFault, Launcher
from gpukm.backend.cuda.tiles import NARROW, PADDING, PANEL, Tile, cascade
from gpukm.backend.exact import SMALLEST_TOLERANCE, TICKS_PER_TOLERANCE
from gpukm.backend.limbs import Grid
from gpukm.backend.screen import FLOAT32_UNIT, frame_for, relative_error, sample_step
from gpukm.backend.types import Array, Block, MagnitudeRange, Move, PreparedCenters, RowState

Method = TypeVar("Method", bound=Callable[..., Any])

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
class Placed:
    """A frame on the device. Rows' bounds are in its units, so it lasts as long as they do."""

    origin: Array  # float64
    single_origin: Array | None  # the same numbers as float32, if rows can be framed in that
    scale: float

    def origin_for(self, block: Block) -> Array:
        dtype = block.values.dtype
        is_single = block.scales is None and (dtype.itemsize <= 2 or dtype == np.float32)
        return self.single_origin if is_single and self.single_origin is not None else self.origin


@dataclass
class Tables(PreparedCenters):
    """Centres with the tables of `screen_kernels.aim`."""

    frame: Placed
    has_bounds: bool
    singles: Array
    halves: Array | None
    terms: Array


def _tuned(method: Method) -> Method:
    """Use a method's kernels once they have passed their check, and the array code after any fault.

    No kernel fault comes after a change that the array code would not overwrite.
    """

    @functools.wraps(method)
    def run(backend: TritonBackend, *args: Any, **kwargs: Any) -> Any:
        try:
            if method.__name__ in TRIALS and not backend.fault:
                backend.ensure_checked(method.__name__, args[0])
            if not backend.fault:
                return method(backend, *args, **kwargs)
        except KernelFault as fault:
            backend.give_up(str(fault))
        return getattr(CupyBackend, method.__name__)(backend, *args, **kwargs)

    return cast(Method, run)


class TritonBackend(CupyBackend):
    def __init__(self, cupy: ModuleType, index: int) -> None:
        super().__init__(cupy, index)
        device = cupy.cuda.Device(index)
        self.n_processors = device.attributes["MultiProcessorCount"]
        self.capability = int(device.compute_capability)
        self.launch = Launcher(cupy, self.capability)
        self.fault = ""
        self._checking = threading.RLock()
        self._has_passed: dict[tuple[Any, ...], bool] = {}  # False while the check runs
        self._units: dict[Grid, Array] = {}

    def ensure_checked(self, method: str, block: Block) -> None:
        key = method, block.values.dtype, block.values.shape[1], block.weights is None, block.scales is None
        if self._has_passed.get(key):
            return
        with self._checking:
            if key not in self._has_passed:
                self._has_passed[key] = False
                try:
                    check(self, method, block)
                    self._has_passed[key] = True
                except KernelFault as fault:
                    self.give_up(str(fault))
                finally:
                    if not self._has_passed[key]:
                        del self._has_passed[key]

    def give_up(self, fault: str) -> None:
        with self._checking:
            is_first, self.fault = not self.fault, self.fault or fault
        if is_first:
            warnings.warn(f"gpukm uses slower CuPy array code on {self.name}: {fault}", RuntimeWarning, 2)

    def _programs(self, n_rows: int, rows_each: int, per_processor: int) -> int:
        """The grid of a kernel whose programs stride over the rows."""
        return min(_count(n_rows, rows_each), per_processor * self.n_processors)

    # Reading rows

    @_tuned
    def extent(self, block: Block) -> MagnitudeRange:
        n_rows, n_features = block.values.shape
        width = min(_power_of_two(n_features), 128)
        rows, found = 1024 // width, self.xp.zeros(2, np.int64)
        args = block.values, block.scales, found, n_rows
        self.launch(
            exact_kernels.extent,
            self._programs(n_rows, rows, 32),
            *args,
            D=n_features,
            ROWS=rows,
            WIDTH=width,
        )
        largest, smallest = self.to_host(found).tolist()
        if not largest:
            return MagnitudeRange()
        return MagnitudeRange(*np.array([largest, 2**63 - smallest]).view(np.float64).tolist())

    @_tuned
    def distances(self, block: Block, centers: Array, labels: Array, rows: Array | None = None) -> Array:
        xp, n_pairs, size = self.xp, len(labels), 128
        result = xp.empty(n_pairs)
        pairs = [None if side is None else xp.ascontiguousarray(side, np.int32) for side in (labels, rows)]
        args = block.values, block.scales, centers, *pairs, result, np.int64(n_pairs)
        self.launch(exact_kernels.distances, _count(n_pairs, size), *args, D=centers.shape[1], SIZE=size)
        return result

    # Assignment

    def _place_frame(self, centers: Array) -> Placed:
        origin, scale = frame_for(self.to_host(centers[:: sample_step(len(centers))]))
        with np.errstate(over="ignore"):
            single = origin.astype(np.float32)
        # In this range of scales, what overflows float32 is clamped anyway, and what underflows is tiny.
        fits = np.array_equal(single, origin) and 2.0**-60 <= scale <= 2.0**60
        return Placed(self.to_device(origin), self.to_device(single) if fits else None, scale)

    @_tuned
    def aim(self, centers: Array, previous: PreparedCenters | None = None) -> PreparedCenters:
        xp, (k, n_features) = self.xp, centers.shape
        first = cascade(n_features, self.capability)[0]
        padded_k, padded_d = _padded(k, first.centers), _padded(n_features, first.depth)
        tables = Tables(
            centers,
            previous.frame if isinstance(previous, Tables) else self._place_frame(centers),
            has_bounds=isinstance(previous, Tables),
            singles=xp.empty((padded_k // PANEL, padded_d, PANEL), np.float32),
            halves=xp.empty((padded_k, padded_d), np.float16) if first.by_products else None,
            terms=xp.zeros((4, _padded(k, PADDING)), np.float32),
        )
        self.launch(
            screen_kernels.aim,
            padded_k // PANEL,
            *(centers, (previous or tables).centers, tables.frame.origin, tables.frame.scale),
            *(tables.singles, tables.halves, tables.terms, k),
            *(_relative_error(first, n_features), np.float32(padded_d * TRUNCATION_PER_FEATURE)),
            D=n_features,
            PADDED_D=padded_d,
            DEPTH=_power_of_two(first.depth),
        )
        return tables

    @_tuned
    def assign(self, block: Block, targets: PreparedCenters, state: RowState) -> None:
        assert isinstance(targets, Tables)
        xp, (n_rows, n_features) = self.xp, block.values.shape
        screens = cascade(n_features, self.capability, block.scales is not None)
        padded_d = targets.singles.shape[1]
        queues, counts = xp.empty(2 * n_rows, np.int32), xp.zeros(len(screens) + 1, np.int32)
        shared = state.labels, state.upper, state.lower, queues, counts, n_rows, len(targets.centers)
        size = 1024
        self.launch(
            screen_kernels.filter_by_bounds,
            _count(n_rows, size),
            *shared,
            targets.terms,
            int(targets.has_bounds),
            SIZE=size,
        )
        searched = *shared, block.values, block.scales, targets.centers, targets.frame.scale
        for stage, tile in enumerate(screens):
            # Later stages seldom have many rows, and idle programs are not free.
            programs, slab = self._programs(n_rows, tile.rows, 8 if stage else 64), None
            if tile.needs_slab(n_features):
                # Slabs take the place of the array code's batches in the workspace.
                affordable = max(16 * self.batch_elements // (tile.rows * padded_d), 1)
                programs = min(self._programs(n_rows, tile.rows, 2), affordable)
                slab = xp.empty((programs * tile.rows, padded_d), np.float16)
            table = targets.halves if tile.by_products else targets.singles
            self.launch(
                screen_kernels.screen,
                programs,
                *(*searched, stage, targets.frame.origin_for(block)),
                *(table, targets.terms, slab, _relative_error(tile, n_features)),
                warps=tile.warps,
                stages=tile.stages,
                D=n_features,
                PADDED_D=padded_d,
                RANKS=tile.ranks,
                ROWS=tile.rows,
                CENTERS=tile.centers,
                DEPTH=tile.depth,
            )
        rows = 16 if n_features <= 4 * NARROW else 2
        programs = self._programs(n_rows, rows, 8)
        self.launch(
            screen_kernels.search,
            programs,
            *searched,
            len(screens),
            D=n_features,
            ROWS=rows,
            CENTERS=128 // rows,
        )

    def predict(self, block: Block, targets: PreparedCenters, validate: Callable[[], object]) -> Array:
        validate()
        return self.nearest(block, targets, 1)[:, 0]

    def nearest(self, block: Block, targets: PreparedCenters, count: int) -> Array:
        if count > 1 or self.fault:
            return super().nearest(block, targets, count)
        state = self.row_state(block.n_rows)
        self.assign(block, targets, state)
        return state.labels[:, None]

    # Exact sums

    @_tuned
    def total(self, values: Array) -> int:
        counts, size = self.xp.zeros(sum_kernels.ALL_LIMBS, np.int64), 1024
        self.launch(sum_kernels.total, _count(len(values), size), values, counts, len(values), SIZE=size)
        return sum(
            count << (limbs.LIMB_BITS * limb) for limb, count in enumerate(self.to_host(counts).tolist())
        )

    @_tuned
    def accumulate(self, block: Block, state: RowState, grid: Grid, sums: Array) -> None:
        xp, (n_rows, n_features) = self.xp, block.values.shape
        n_copies = max(min(SPREAD_COUNTERS // sums.size, n_rows // ROWS_PER_COPY), 1)
        copies = sums if n_copies == 1 else xp.zeros((n_copies, *sums.shape), np.int64)
        width = min(_power_of_two(n_features + 1), 32)
        span = max(1024 // _power_of_two(_count(n_features, 16)), 32)
        self.launch(
            sum_kernels.accumulate,
            _count(n_rows, span),
            # Flat values are read one to a thread, as the atomics need them.
            *(block.values.ravel(), block.scales, block.weights, state.labels, state.counted),
            *(xp.empty(n_rows, np.int32), copies, n_rows, n_copies, len(sums), *grid),
            D=n_features,
            SPAN=span,
            ROWS=512 // width,
            WIDTH=width,
        )
        if n_copies > 1:
            sums += copies.sum(axis=0)

    @_tuned
    def means(self, sums: Array, grid: Grid) -> tuple[Array, Array]:
        if grid not in self._units:
            self._units[grid] = self.xp.asarray(grid.units, blocking=True)  # other streams will read it
        k, n_features, size = len(sums), sums.shape[2] - 1, 256
        means, weights = self.xp.empty((k, n_features)), self.xp.empty(k)
        args = sums, self._units[grid], means, weights, k, grid.n_limbs
        self.launch(sum_kernels.means, _count(means.size, size), *args, D=n_features, SIZE=size)
        return means, weights

    @_tuned
    def _moved(
        self, means: Array, can_move: Array, centers: Array, dtype: np.dtype, unit: bool, tolerance: float
    ) -> tuple[Move, Array | None]:
        xp, (k, n_features), size = self.xp, centers.shape, 16
        moved, lengths, tally = xp.empty((k, n_features)), xp.empty(k), xp.zeros(2, np.int64)
        self.launch(
            sum_kernels.move,
            _count(k, size),
            *(means, can_move.view(np.uint8), centers, moved, lengths, tally),
            *(k, int(unit), int(dtype == np.float32), float(max(tolerance, SMALLEST_TOLERANCE))),
            D=n_features,
            SIZE=size,
        )
        n_empty, ticks = self.to_host(tally).tolist()
        return Move(moved, n_empty, ticks <= TICKS_PER_TOLERANCE), lengths if unit else None


def _relative_error(tile: Tile, n_features: int) -> np.float32:
    """The allowance for float32 rounding. Beside products, lengths are summed one depth at a time."""
    longest_sum = tile.depth + _count(n_features, tile.depth) if tile.by_products else n_features
    return np.float32(relative_error(longest_sum, FLOAT32_UNIT))
