"""Finds each row's cheapest centres, when a centre costs the row's weighted squared distance plus a price.

Centres get one more column, which holds the root of their price, and rows hold 0 there. The nearest centres
are then the cheapest, so every device's exact search serves as it is.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from gpukm.backend.protocols import Backend
from gpukm.backend.types import Array, Block, PreparedCenters
from gpukm.data import queries
from gpukm.data.block_reader import LocatedBlock, checked_magnitudes
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.source import center_dtype, on_host
from gpukm.utils.spans import spans

MAX_COPIED_VALUES = 1 << 22
MAX_PAIRS = 1 << 20
WIDENING = 4


def _lifted_centers(centers: Centers, prices: np.ndarray) -> Centers:
    return Centers(np.column_stack([on_host(centers.values), np.sqrt(prices - prices.min())]))


def _lifted_rows(backend: Backend, block: Block) -> Block:
    device, values = backend.device, block.values
    shape = values.shape[0], values.shape[1] + 1
    if sparse.issparse(values):
        lifted = backend.kernels.load(sparse.csr_array((values.data, values.indices, values.indptr), shape))
    else:
        lifted = device.xp.zeros(shape, center_dtype(values.dtype))
        lifted[:, :-1] = device.convert(values, lifted.dtype)
    return Block(lifted, None, block.scales)


def _copied_rows(block: Block) -> int:
    """How many to copy at a time."""
    return MAX_COPIED_VALUES * block.values.shape[0] // max(block.values.size, 1)


def predict(data: Dataset, centers: Centers, prices: np.ndarray) -> list[Array]:
    """The centre of least squared distance plus price, for rows that nobody has checked."""
    lifted = _lifted_centers(centers, prices)

    def query(backend: Backend, located: LocatedBlock, _: PreparedCenters) -> tuple[Array]:
        checked_magnitudes(backend, located)
        labels = backend.device.xp.empty(located.block.n_rows, np.int32)
        for span in spans(len(labels), _copied_rows(located.block)):
            rows = _lifted_rows(backend, located.block.part(span))
            labels[span] = backend.kernels.nearest(rows, lifted.prepared(backend), 1)[:, 0]
        return (labels,)

    return queries.per_row(data, centers, query)


def cheapest(data: Dataset, centers: Centers, prices: np.ndarray, count: int) -> list[np.ndarray]:
    """Labels and weighted squared distances (n, count) of cheap centres. Each row's first is its cheapest."""
    # The search is right for the heaviest rows. Prices count for more with lighter ones, which look further.
    heaviest = data.stats.weights.largest if data.stats.weights else 1.0
    prices = prices - prices.min()
    lifted = _lifted_centers(centers, prices / heaviest)

    def query(backend: Backend, located: LocatedBlock, prepared: PreparedCenters) -> tuple[Array, Array]:
        (device, kernels), block = backend, located.block
        xp, k = device.xp, len(prices)
        own_prices = device.to_device(prices)
        labels, costs = xp.empty((block.n_rows, count), np.int32), xp.empty((block.n_rows, count))

        def search(rows: slice | Array, width: int) -> Array:
            """Try this many centres, and mark the rows for which some other might be cheaper."""
            part = block.part(rows)
            if width < k:
                found = kernels.nearest(_lifted_rows(backend, part), lifted.prepared(backend), width)
            else:
                found = (xp.arange(part.n_rows * k, dtype=np.int32) % k).reshape(-1, k)
            squared = queries.block_distances(backend, part, prepared, found)
            if part.weights is None and width < k:
                labels[rows], costs[rows] = found, squared
                return xp.zeros(part.n_rows, bool)
            weights = xp.ones(part.n_rows) if part.weights is None else part.weights
            weighted = squared * weights[:, None]
            totals = weighted + own_prices[found]
            order = xp.argsort(totals, axis=1, kind="stable")[:, :count]
            labels[rows] = xp.take_along_axis(found, order, axis=1)
            costs[rows] = xp.take_along_axis(weighted, order, axis=1)
            least_unseen = weighted[:, -1] + own_prices[found[:, -1]] * (weights / heaviest)
            return (totals.min(axis=1) > least_unseen) & (width < k)

        width, step = count, min(_copied_rows(block), MAX_PAIRS // count)
        unsure = xp.flatnonzero(xp.concatenate([search(span, width) for span in spans(block.n_rows, step)]))
        while len(unsure):
            width = width * WIDENING if width * WIDENING**2 <= k else k
            pieces = spans(len(unsure), min(step, MAX_PAIRS // width))
            unsure = unsure[xp.flatnonzero(xp.concatenate([search(unsure[span], width) for span in pieces]))]
        return labels, costs

    return list(map(on_host, queries.per_row(data, centers, query)))
