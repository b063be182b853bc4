"""`Kernels` as array code, in batches of bounded size."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpukm.backend.arithmetic import limbs
from gpukm.backend.arithmetic.exact import SMALLEST_SQUARED_LENGTH, interpolate, squared_lengths, unit_scales
from gpukm.backend.arithmetic.limbs import LimbSums
from gpukm.backend.arithmetic.metric import reported_distances
from gpukm.backend.array.groups import nearest_by_group
from gpukm.backend.array.host import HOST
from gpukm.backend.array.pairwise import ExactDistances, Pairwise
from gpukm.backend.protocols import Backend, Device
from gpukm.backend.types import (
    SHIFTS,
    SQUARED_LENGTHS,
    WEIGHTS,
    Array,
    Block,
    Groups,
    MagnitudeRange,
    PreparedCenters,
    Rounding,
    RowState,
)
from gpukm.utils.spans import spans


class ArrayKernels:
    """See `Kernels` for what each method does."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._xp = device.xp

    def workspace_bytes(self, n_clusters: int, n_features: int) -> int:
        batch_bytes = 80 * max(self._device.batch_elements, n_clusters, n_features)
        return batch_bytes + 48 * n_clusters * n_features

    # Reading rows

    def load(self, values: Array) -> Array:
        return self._device.to_device(values)

    def pick(self, block: Block, rows: Array) -> Block:
        return block._replace(weights=None).part(rows)

    def _widen(self, block: Block) -> Array:
        """The float64 rows that a part of a block stands for. They may share the block's memory."""
        rows = self._device.convert(block.values, np.float64)
        return rows if block.scales is None else rows * block.scales[:, None]

    def _spans(self, length: int, elements_each: int) -> Iterator[slice]:
        return spans(length, self._device.batch_elements // elements_each)

    def magnitudes(self, block: Block) -> MagnitudeRange:
        found = MagnitudeRange()
        for span in self._spans(block.n_rows, block.values.shape[1]):
            sizes = self._xp.abs(self._widen(block.part(span)))
            largest = float(sizes.max())
            if not np.isfinite(largest):
                return MagnitudeRange(largest)
            smallest = float(self._xp.where(sizes > 0, sizes, np.inf).min())
            found = found.join(MagnitudeRange(largest, smallest))
        return found

    # Assignment

    def prepare_centers(self, centers: Array, previous: PreparedCenters | None = None) -> PreparedCenters:
        return PreparedCenters(centers)

    def assign(
        self, block: Block, prepared: PreparedCenters, state: RowState, sums: LimbSums | None = None
    ) -> None:
        state.labels[:] = self.nearest(block, prepared, 1)[:, 0]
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
        if groups:
            return nearest_by_group(self, block, prepared, count, groups, self._xp)
        if validate:
            validate()
        n_clusters, n_features = prepared.centers.shape
        pairwise = self._pairwise(prepared)
        labels = self._xp.empty((block.n_rows, count), np.int32)
        for span in self._spans(block.n_rows, max(n_features, n_clusters // 4)):
            part = block.part(span)
            labels[span] = pairwise.nearest(self._widen(part), count, self._exact_distances(part, prepared))
        return labels

    def transform(self, block: Block, prepared: PreparedCenters, dtype: np.dtype[Any]) -> Array:
        pairwise = self._pairwise(prepared)
        result = self._xp.empty((block.n_rows, len(prepared.centers)), dtype)
        for span in self._spans(block.n_rows, max(prepared.centers.shape)):
            part = block.part(span)
            squared = pairwise.squared_distances(self._widen(part), self._exact_distances(part, prepared))
            result[span] = self._device.convert(reported_distances(squared, part.scales, self._xp), dtype)
        return result

    def _pairwise(self, prepared: PreparedCenters) -> Pairwise:
        if prepared.pairwise is None:
            prepared.pairwise = Pairwise(prepared.centers, self._xp, self._device.float32_is_exact)
        return prepared.pairwise

    def _exact_distances(self, block: Block, prepared: PreparedCenters) -> ExactDistances:
        return lambda rows, labels: self.distances(block, prepared, labels, rows)

    # Exact distances and sums

    def distances(
        self,
        block: Block,
        prepared: PreparedCenters,
        labels: Array,
        rows: Array | None = None,
        in_fixed_order: bool = False,
    ) -> Array:
        centers = prepared.centers
        result = self._xp.empty(len(labels))
        for span in self._spans(len(labels), centers.shape[1]):
            points = self._widen(block.part(span if rows is None else rows[span]))
            result[span] = squared_lengths(points - centers[labels[span]], self._xp)
        return result

    def total(self, values: Array) -> int:
        return sum(limbs.total(values[span], self._xp) for span in self._spans(len(values), 1))

    def accumulate(self, block: Block, state: RowState, sums: LimbSums) -> None:
        xp = self._xp
        changed = xp.flatnonzero(state.labels != state.counted)
        for span in self._spans(len(changed), 4 * sums.counts.shape[2]):
            arriving = changed[span]
            leaving = arriving[state.counted[arriving] >= 0]
            part = block.part(xp.concatenate([arriving, leaving]))
            weights = part.weights
            if len(leaving):
                weights = xp.ones(part.n_rows) if weights is None else weights
                weights[len(arriving) :] *= -1
            labels = xp.concatenate([state.labels[arriving], state.counted[leaving]])
            limbs.add_rows(sums, labels, self._widen(part), weights, xp)
        state.counted[:] = state.labels

    def move_centers(
        self, sums: LimbSums, centers: Array, prior_weights: Array | None, rounding: Rounding
    ) -> tuple[Array, Array]:
        xp, convert = self._xp, self._device.convert
        moved = xp.empty(centers.shape)
        table = xp.zeros((3, len(centers)))
        for span in self._spans(len(centers), 2 * centers.shape[1]):
            old = centers[span]
            means, weights = limbs.means(sums.counts[span], sums.grid, xp)
            can_move = weights > 0
            if prior_weights is not None:
                means = self._blend(means, weights, old, prior_weights[span])
            if rounding.normalizes:
                squared = squared_lengths(means, xp)
                table[SQUARED_LENGTHS, span] = xp.where(can_move, squared, 0.0)
                can_move &= squared >= SMALLEST_SQUARED_LENGTH
                means *= unit_scales(squared, xp)[:, None]
            moved[span] = xp.where(
                can_move[:, None], convert(convert(means, rounding.dtype), np.float64), old
            )
            table[SHIFTS, span] = squared_lengths(moved[span] - old, xp)
            table[WEIGHTS, span] = weights
        return moved, table

    def _blend(self, means: Array, weights: Array, centers: Array, prior_weights: Array) -> Array:
        xp = self._xp
        totals = prior_weights + weights
        shares = xp.minimum(prior_weights, weights) / xp.where(totals > 0, totals, 1.0)
        is_heavier = (weights > prior_weights)[:, None]
        heavier = xp.where(is_heavier, means, centers)
        lighter = xp.where(is_heavier, centers, means)
        return interpolate(heavier, lighter, shares[:, None])


HOST_ARRAYS = Backend(HOST, ArrayKernels(HOST))
