"""`Kernels` that launch Triton's. They raise `KernelFault` if one does not build; see `fallback.py`."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from gpukm.backend import costs
from gpukm.backend.arithmetic import limbs
from gpukm.backend.arithmetic.limbs import Grid, LimbSums
from gpukm.backend.cuda import exact_kernels, sum_kernels, tuning
from gpukm.backend.cuda.card import Card
from gpukm.backend.cuda.cascade import Cascade
from gpukm.backend.cuda.device import Gpu
from gpukm.backend.cuda.grids import n_steps, power_of_two
from gpukm.backend.cuda.launch import Launcher, Variant, width
from gpukm.backend.cuda.tables import GpuCenters
from gpukm.backend.cuda.tiles import MAX_COUNT, Tile, width_class
from gpukm.backend.protocols import Kernels
from gpukm.backend.types import Array, Block, Groups, MagnitudeRange, PreparedCenters, Rounding, RowState

# Few clusters would queue all rows at a few addresses, so their sums are spread over copies.
SPREAD_COUNTERS = 1 << 18
TIMED_ROWS = 1 << 22


class TritonKernels:
    """See `Kernels` for what each method does. `arrays` serves those that have no kernel."""

    def __init__(self, gpu: Gpu, arrays: Kernels) -> None:
        self._gpu = gpu
        self._xp = gpu.xp
        self._arrays = arrays
        self._units: dict[Grid, Array] = {}
        self.card = Card.of(gpu)
        self.tuner = tuning.Tuner(self.card)
        self.launch = Launcher(gpu.xp, self.card.capability)

    def cramped(self) -> TritonKernels:
        """The same kernels, launched as for `Card.cramped`."""
        twin = copy(self)
        twin.card = self.card.cramped()
        return twin

    def compile_for(self, work: Callable[[TritonKernels], object]) -> None:
        """Rehearse some work with no launches, and compile all that it asks for side by side."""
        asked = []
        twin: Any = copy(self)
        twin.launch = lambda kernel, _, *args, **options: asked.append(Variant.of(kernel, *args, **options))
        work(twin)
        self.launch.compile_ahead(asked)

    def workspace_bytes(self, n_clusters: int, n_features: int) -> int:
        return self._arrays.workspace_bytes(n_clusters, n_features)

    # Reading rows

    def load(self, values: Array) -> Array:
        return self._arrays.load(values)

    def pick(self, block: Block, rows: Array) -> Block:
        return self._arrays.pick(block, rows)

    def magnitudes(self, block: Block) -> MagnitudeRange:
        n_rows, n_features = block.values.shape
        columns = min(power_of_two(n_features), 32)
        rows = 1024 // columns
        found = self._xp.zeros(2, np.int64)
        programs = self.card.programs(n_rows, rows, 32)
        args = block.values, block.scales, found, n_rows, width(n_features)
        self.launch(exact_kernels.magnitudes, programs, *args, ROWS=rows, WIDTH=columns)
        largest, smallest = self._gpu.to_host(found).tolist()
        if not largest:
            return MagnitudeRange()
        return MagnitudeRange(*np.array([largest, 2**63 - smallest]).view(np.float64).tolist())

    # Assignment

    def prepare_centers(self, centers: Array, previous: PreparedCenters | None = None) -> PreparedCenters:
        return GpuCenters(self._gpu, self.launch, centers, previous)

    def _cascade(self, block: Block, prepared: PreparedCenters, state: RowState) -> Cascade:
        assert isinstance(prepared, GpuCenters)
        return Cascade(self._gpu, self.card, self.launch, block, prepared, state)

    def tune(self, block: Block, prepared: PreparedCenters) -> None:
        """Time the first screen's tiles on some of these rows."""
        block = block.part(slice(TIMED_ROWS))
        state = RowState.new(block.n_rows, self._xp)

        def seconds(kernels: TritonKernels, tile: Tile) -> float:
            cascade = kernels._cascade(block, prepared, state)
            cascade.queue(uses_bounds=False)
            return tuning.gpu_seconds(self._xp, lambda: cascade.screen(tile))

        self.compile_for(lambda kernels: [seconds(kernels, tile) for tile in self.tuner.candidates(block)])
        self.tuner.tune(block, partial(seconds, self))

    def assign(
        self, block: Block, prepared: PreparedCenters, state: RowState, sums: LimbSums | None = None
    ) -> None:
        assert isinstance(prepared, GpuCenters)
        cascade = self._cascade(block, prepared, state)
        cascade.queue(prepared.tables(block).has_bounds)
        cascade.screen(self.tuner.tile(block))
        cascade.settle()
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
        if count > MAX_COUNT:
            return self._arrays.nearest(block, prepared, count, validate, groups)
        if validate:
            validate()
        xp, n_rows = self._xp, block.n_rows
        labels = xp.empty((n_rows, count), np.int32)
        state = RowState(labels, labels, xp.empty(n_rows, np.float32), xp.empty(n_rows, np.float32))
        cascade = self._cascade(block, prepared, state)
        if groups:
            cascade.settle_by_groups(groups)
            return labels
        cascade.queue(uses_bounds=False)
        if count == 1:
            cascade.screen(self.tuner.tile(block))
        cascade.settle()
        return labels

    def transform(self, block: Block, prepared: PreparedCenters, dtype: np.dtype[Any]) -> Array:
        k, n_features = prepared.centers.shape
        if n_features > costs.MAX_DIRECT_TRANSFORM_FEATURES:
            return self._arrays.transform(block, prepared, dtype)
        result = self._xp.empty((block.n_rows, k), dtype)
        columns = self._xp.ascontiguousarray(prepared.centers.T)
        rows, centers = 64, 32
        self.launch(
            exact_kernels.transform,
            n_steps(block.n_rows, rows) * n_steps(k, centers),
            block.values.ravel(),
            block.scales,
            columns.ravel(),
            result.ravel(),
            block.n_rows,
            k,
            n_features,
            ROWS=rows,
            CENTERS=centers,
        )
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
        xp = self._xp
        size = 128
        result = xp.empty(len(labels))
        labels = xp.ascontiguousarray(labels, np.int32)
        self.launch(
            exact_kernels.distances,
            n_steps(len(labels), size),
            block.values,
            block.scales,
            prepared.centers.ravel(),
            labels,
            labels if rows is None else xp.ascontiguousarray(rows, np.int32),
            int(rows is not None),
            result,
            np.int64(len(labels)),
            width(block.values.shape[1]),
            SIZE=size,
        )
        return result

    def total(self, values: Array) -> int:
        size = 1024
        counts = self._xp.zeros(sum_kernels.ALL_LIMBS, np.int64)
        self.launch(sum_kernels.total, n_steps(len(values), size), values, counts, len(values), SIZE=size)
        by_limb = self._gpu.to_host(counts).tolist()
        return sum(count << (limbs.LIMB_BITS * limb) for limb, count in enumerate(by_limb))

    def accumulate(self, block: Block, state: RowState, sums: LimbSums) -> None:
        xp = self._xp
        counts, grid = sums
        n_rows, n_features = block.values.shape
        n_copies = max(min(SPREAD_COUNTERS // counts.size, n_rows // self.card.rows_per_copy), 1)
        copies = counts if n_copies == 1 else xp.zeros((n_copies, *counts.shape), np.int64)
        columns = min(power_of_two(n_features + 1), 32)
        span = 1024 // n_steps(width_class(n_features), 16)
        self.launch(
            sum_kernels.accumulate,
            n_steps(n_rows, span),
            block.values.ravel(),  # flat values are read one to a thread, as the atomics need them
            block.scales,
            block.weights,
            state.labels,
            state.counted,
            xp.empty(n_rows, np.int32),
            copies.ravel(),
            n_rows,
            n_copies,
            len(counts),
            grid.first,
            grid.n_limbs,
            n_features,
            SPAN=span,
            ROWS=512 // columns,
            WIDTH=columns,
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
        # Arrays are flat, so that their shapes do not decide their alignment and so the machine code.
        old = centers.ravel()
        means, moved, table = xp.empty(old.size), xp.empty(old.size), xp.empty(3 * k)
        priors = (old, 0) if prior_weights is None else (prior_weights, 1)
        mean_args = counts.ravel(), self._units[grid], old, *priors, means, table, k, grid.n_limbs, n_features
        self.launch(sum_kernels.means, n_steps(means.size, 256), *mean_args, SIZE=256)
        flags = int(rounding.normalizes), int(rounding.dtype == np.float32)
        self.launch(
            sum_kernels.move, n_steps(k, 16), means, old, moved, table, k, *flags, n_features, SIZE=16
        )
        return moved.reshape(k, n_features), table.reshape(3, k)
