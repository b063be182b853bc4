"""The whole backend as array code. It is the specification: tuned backends override its inner loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType

import numpy as np

from gpukm.backend import limbs
from gpukm.backend.exact import SMALLEST_SQUARED_LENGTH, is_settled, squared_lengths, unit_scales
from gpukm.backend.limbs import Grid
from gpukm.backend.pairwise import Pairwise, Settle, spans
from gpukm.backend.types import Array, Block, MagnitudeRange, Move, PreparedCenters, RowState


class ArrayBackend:
    """Computes on blocks with an array module `xp`, in batches of bounded size.

    Centres are always float64 arrays that hold values of the model's dtype.
    """

    name = "cpu"
    xp: ModuleType = np
    is_host = True
    batch_elements = 1 << 17
    # False where matrix products in float32 may be rounded to fewer bits.
    float32_is_exact = True

    # Memory

    def activate(self) -> AbstractContextManager[object]:
        """Make this backend's device current. Callers hold it around every other method."""
        return nullcontext()

    def free_bytes(self) -> int | None:
        """Memory that a job may fill, or None where the operating system decides."""
        return None

    def workspace_bytes(self, n_clusters: int, n_features: int) -> int:
        """Memory that one call needs beyond its arguments and results."""
        return 80 * max(self.batch_elements, n_clusters, n_features) + 48 * n_clusters * n_features

    def release_memory(self) -> None:
        """Give cached allocations back after running out of memory."""

    def holds(self, array: object) -> bool:
        """Whether this is an array in this backend's memory."""
        return isinstance(array, np.ndarray)

    def to_device(self, array: Array) -> Array:
        return self.xp.asarray(array)

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def load(self, values: Array) -> Array:
        """Bring rows into this backend's memory in C order, without a copy if they are there."""
        return np.require(np.asarray(values), requirements=("C", "A"))

    def row_state(self, n_rows: int) -> RowState:
        xp = self.xp
        labels, counted = xp.zeros(n_rows, xp.int32), xp.full(n_rows, -1, xp.int32)
        return RowState(labels, counted, xp.empty(n_rows, xp.float32), xp.empty(n_rows, xp.float32))

    # Reading rows

    def convert(self, values: Array, dtype: type | np.dtype) -> Array:
        """Cast as IEEE 754 says, subnormals included."""
        return values.astype(dtype, copy=False)

    def widen(self, block: Block) -> Array:
        """The float64 rows that a block stands for. The result may share the block's memory."""
        rows = self.convert(block.values, np.float64)
        return rows if block.scales is None else rows * block.scales[:, None]

    def _batches(self, block: Block, n_columns: int = 0) -> Iterator[tuple[slice, Array]]:
        for span in spans(block.n_rows, self.batch_elements // max(block.values.shape[1], n_columns)):
            yield span, self.widen(block.part(span))

    def extent(self, block: Block) -> MagnitudeRange:
        extent = MagnitudeRange()
        for _, rows in self._batches(block):
            sizes = self.xp.abs(rows)
            largest = float(sizes.max())
            if not np.isfinite(largest):
                return MagnitudeRange(largest)
            extent = extent.join(
                MagnitudeRange(largest, float(self.xp.where(sizes > 0, sizes, np.inf).min()))
            )
        return extent

    def unit_scales(self, values: Array) -> Array:
        """The `scales` that make a block of unit rows from these values."""
        origin = self.xp.zeros((1, values.shape[1]))
        labels = self.xp.zeros(values.shape[0], self.xp.int32)
        return unit_scales(self.distances(Block(values), origin, labels), self.xp)

    # Assignment

    def aim(self, centers: Array, previous: PreparedCenters | None = None) -> PreparedCenters:
        """Prepare centres. `previous` is what every row's state was last assigned to, if anything."""
        return PreparedCenters(centers)

    def aim_fitted(self, centers: np.ndarray) -> PreparedCenters:
        """`aim` at a model's own centres, of either float type, for questions that keep no state."""
        return self.aim(self.to_device(np.require(centers, np.float64, ("C", "A", "W"))))

    def assign(self, block: Block, targets: PreparedCenters, state: RowState) -> None:
        """Set each row's label, and bring its bounds up to date if this backend uses them."""
        state.labels[:] = self.nearest(block, targets, 1)[:, 0]

    def predict(self, block: Block, targets: PreparedCenters, validate: Callable[[], object]) -> Array:
        """Label rows that nobody has checked. `validate` raises if a value is out of range."""
        validate()
        return self.nearest(block, targets, 1)[:, 0]

    def nearest(self, block: Block, targets: PreparedCenters, count: int) -> Array:
        """The int32 indices (n, count) of each row's nearest centres, nearest first."""
        pairwise = self._pairwise(targets)
        labels = self.xp.empty((block.n_rows, count), self.xp.int32)
        for span, rows in self._batches(block, len(targets.centers) // 4):
            labels[span] = pairwise.nearest(rows, count, self._settler(block.part(span), targets.centers))
        return labels

    def transform(self, block: Block, targets: PreparedCenters, dtype: np.dtype) -> Array:
        """Distances (n, k): Euclidean, or one minus the cosine for a block of unit rows."""
        centers, pairwise = targets.centers, self._pairwise(targets)
        result = self.xp.empty((block.n_rows, len(centers)), dtype)
        for span, rows in self._batches(block, len(centers)):
            squared = pairwise.squared_distances(rows, self._settler(block.part(span), centers))
            result[span] = self.convert(self.reported(squared, block.part(span)), dtype)
        return result

    def reported(self, squared: Array, block: Block) -> Array:
        """Turn squared distances (n, m) into the block's metric, reusing their memory."""
        if block.scales is None:
            return self.xp.sqrt(squared, out=squared)
        return self.xp.where(block.scales[:, None] > 0, squared / 2, 1.0)

    def _pairwise(self, targets: PreparedCenters) -> Pairwise:
        if targets.pairwise is None:
            targets.pairwise = Pairwise(targets.centers, self.xp, self.float32_is_exact)
        return targets.pairwise

    def _settler(self, block: Block, centers: Array) -> Settle:
        return lambda rows, labels: self.distances(block, centers, labels, rows)

    # Exact distances and sums

    def distances(self, block: Block, centers: Array, labels: Array, rows: Array | None = None) -> Array:
        """Exact squared distances from each row, or from `rows[i]`, to `centers[labels[i]]`."""
        result = self.xp.empty(len(labels))
        for span in spans(len(labels), self.batch_elements // centers.shape[1]):
            part = self.widen(block.part(span if rows is None else rows[span]))
            result[span] = squared_lengths(part - centers[labels[span]], self.xp)
        return result

    def settle_largest(self, block: Block, centers: Array, labels: Array, costs: Array, count: int) -> None:
        """Make the `count` largest of these `distances` exact, if this backend's are not always so."""

    def total(self, values: Array) -> int:
        """The exact sum of non-negative float64 values; see `limbs.total`."""
        return sum(limbs.total(values[span], self.xp) for span in spans(len(values), self.batch_elements))

    def accumulate(self, block: Block, state: RowState, grid: Grid, sums: Array) -> None:
        """Move each row whose label changed from its counted cluster's sums to its new one's."""
        xp = self.xp
        changed = xp.flatnonzero(state.labels != state.counted)
        for span in spans(len(changed), self.batch_elements // (4 * sums.shape[2])):
            arriving = changed[span]
            leaving = arriving[state.counted[arriving] >= 0]
            part = block.part(xp.concatenate([arriving, leaving]))
            weights = part.weights
            if len(leaving):
                weights = xp.ones(part.n_rows) if weights is None else weights
                weights[len(arriving) :] *= -1
            labels = xp.concatenate([state.labels[arriving], state.counted[leaving]])
            limbs.add_rows(sums, labels, self.widen(part), weights, grid, xp)
        state.counted[:] = state.labels

    def assign_and_accumulate(
        self, block: Block, targets: PreparedCenters, state: RowState, grid: Grid, sums: Array
    ) -> None:
        self.assign(block, targets, state)
        self.accumulate(block, state, grid, sums)

    def means(self, sums: Array, grid: Grid) -> tuple[Array, Array]:
        """Each cluster's float64 mean (0 if it is empty) and weight."""
        n_clusters, _, width = sums.shape
        means, weights = self.xp.empty((n_clusters, width - 1)), self.xp.empty(n_clusters)
        for span in spans(n_clusters, self.batch_elements // (2 * width)):
            means[span], weights[span] = limbs.means(sums[span], grid, self.xp)
        return means, weights

    def move(
        self, sums: Array, grid: Grid, centers: Array, dtype: np.dtype, unit: bool, tolerance: float
    ) -> Move:
        """Move each centre to its mean, made of length 1 if `unit`, and rounded to `dtype`."""
        means, weights = self.means(sums, grid)
        return self._moved(means, weights > 0, centers, dtype, unit, tolerance)[0]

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
        """`move` for centres that already stand for the weights `earlier`; also their new weights.

        It may overwrite a result of `means`. A unit centre's weight is the length of the sum of its rows.
        """
        xp = self.xp
        totals = earlier + weights
        # Stepping from the heavier of the two keeps its digits, however far away the lighter one is.
        is_new = (weights > earlier)[:, None]
        heavier, lighter = xp.where(is_new, means, centers), xp.where(is_new, centers, means)
        shares = xp.minimum(earlier, weights) / xp.where(totals > 0, totals, 1.0)
        blended = heavier + (lighter - heavier) * shares[:, None]
        move, squared = self._moved(blended, weights > 0, centers, dtype, unit, tolerance)
        return move, xp.where(weights > 0, totals * xp.sqrt(squared), earlier) if unit else totals

    def _moved(
        self, means: Array, can_move: Array, centers: Array, dtype: np.dtype, unit: bool, tolerance: float
    ) -> tuple[Move, Array | None]:
        """The move to these means, and their squared lengths if `unit`."""
        xp, squared = self.xp, None
        n_empty = len(centers) - int(can_move.sum())
        if unit:
            squared = squared_lengths(means, xp)
            can_move &= squared >= SMALLEST_SQUARED_LENGTH
            means *= unit_scales(squared, xp)[:, None]
        moved = xp.where(can_move[:, None], self.convert(self.convert(means, dtype), np.float64), centers)
        return Move(moved, n_empty, is_settled(squared_lengths(moved - centers, xp), tolerance, xp)), squared
