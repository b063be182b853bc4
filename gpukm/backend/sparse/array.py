"""The sparse backend as NumPy and SciPy code. It is the specification, and the path for small jobs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from gpukm.backend import limbs
from gpukm.backend.array import ArrayBackend
from gpukm.backend.exact import LANES, product_error
from gpukm.backend.lazy import lazy_property
from gpukm.backend.limbs import Grid
from gpukm.backend.pairwise import CANCELLED_SHARE
from gpukm.backend.screen import FLOAT64_UNIT, relative_error
from gpukm.backend.sparse import csr
from gpukm.backend.types import Array, Block, MagnitudeRange, Move, PreparedCenters, RowState

# A reported distance to a centre with more non-zeros than this is expanded: it is right to rounding, but
# is not summed in the exact order, which would cost every row as much as the whole centre.
MAX_EXACT_NONZEROS = 1024
# An expanded distance below this share of the centre's squared length is taken exactly after all.
SPOILED_SHARE = 1e-10
UNDERFLOW = 1e-300


def split(square: Any, rounder: Any) -> tuple[Any, Any]:
    """A part so coarse that sums of such parts below `rounder` are exact, and the small remainder."""
    high = (square + rounder) - rounder
    return high, square - high


def _least(scores: np.ndarray, count: int) -> np.ndarray:
    """The columns of each row's `count` least scores, in order, with ties to the lowest."""
    return scores.argmin(axis=1)[:, None] if count == 1 else scores.argsort(axis=1, kind="stable")[:, :count]


class Centers:
    """Dense centres, and what sparse rows need to know of them."""

    def __init__(self, dense: np.ndarray) -> None:
        self.dense = dense

    @lazy_property
    def lengths(self) -> np.ndarray:
        """Squared lengths for the screen, summed in any order."""
        return np.einsum("ij,ij->i", self.dense, self.dense)

    @lazy_property
    def stored(self) -> Array:
        return csr.from_dense(self.dense)

    @lazy_property
    def split_lengths(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each centre's rounder, and the sums of the two parts of its squares; see `split`."""
        stored = self.stored
        squares = stored.data * stored.data
        rounders = np.ldexp(2.0, np.frexp(csr.lane_sums(squares, stored))[1])
        high, low = split(squares, csr.spread(rounders, stored))
        return rounders, csr.lane_sums(high, stored), csr.lane_sums(low, stored)


class SparseBackend(ArrayBackend):
    """Blocks hold CSR rows with sorted, distinct columns. An instance serves one job, on one thread."""

    dense = ArrayBackend()  # for whatever is not rows
    centers_class: type = Centers
    _latest: Any = None

    def _known(self, centers: np.ndarray) -> Any:
        if self._latest is None or self._latest.dense is not centers:
            self._latest = self.centers_class(centers)
        return self._latest

    def workspace_bytes(self, n_clusters: int, n_features: int) -> int:
        return super().workspace_bytes(n_clusters, n_features) + 32 * n_clusters * n_features

    # Reading rows

    def to_device(self, array: Array) -> Array:
        return self.dense.to_device(array)

    def load(self, values: Array) -> Array:
        rows = values if sparse.issparse(values) else csr.from_dense(values)
        # Few types of array keep the kernels to few compilations.
        is_wide = rows.data.itemsize > 2 and rows.data.dtype != np.float32
        data = np.require(rows.data, np.float64 if is_wide else np.float32, ("C", "A", "W"))
        index_type = np.int32 if max(len(data), rows.shape[1]) < 2**31 else np.int64
        indices, indptr = (
            np.require(part, index_type, ("C", "A", "W")) for part in (rows.indices, rows.indptr)
        )
        return csr.from_parts(data, indices, indptr, rows.shape[1])

    def widen(self, block: Block) -> Array:
        return self.points(block).toarray()

    def points(self, block: Block) -> Array:
        """The float64 CSR rows that a block stands for."""
        data = block.values.data.astype(np.float64, copy=False)
        if block.scales is not None:
            data = data * csr.spread(block.scales, block.values)
        return csr.with_data(block.values, data)

    def _batches(self, block: Block, n_columns: int = 0) -> Iterator[tuple[slice, Array]]:
        for span in csr.spans_by_size(np.diff(block.values.indptr) + n_columns, self.batch_elements):
            values = csr.run_of(block.values, span.start, span.stop)
            yield span, self.points(Block(values, None, None if block.scales is None else block.scales[span]))

    def extent(self, block: Block) -> MagnitudeRange:
        if not sparse.issparse(block.values):
            return self.dense.extent(block)
        extent = MagnitudeRange()
        for _, rows in self._batches(block):
            if len(rows.data):
                part = self.dense.extent(Block(rows.data[None]))
                if not np.isfinite(part.largest):
                    return part
                extent = extent.join(part)
        return extent

    # Assignment

    def _screened(self, block: Block, centers: np.ndarray) -> Iterator[tuple[slice, Array, Array]]:
        """Yield batches of squared distances (rows, k) from dot products, with the |x|² + |c|² of each."""
        center_lengths = self._known(centers).lengths
        for span, rows in self._batches(block, len(centers)):
            columns, places = np.unique(rows.indices, return_inverse=True)
            narrowed = sparse.csr_array((rows.data, places, rows.indptr), (rows.shape[0], len(columns) + 1))
            panel = np.zeros((len(columns) + 1, len(centers)))  # SciPy refuses a matrix of no columns
            panel[:-1] = centers.T[columns]
            lengths = csr.row_sums(rows.data * rows.data, rows)[:, None] + center_lengths
            yield span, lengths - 2 * (narrowed @ panel), lengths

    def nearest(self, block: Block, targets: PreparedCenters, count: int) -> Array:
        labels = np.empty((block.n_rows, count), np.int32)
        error = relative_error(block.values.shape[1], FLOAT64_UNIT)
        for span, squared, lengths in self._screened(block, targets.centers):
            margins = error * lengths + UNDERFLOW
            lower, upper = squared - margins, squared + margins
            labels[span] = best = _least(upper, count)
            best_lower, best_upper = (np.take_along_axis(bound, best, axis=1) for bound in (lower, upper))
            is_candidate = lower <= best_upper[:, -1:]
            is_unordered = (best_upper[:, :-1] >= best_lower[:, 1:]).any(axis=1)
            unsure = np.flatnonzero(is_unordered | (is_candidate.sum(axis=1) > count))
            places, rivals = np.nonzero(is_candidate[unsure])
            exact, rows = np.full((len(unsure), len(targets.centers)), np.inf), unsure + span.start
            exact[places, rivals] = self.exact_distances(block, targets.centers, rivals, rows[places])
            labels[rows] = _least(exact, count)
        return labels

    def transform(self, block: Block, targets: PreparedCenters, dtype: np.dtype) -> Array:
        centers = targets.centers
        result = np.empty((block.n_rows, len(centers)), dtype)
        for span, squared, lengths in self._screened(block, centers):
            rows, labels = np.nonzero(squared <= CANCELLED_SHARE * lengths)
            squared[rows, labels] = self.distances(block, centers, labels, rows + span.start)
            scales = None if block.scales is None else block.scales[span]
            result[span] = self.reported(squared, Block(None, None, scales))
        return result

    # Distances

    def _pairs(self, block: Block, rows: Array, extra_sizes: Array) -> Iterator[tuple[slice, Array]]:
        sizes = block.values.indptr[rows + 1] - block.values.indptr[rows] + extra_sizes + LANES
        for span in csr.spans_by_size(sizes, self.batch_elements):
            yield span, self.points(block.part(rows[span]))

    def exact_distances(self, block: Block, centers: Array, labels: Array, rows: Array) -> Array:
        """The dense bits, from the columns in which the row or the centre is not zero."""
        result = np.empty(len(labels))
        if len(labels):
            stored = self._known(centers).stored
            for span, points in self._pairs(block, rows, np.diff(stored.indptr)[labels]):
                result[span] = csr.squared_lengths(points - stored[labels[span]])
        return result

    def distances(self, block: Block, centers: Array, labels: Array, rows: Array | None = None) -> Array:
        """Exact for sparse centres, and otherwise expanded; see MAX_EXACT_NONZEROS."""
        result, known = np.empty(len(labels)), self._known(centers)
        if not len(labels):
            return result
        rows = np.arange(len(labels)) if rows is None else rows
        is_exact = np.diff(known.stored.indptr)[labels] <= MAX_EXACT_NONZEROS
        expanded = np.flatnonzero(~is_exact)
        for span, points in self._pairs(block, rows[expanded], 0):
            pairs = expanded[span]
            rounders, highs, lows = (part[labels[pairs]] for part in known.split_lengths)
            facing = centers[csr.spread(labels[pairs], points), points.indices]
            high, low = split(facing * facing, csr.spread(rounders, points))
            # The centre's squares in all the columns where the row is zero.
            rest = (highs - csr.row_sums(high, points)) + (lows - csr.row_sums(low, points))
            result[pairs] = rest + csr.row_sums(np.square(points.data - facing), points)
            is_exact[pairs] = result[pairs] < SPOILED_SHARE * highs
        result[is_exact] = self.exact_distances(block, centers, labels[is_exact], rows[is_exact])
        return result

    def settle_largest(self, block: Block, centers: Array, labels: Array, costs: Array, count: int) -> None:
        rank = max(len(costs) - count, 0)
        cutoff = np.partition(costs, rank)[rank] * (1 - 1e-9 - relative_error(centers.shape[1], FLOAT64_UNIT))
        rows = np.flatnonzero((costs >= cutoff) & (costs > 0))
        costs[rows] = self.exact_distances(block, centers, labels[rows], rows)

    # Sums

    def total(self, values: Array) -> int:
        return self.dense.total(values)

    def means(self, sums: Array, grid: Grid) -> tuple[Array, Array]:
        return self.dense.means(sums, grid)

    def accumulate(self, block: Block, state: RowState, grid: Grid, sums: Array) -> None:
        arriving = np.flatnonzero(state.labels != state.counted)
        if not len(arriving):
            return
        leaving = arriving[state.counted[arriving] >= 0]
        rows = np.concatenate([arriving, leaving])
        labels = np.concatenate([state.labels[arriving], state.counted[leaving]]).astype(np.int64)
        weights = np.ones(len(rows)) if block.weights is None else block.weights[rows]
        weights[len(arriving) :] *= -1
        self._add_rows(block, rows, labels, weights, grid, sums)
        state.counted[:] = state.labels

    def _add_rows(
        self, block: Block, rows: Array, labels: Array, weights: Array, grid: Grid, sums: Array
    ) -> None:
        width = sums.shape[2]
        for span, points in self._pairs(block, rows, 0):
            starts, factors = labels[span] * (grid.n_limbs * width), csr.spread(weights[span], points)
            places, products = csr.spread(starts, points) + points.indices, factors * points.data
            parts = [(starts + (width - 1), weights[span]), (places, products)]
            if block.weights is not None:
                parts.append((places, product_error(factors, points.data, products)))
            places, terms = map(np.concatenate, zip(*parts, strict=True))
            for limb, piece in limbs.pieces(terms, grid, np):
                np.add.at(sums.reshape(-1)[limb * width :], places, piece)

    def move(
        self, sums: Array, grid: Grid, centers: Array, dtype: np.dtype, unit: bool, tolerance: float
    ) -> Move:
        packed = _Packed(sums, centers)
        return packed.unpack(self.dense.move(packed.sums, grid, packed.centers, dtype, unit, tolerance))

    def blend(self, *arguments: Any) -> tuple[Move, Array]:
        return self.dense.blend(*arguments)

    def block_means(self, block: Block, labels: Array, n_clusters: int, grid: Grid) -> tuple[Array, Array]:
        """`means` for one block alone. A batch uses few of the columns, so only those are summed."""
        rows = block.values
        is_used = np.zeros(rows.shape[1], bool)
        is_used[0] = is_used[rows.indices] = True
        columns, places = np.flatnonzero(is_used), (is_used.cumsum() - 1).astype(rows.indices.dtype)
        narrowed = csr.from_parts(rows.data, places[rows.indices], rows.indptr, len(columns))
        sums = np.zeros((n_clusters, grid.n_limbs, len(columns) + 1), np.int64)
        self.accumulate(
            block._replace(values=narrowed), self.row_state(len(labels))._replace(labels=labels), grid, sums
        )
        means, (narrow_means, weights) = np.zeros((n_clusters, rows.shape[1])), self.means(sums, grid)
        for mean, narrow_mean in zip(means, narrow_means, strict=True):
            mean[columns] = narrow_mean
        return means, weights


class _Packed:
    """Sums and centres without the columns that are zero in both, cluster by cluster.

    The other columns keep their lane and their order in it, so dense code gives the same bits for them.
    """

    def __init__(self, sums: np.ndarray, centers: np.ndarray) -> None:
        k, n_features = self._shape = centers.shape
        depth = -(-n_features // LANES)
        is_used = np.zeros((k, depth * LANES), bool)
        is_used[:, :n_features] = (sums[:, :, :-1] != 0).any(axis=1) | (centers != 0)
        by_lane = is_used.reshape(k, depth, LANES).transpose(0, 2, 1)
        lanes, depths = np.divmod(np.flatnonzero(by_lane), depth)  # `lanes` counts on through the clusters
        ranks = np.arange(len(lanes)) - lanes.searchsorted(np.arange(k * LANES))[lanes]
        clusters, lanes = np.divmod(lanes, LANES)
        self._wide, self._narrow = (clusters, depths * LANES + lanes), (clusters, ranks * LANES + lanes)
        width = (ranks.max(initial=0) + 1) * LANES
        self.centers, self.sums = np.zeros((k, width)), np.zeros((k, sums.shape[1], width + 1), np.int64)
        self.centers[self._narrow] = centers[self._wide]
        self.sums[clusters, :, self._narrow[1]] = sums[clusters, :, self._wide[1]]
        self.sums[:, :, -1] = sums[:, :, -1]

    def unpack(self, move: Move) -> Move:
        centers = np.zeros(self._shape)
        centers[self._wide] = move.centers[self._narrow]
        return move._replace(centers=centers)
