"""The sparse backend as NumPy and SciPy code. It is the specification, and the path for small jobs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from gpukm.backend.arithmetic import limbs
from gpukm.backend.arithmetic.exact import LANES, product_error
from gpukm.backend.arithmetic.limbs import LimbSums
from gpukm.backend.arithmetic.metric import reported_distances
from gpukm.backend.arithmetic.screen import FLOAT64_UNIT, relative_error
from gpukm.backend.array.changes import changes
from gpukm.backend.array.groups import nearest_by_group
from gpukm.backend.array.host import HOST
from gpukm.backend.array.kernels import HOST_ARRAYS
from gpukm.backend.array.pairwise import CANCELLED_SHARE
from gpukm.backend.sparse import csr
from gpukm.backend.sparse.csr import CsrRows
from gpukm.backend.types import (
    Array,
    Block,
    Groups,
    MagnitudeRange,
    PreparedCenters,
    Rounding,
    RowState,
    StoredRows,
)
from gpukm.utils.lazy import lazy_property

# A reported distance to a centre with more non-zeros than this is expanded: it is right to rounding, but
# is not summed in the exact order, which would cost every row as much as the whole centre.
MAX_EXACT_NONZEROS = 1024
# An expanded distance below this share of the centre's squared length is taken exactly after all.
SPOILED_SHARE = 1e-10
UNDERFLOW = 1e-300

_dense = HOST_ARRAYS.kernels


def split(square: Any, rounder: Any) -> tuple[Any, Any]:
    """A part so coarse that sums of such parts below `rounder` are exact, and the small remainder."""
    high = (square + rounder) - rounder
    return high, square - high


def _least(scores: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's `count` least scores, in order, with ties to the lowest."""
    return scores.argmin(axis=1)[:, None] if count == 1 else scores.argsort(axis=1, kind="stable")[:, :count]


class SparseCenters(PreparedCenters):
    """Dense centres, and what sparse rows need to know of them."""

    @lazy_property
    def lengths(self) -> np.ndarray:
        """Squared lengths for the screen, summed in any order."""
        return np.einsum("ij,ij->i", self.centers, self.centers)

    @lazy_property
    def stored(self) -> CsrRows:
        return csr.from_dense(self.centers)

    @lazy_property
    def split_lengths(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each centre's rounder, and the sums of the two parts of its squares; see `split`."""
        stored = self.stored
        squares = stored.data * stored.data
        rounders = np.ldexp(2.0, np.frexp(csr.lane_sums(squares, stored))[1])
        high, low = split(squares, csr.spread(rounders, stored))
        return rounders, csr.lane_sums(high, stored), csr.lane_sums(low, stored)


def _points(values: CsrRows, scales: Array | None) -> CsrRows:
    """The float64 rows that stored values stand for."""
    data = values.data.astype(np.float64, copy=False)
    return csr.with_data(values, data if scales is None else data * csr.spread(scales, values))


def _batches(block: Block, extra_per_row: int = 0) -> Iterator[tuple[slice, CsrRows]]:
    for span in csr.spans_by_size(np.diff(block.values.indptr) + extra_per_row, HOST.batch_elements):
        values = csr.run_of(block.values, span.start, span.stop)
        yield span, _points(values, None if block.scales is None else block.scales[span])


def _batches_of(block: Block, rows: Array, extra_sizes: Array | int) -> Iterator[tuple[slice, CsrRows]]:
    sizes = block.values.indptr[rows + 1] - block.values.indptr[rows] + extra_sizes + LANES
    for span in csr.spans_by_size(sizes, HOST.batch_elements):
        part = block.part(rows[span])
        yield span, _points(part.values, part.scales)


def _screened(block: Block, prepared: SparseCenters) -> Iterator[tuple[slice, Array, Array]]:
    """Yield batches of squared distances (rows, k) from dot products, with the |x|² + |c|² of each."""
    centers = prepared.centers
    for span, rows in _batches(block, len(centers)):
        columns, places = np.unique(rows.indices, return_inverse=True)
        narrowed = sparse.csr_array((rows.data, places, rows.indptr), (rows.shape[0], len(columns) + 1))
        panel = np.zeros((len(columns) + 1, len(centers)))  # SciPy refuses a matrix of no columns
        panel[:-1] = centers.T[columns]
        lengths = csr.row_sums(rows.data * rows.data, rows)[:, None] + prepared.lengths
        yield span, lengths - 2 * (narrowed @ panel), lengths


def _fixed_order_distances(block: Block, prepared: SparseCenters, labels: Array, rows: Array) -> Array:
    """The dense bits, from the columns in which the row or the centre is not zero."""
    result = np.empty(len(labels))
    if len(labels):
        stored = prepared.stored
        for span, points in _batches_of(block, rows, np.diff(stored.indptr)[labels]):
            result[span] = csr.squared_lengths(points - stored[labels[span]])
    return result


class SparseArrayKernels:
    """`Kernels` for CSR rows with sorted, distinct columns."""

    def workspace_bytes(self, n_clusters: int, n_features: int) -> int:
        return _dense.workspace_bytes(n_clusters, n_features) + 32 * n_clusters * n_features

    # Reading rows

    def load(self, values: StoredRows) -> CsrRows:
        rows = values if sparse.issparse(values) else csr.from_dense(values)
        # Few types of array keep the kernels to few compilations.
        is_wide = rows.data.itemsize > 2 and rows.data.dtype != np.float32
        data = np.require(rows.data, np.float64 if is_wide else np.float32, ("C", "A", "W"))
        index_type = np.int32 if max(len(data), rows.shape[1]) < 2**31 else np.int64
        indices = np.require(rows.indices, index_type, ("C", "A", "W"))
        indptr = np.require(rows.indptr, index_type, ("C", "A", "W"))
        return csr.from_parts(data, indices, indptr, rows.shape[1])

    def pick(self, block: Block, rows: Array) -> Block:
        picked = _dense.pick(block, rows)
        return picked._replace(values=self.load(picked.values))

    def magnitudes(self, block: Block) -> MagnitudeRange:
        if not sparse.issparse(block.values):
            return _dense.magnitudes(block)
        found = MagnitudeRange()
        for _, rows in _batches(block):
            if len(rows.data):
                part = _dense.magnitudes(Block(rows.data[None]))
                if not np.isfinite(part.largest):
                    return part
                found = found.join(part)
        return found

    # Assignment

    def prepare_centers(self, centers: Array, previous: PreparedCenters | None = None) -> PreparedCenters:
        return SparseCenters(centers)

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
            return nearest_by_group(self, block, prepared, count, groups, np)
        assert isinstance(prepared, SparseCenters)
        if validate:
            validate()
        labels = np.empty((block.n_rows, count), np.int32)
        error = relative_error(block.values.shape[1], FLOAT64_UNIT)
        for span, squared, lengths in _screened(block, prepared):
            margins = error * lengths + UNDERFLOW
            lower = squared - margins
            upper = squared + margins
            labels[span] = best = _least(upper, count)
            best_lower = np.take_along_axis(lower, best, axis=1)
            best_upper = np.take_along_axis(upper, best, axis=1)
            is_candidate = lower <= best_upper[:, -1:]
            is_unordered = (best_upper[:, :-1] >= best_lower[:, 1:]).any(axis=1)
            unsure = np.flatnonzero(is_unordered | (is_candidate.sum(axis=1) > count))
            places, rivals = np.nonzero(is_candidate[unsure])
            rows = unsure + span.start
            exact = np.full((len(unsure), len(prepared.centers)), np.inf)
            exact[places, rivals] = _fixed_order_distances(block, prepared, rivals, rows[places])
            labels[rows] = _least(exact, count)
        return labels

    def transform(self, block: Block, prepared: PreparedCenters, dtype: np.dtype[Any]) -> Array:
        assert isinstance(prepared, SparseCenters)
        result = np.empty((block.n_rows, len(prepared.centers)), dtype)
        for span, squared, lengths in _screened(block, prepared):
            rows, labels = np.nonzero(squared <= CANCELLED_SHARE * lengths)
            squared[rows, labels] = self.distances(block, prepared, labels, rows + span.start)
            result[span] = reported_distances(
                squared, None if block.scales is None else block.scales[span], np
            )
        return result

    # Distances and sums

    def distances(
        self,
        block: Block,
        prepared: PreparedCenters,
        labels: Array,
        rows: Array | None = None,
        in_fixed_order: bool = False,
    ) -> Array:
        """In the fixed order for sparse centres, and otherwise expanded; see MAX_EXACT_NONZEROS."""
        assert isinstance(prepared, SparseCenters)
        rows = np.arange(len(labels)) if rows is None else rows
        if in_fixed_order or not len(labels):
            return _fixed_order_distances(block, prepared, labels, rows)
        result = np.empty(len(labels))
        is_exact = np.diff(prepared.stored.indptr)[labels] <= MAX_EXACT_NONZEROS
        expanded = np.flatnonzero(~is_exact)
        for span, points in _batches_of(block, rows[expanded], 0):
            pairs = expanded[span]
            rounders, highs, lows = (part[labels[pairs]] for part in prepared.split_lengths)
            facing = prepared.centers[csr.spread(labels[pairs], points), points.indices]
            high, low = split(facing * facing, csr.spread(rounders, points))
            # The centre's squares in all the columns where the row is zero.
            rest = (highs - csr.row_sums(high, points)) + (lows - csr.row_sums(low, points))
            result[pairs] = rest + csr.row_sums(np.square(points.data - facing), points)
            is_exact[pairs] = result[pairs] < SPOILED_SHARE * highs
        result[is_exact] = _fixed_order_distances(block, prepared, labels[is_exact], rows[is_exact])
        return result

    def total(self, values: Array) -> int:
        return _dense.total(values)

    def accumulate(self, block: Block, state: RowState, sums: LimbSums) -> None:
        rows, labels, weights = changes(block, state, slice(0, block.n_rows))
        counts, grid = sums
        width = counts.shape[2]
        for span, points in _batches_of(block, rows, 0):
            starts = labels[span].astype(np.int64) * (grid.n_limbs * width)
            places = csr.spread(starts, points) + points.indices
            factors = csr.spread(weights[span], points)
            products = factors * points.data
            parts = [(starts + (width - 1), weights[span]), (places, products)]
            if block.weights is not None:
                parts.append((places, product_error(factors, points.data, products)))
            places, terms = map(np.concatenate, zip(*parts, strict=True))
            for limb, piece in limbs.pieces(terms, grid, np):
                np.add.at(counts.reshape(-1)[limb * width :], places, piece)
        state.counted[:] = state.labels

    def move_centers(
        self, sums: LimbSums, centers: Array, prior_weights: Array | None, rounding: Rounding
    ) -> tuple[Array, Array]:
        return _dense.move_centers(sums, centers, prior_weights, rounding)
