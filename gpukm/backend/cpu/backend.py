"""The CPU backend on compiled kernels: cuts blocks into tasks, and decides what is worth skipping."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from gpukm.backend.array import ArrayBackend
from gpukm.backend.cpu import exact, panel, threads
from gpukm.backend.cpu.assign import assign
from gpukm.backend.cpu.panel import Panel
from gpukm.backend.cpu.rows import rows_of
from gpukm.backend.cpu.sum_updater import SumUpdater
from gpukm.backend.cpu.transform import ROWS_AT_ONCE, by_column, transform
from gpukm.backend.cpu.workspace import MAX_TASK_ROWS, workspace_bytes, workspace_for
from gpukm.backend.exact import LANES, LARGEST_VALUE, SMALLEST_TOLERANCE, TICKS_PER_TOLERANCE
from gpukm.backend.lazy import lazy_property
from gpukm.backend.limbs import Grid
from gpukm.backend.pairwise import spans
from gpukm.backend.screen import LONGEST, Backoff, frame_for
from gpukm.backend.types import Array, Block, MagnitudeRange, Move, PreparedCenters, RowState

NO_BOUNDS = np.empty(0, np.float32)
NO_PICKS = np.empty(0, np.int64)

# Float32 rounding over more columns than this leaves a screen nothing to rule out.
MAX_SCREENED_FEATURES = 1 << 19
SCREEN_CYCLES = 60_000  # what it costs to set a screen up
MAX_KEPT_CENTER_VALUES = 1 << 21
MAX_DIRECT_FEATURES = 256
MIN_CENTERS_TO_SKIP = 48
MIN_ROWS_PER_CENTER = 4
# Threads get their own copy of sums up to this size. Larger sums are shared out by cluster.
MAX_PRIVATE_SUMS_BYTES = 1 << 21


class Screened(PreparedCenters):
    """Centres, with the forms that kernels read. Each is made when first needed: tiny blocks need none."""

    def __init__(self, centers: Array, previous: PreparedCenters | None) -> None:
        super().__init__(centers)
        # Settling waits on the cache, so half the bytes are worth the check.
        narrows = centers.shape[1] >= 2 * LANES and panel.holds_float32(centers.reshape(-1))
        self._exact = Block(centers.astype(np.float32) if narrows else centers)
        self.rows = rows_of(self._exact)
        self._panel: Panel | None = None
        self._inherited: tuple[Panel, Array] | None = None
        self.center_skipping = Backoff()
        if isinstance(previous, Screened) and previous._panel is not None:
            self._inherited = previous._panel, previous.centers
            self.center_skipping = previous.center_skipping.next()
        self.has_bounds = self._inherited is not None

    @lazy_property
    def by_column(self) -> Array:
        return by_column(self.centers)

    @property
    def panel(self) -> Panel:
        if self._panel is None:
            if self._inherited is None:
                screens = panel.new_panel(len(self.centers), frame_for(self.centers))
            else:
                screens, earlier = self._inherited
                panel.fill_drifts(screens.drifts, self.centers, earlier, screens.scale)
            panel.fill(screens, self.centers)
            self._panel = screens
        return self._panel

    @lazy_property
    def panel_with_columns(self) -> Panel:
        return panel.with_columns(self.panel)


class NumbaBackend(ArrayBackend):
    _last_fitted: tuple[np.ndarray, PreparedCenters] | None = None

    def to_device(self, array: Array) -> Array:
        flags = array.flags  # one array type keeps each kernel to one compilation
        return array if flags.carray else np.array(array, order="C")

    def workspace_bytes(self, n_clusters: int, n_features: int) -> int:
        sums_bytes = min(64 * n_clusters * (n_features + LANES), MAX_PRIVATE_SUMS_BYTES)
        per_thread = workspace_bytes(n_clusters, n_features) + sums_bytes
        return super().workspace_bytes(n_clusters, n_features) + threads.allowed_cores() * per_thread

    def extent(self, block: Block) -> MagnitudeRange:
        rows = rows_of(block)
        tasks = threads.split(rows.n_rows, 3 + rows.n_features / 2)
        largest, smallest = zip(
            *threads.run(lambda t: exact.extent(rows, t.start, t.stop), tasks), strict=True
        )
        return MagnitudeRange(
            np.nan if any(size != size for size in largest) else max(largest), min(smallest)
        )

    def aim(self, centers: Array, previous: PreparedCenters | None = None) -> PreparedCenters:
        return (
            Screened(centers, previous)
            if centers.shape[1] <= MAX_SCREENED_FEATURES
            else PreparedCenters(centers)
        )

    def aim_fitted(self, centers: np.ndarray) -> PreparedCenters:
        """A model is often asked about a few rows at a time, so the last one's screens are kept."""
        last = self._last_fitted
        if last and last[0].shape == centers.shape and (last[0] == centers).all():
            return last[1]
        centers = centers.copy()
        targets = super().aim_fitted(centers)
        self._last_fitted = (centers, targets) if centers.size <= MAX_KEPT_CENTER_VALUES else None
        return targets

    def _assign(
        self,
        block: Block,
        targets: Screened,
        labels: Array,
        state: RowState | None,
        count: int,
        then: Callable[[slice], None] = lambda _: None,
    ) -> bool:
        """Label rows, passing each run of them to `then`. Returns whether all are sure to be in range."""
        rows, (n_clusters, n_features) = rows_of(block), targets.centers.shape
        # This depends on shapes alone, so a block never has bounds that an earlier pass left unset.
        if count == 1 and n_clusters * (rows.n_rows * (10 + n_features / 3) - n_features) < SCREEN_CYCLES:
            in_range = exact.assign_directly(rows, targets.rows, labels)
            then(slice(0, rows.n_rows))
            return in_range
        screens, has_bounds = targets.panel, state is not None and targets.has_bounds
        upper, lower = (NO_BOUNDS, NO_BOUNDS) if state is None else (state.upper, state.lower)
        trial = targets.center_skipping
        skips_centers = (
            has_bounds
            and trial.is_on
            and n_clusters >= MIN_CENTERS_TO_SKIP
            and min(rows.n_rows, MAX_TASK_ROWS) >= MIN_ROWS_PER_CENTER * n_clusters
        )
        if skips_centers:
            screens = targets.panel_with_columns
        cycles = 10 + n_features + n_clusters * (0.1 + n_features / 100)
        # Rows share their rivals best in long tasks.
        tasks = threads.split(rows.n_rows, cycles, 1 if skips_centers else 8, MAX_TASK_ROWS)

        def run(task: slice) -> tuple[int, int, bool]:
            work = workspace_for(task.stop - task.start, n_clusters, n_features, count)
            outcome = assign(
                *(rows, targets.rows, screens, work, labels, upper, lower),
                *(task.start, task.stop, count, has_bounds, skips_centers),
            )
            then(task)
            return outcome

        n_active, n_scored, are_in_range = zip(*threads.run(run, tasks), strict=True)
        if skips_centers:
            # Sorting a row costs about as much as scoring it against this many centres.
            overhead = 400 / (4 + n_features / 4)
            trial.record(sum(n_scored) + overhead * sum(n_active), 0.8 * n_clusters * sum(n_active))
        return all(are_in_range) and LONGEST / screens.scale < LARGEST_VALUE

    def assign(self, block: Block, targets: PreparedCenters, state: RowState) -> None:
        if not isinstance(targets, Screened):
            return super().assign(block, targets, state)
        self._assign(block, targets, state.labels, state, 1)

    def predict(self, block: Block, targets: PreparedCenters, validate: Callable[[], object]) -> Array:
        if not isinstance(targets, Screened):
            return super().predict(block, targets, validate)
        labels = np.empty(block.n_rows, np.int32)
        if not self._assign(block, targets, labels, None, 1):  # which spares most calls a pass
            validate()
        return labels

    def nearest(self, block: Block, targets: PreparedCenters, count: int) -> Array:
        if not isinstance(targets, Screened):
            return super().nearest(block, targets, count)
        labels = np.empty((block.n_rows, count), np.int32)
        self._assign(block, targets, labels.reshape(-1), None, count)
        return labels

    def transform(self, block: Block, targets: PreparedCenters, dtype: np.dtype) -> Array:
        n_clusters, n_features = targets.centers.shape
        is_narrow = n_features <= MAX_DIRECT_FEATURES or block.n_rows <= 2
        if not (isinstance(targets, Screened) and is_narrow and block.scales is None):
            return super().transform(block, targets, dtype)
        rows, result, columns = rows_of(block), np.empty((block.n_rows, n_clusters), dtype), targets.by_column
        outputs = [result if dtype == kind else np.empty((0, 0), kind) for kind in (np.float32, np.float64)]

        def run(task: slice) -> None:
            widened = np.empty((ROWS_AT_ONCE, n_features + LANES))
            transform(rows, columns, widened, *outputs, task.start, task.stop)

        threads.run(run, threads.split(rows.n_rows, (n_clusters + 32) * (2 + n_features / 8)))
        return result

    def distances(self, block: Block, centers: Array, labels: Array, rows: Array | None = None) -> Array:
        source, targets, result = rows_of(block), rows_of(Block(centers)), np.empty(len(labels))
        labels = np.ascontiguousarray(labels, np.int32)
        picks = NO_PICKS if rows is None else np.ascontiguousarray(rows, np.int64)
        threads.run(
            lambda task: exact.distances(source, targets, labels, picks, result, task.start, task.stop),
            threads.split(len(labels), 10 + source.n_features / 2),
        )
        return result

    def total(self, values: Array) -> int:
        words = np.ascontiguousarray(values).view(np.int64)

        def add(task: slice) -> int:
            halves = np.zeros(2 * exact.EXPONENTS, np.int64)
            exact.total(words[task], halves)
            used = halves.nonzero()[0]
            # The significand of exponent field e counts units of 2**(e - 1075).
            places = zip(used.tolist(), halves[used].tolist(), strict=True)
            return sum(half << (place // 2 + 32 * (place % 2)) for place, half in places) >> 1

        return sum(threads.run(add, threads.split(len(words), 4, 1)))

    def accumulate(self, block: Block, state: RowState, grid: Grid, sums: Array) -> None:
        updater, (n_clusters, n_limbs, width) = SumUpdater(block, state, grid, sums), sums.shape
        # A few rows show whether many have changed.
        step = block.n_rows // 256 + 1
        share = 1.0 if step < 8 else np.count_nonzero(state.labels[::step] != state.counted[::step]) / 256
        cycles = 0.5 + (share + 0.002) * (40 + n_limbs * width)
        tasks = threads.split(block.n_rows, cycles, 1)
        if len(tasks) == 1 or sums.nbytes <= MAX_PRIVATE_SUMS_BYTES:
            threads.run(updater.move, tasks)
            return updater.merge()
        clusters = list(spans(n_clusters, -(-n_clusters // threads.allowed_cores())))
        for span in spans(block.n_rows, int(threads.LARGEST_TASK / cycles)):
            threads.run(partial(updater.move_within, sums, span), clusters)
        state.counted[:] = state.labels

    def assign_and_accumulate(
        self, block: Block, targets: PreparedCenters, state: RowState, grid: Grid, sums: Array
    ) -> None:
        """Each thread sums the rows it has just labelled, while they are still in its cache."""
        if not isinstance(targets, Screened) or sums.nbytes > MAX_PRIVATE_SUMS_BYTES:
            return super().assign_and_accumulate(block, targets, state, grid, sums)
        updater = SumUpdater(block, state, grid, sums)
        self._assign(block, targets, state.labels, state, 1, updater.move)
        updater.merge()

    def means(self, sums: Array, grid: Grid) -> tuple[Array, Array]:
        n_clusters, n_limbs, width = sums.shape
        means, weights = np.empty((n_clusters, width - 1)), np.empty(n_clusters)
        threads.run(
            lambda task: exact.means(sums, grid.units, means, weights, task.start, task.stop),
            threads.split(n_clusters, n_limbs * (width + 16), 1),
        )
        return means, weights

    def move(
        self, sums: Array, grid: Grid, centers: Array, dtype: np.dtype, unit: bool, tolerance: float
    ) -> Move:
        means, weights = self.means(sums, grid)
        return self.blend(means, weights, centers, np.zeros(len(centers)), dtype, unit, tolerance)[0]

    def blend(
        self,
        means: Array,
        weights: Array,
        centers: Array,
        earlier: Array,
        dtype: np.dtype,
        unit: bool,
        tolerance: float,
    ) -> tuple[Move, Array]:
        rule = dtype.itemsize == 4, unit, max(tolerance, SMALLEST_TOLERANCE)
        counts = threads.run(
            lambda task: exact.finish_move(means[task], weights[task], earlier[task], centers[task], *rule),
            threads.split(len(centers), 2 * centers.shape[1] + 16, 1),
        )
        n_empty, ticks = map(sum, zip(*counts, strict=True))
        return Move(means, n_empty, ticks <= TICKS_PER_TOLERANCE), weights
