"""`Kernels` compiled by Numba: cuts blocks into tasks for the threads, and decides what is worth skipping."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpukm.backend import costs
from gpukm.backend.arithmetic.exact import LANES
from gpukm.backend.arithmetic.limbs import LimbSums
from gpukm.backend.array.kernels import HOST_ARRAYS
from gpukm.backend.cpu import exact, threads
from gpukm.backend.cpu.assign import Results
from gpukm.backend.cpu.prepared import CpuCenters
from gpukm.backend.cpu.rows import NO_FLOATS, NO_PICKS, picked, rows_of
from gpukm.backend.cpu.search import NO_BOUNDS, search, search_groups
from gpukm.backend.cpu.sum_updater import SumUpdater, update_by_cluster
from gpukm.backend.cpu.transform import ROWS_AT_ONCE, transform
from gpukm.backend.cpu.workspace import workspace_bytes
from gpukm.backend.types import Array, Block, Groups, MagnitudeRange, PreparedCenters, Rounding, RowState

# Float32 rounding over more columns than this leaves a screen nothing to rule out.
MAX_SCREENED_FEATURES = 1 << 19

_arrays = HOST_ARRAYS.kernels


class NumbaKernels:
    """See `Kernels` for what each method does."""

    def workspace_bytes(self, n_clusters: int, n_features: int) -> int:
        sums_bytes = min(64 * n_clusters * (n_features + LANES), costs.MAX_PRIVATE_SUMS_BYTES)
        per_thread = workspace_bytes(n_clusters, n_features) + sums_bytes
        return _arrays.workspace_bytes(n_clusters, n_features) + threads.allowed_cores() * per_thread

    # Reading rows

    def load(self, values: Array) -> Array:
        return _arrays.load(values)

    def pick(self, block: Block, rows: Array) -> Block:
        return picked(block, rows)

    def magnitudes(self, block: Block) -> MagnitudeRange:
        rows = rows_of(block)
        tasks = threads.split(rows.n_rows, costs.read_cycles(rows.n_features))
        found = threads.run(lambda task: exact.magnitudes(rows, task.start, task.stop), tasks)
        largest, smallest = zip(*found, strict=True)
        has_nan = any(size != size for size in largest)
        return MagnitudeRange(np.nan if has_nan else max(largest), min(smallest))

    # Assignment

    def prepare_centers(self, centers: Array, previous: PreparedCenters | None = None) -> PreparedCenters:
        if centers.shape[1] > MAX_SCREENED_FEATURES:
            return PreparedCenters(centers)
        return CpuCenters(centers, previous)

    def assign(
        self, block: Block, prepared: PreparedCenters, state: RowState, sums: LimbSums | None = None
    ) -> None:
        if not isinstance(prepared, CpuCenters):
            return _arrays.assign(block, prepared, state, sums)
        results = Results(state.labels, state.upper, state.lower, n_nearest=1)
        if sums is not None and _are_small(sums):
            # Each thread sums the rows that it has just labelled, while they are still in its cache.
            updater = SumUpdater(block, state, sums)
            search(block, prepared, results, after_task=updater.update)
            updater.merge()
            return
        search(block, prepared, results)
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
        if not isinstance(prepared, CpuCenters):
            return _arrays.nearest(block, prepared, count, validate, groups)
        labels = np.empty((block.n_rows, count), np.int32)
        results = Results(labels.reshape(-1), NO_BOUNDS, NO_BOUNDS, count)
        if groups:
            search_groups(block, prepared, results, groups)
            return labels
        if validate and count > 1:  # a row of NaN would have no leaders to rank
            validate()
        all_in_range = search(block, prepared, results)
        if validate and not all_in_range:
            validate()
        return labels

    def transform(self, block: Block, prepared: PreparedCenters, dtype: np.dtype[Any]) -> Array:
        n_clusters, n_features = prepared.centers.shape
        is_direct = n_features <= costs.MAX_DIRECT_TRANSFORM_FEATURES or block.n_rows <= 2
        if not (isinstance(prepared, CpuCenters) and is_direct and block.scales is None):
            return _arrays.transform(block, prepared, dtype)
        rows = rows_of(block)
        columns = prepared.by_column
        result = np.empty((block.n_rows, n_clusters), dtype)
        single = result if dtype == np.float32 else np.empty((0, 0), np.float32)
        double = result if dtype == np.float64 else np.empty((0, 0), np.float64)

        def run(task: slice) -> None:
            widened = np.empty((ROWS_AT_ONCE, n_features + LANES))
            transform(rows, columns, widened, single, double, task.start, task.stop)

        threads.run(run, threads.split(rows.n_rows, costs.transform_cycles(n_clusters, n_features)))
        return result

    # Exact distances and sums

    def distances(
        self,
        block: Block,
        prepared: PreparedCenters,
        labels: Array,
        rows: Array | None = None,
        in_fixed_order: bool = False,
    ) -> Array:
        source = rows_of(block)
        if isinstance(prepared, CpuCenters) and len(labels) >= costs.MIN_PAIRS_TO_NARROW * len(
            prepared.centers
        ):
            centers = prepared.rows
        else:
            centers = rows_of(Block(prepared.centers))
        labels = np.ascontiguousarray(labels, np.int32)
        picks = NO_PICKS if rows is None else np.ascontiguousarray(rows, np.int64)
        result = np.empty(len(labels))
        threads.run(
            lambda task: exact.distances(source, centers, labels, picks, result, task.start, task.stop),
            threads.split(len(labels), costs.read_cycles(source.n_features)),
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

        return sum(threads.run(add, threads.split(len(words), cycles_each=4, tasks_per_core=1)))

    def accumulate(self, block: Block, state: RowState, sums: LimbSums) -> None:
        if not _are_small(sums):
            return update_by_cluster(block, state, sums)
        updater = SumUpdater(block, state, sums)
        cycles = 0.5 + _changed_share(state) * costs.sum_cycles(sums.grid.n_limbs, block.values.shape[1])
        threads.run(updater.update, threads.split(block.n_rows, cycles, tasks_per_core=1))
        updater.merge()

    def move_centers(
        self, sums: LimbSums, centers: Array, prior_weights: Array | None, rounding: Rounding
    ) -> tuple[Array, Array]:
        n_clusters, n_features = centers.shape
        moved = np.empty(centers.shape)
        table = np.empty((3, n_clusters))
        priors = NO_FLOATS if prior_weights is None else prior_weights
        to_float32 = rounding.dtype.itemsize == 4

        def run(task: slice) -> None:
            exact.move_centers(
                sums.counts,
                sums.grid.units,
                centers,
                priors,
                to_float32,
                rounding.normalizes,
                moved,
                table,
                task.start,
                task.stop,
            )

        cycles = costs.sum_cycles(sums.grid.n_limbs + 2, n_features)
        threads.run(run, threads.split(n_clusters, cycles, tasks_per_core=1))
        return moved, table


def _are_small(sums: LimbSums) -> bool:
    return sums.counts.nbytes <= costs.MAX_PRIVATE_SUMS_BYTES


def _changed_share(state: RowState) -> float:
    """About what share of the rows has a new label, judged by 256 of them."""
    step = len(state.labels) // 256 + 1
    if step < 8:
        return 1.0
    return (np.count_nonzero(state.labels[::step] != state.counted[::step]) + 0.5) / 256
