"""Labels rows by a binary tree: from the root, a row goes on to the child whose centre is nearer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpukm.backend.protocols import Backend
from gpukm.backend.types import Array, Block, PreparedCenters
from gpukm.data.block_reader import LocatedBlock, checked_magnitudes
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.queries import per_row
from gpukm.data.shard_assignment import COST_PRECISION
from gpukm.data.source import on_host
from gpukm.utils.spans import spans

NO_CHILD = -1
# Rows are measured against one child and then the other, so the host takes as many as stay in its cache.
HOST_SPAN_VALUES = 1 << 22
HOST_SPAN_ROWS = 1 << 17
DEVICE_SPAN_ROWS = 1 << 24


class Tree(NamedTuple):
    """Node 0 is the root. Children come after their parent, and the second right after the first."""

    centers: np.ndarray  # of each node
    children: np.ndarray  # int32: each node's first child, or NO_CHILD
    leaves: np.ndarray  # int32: each cluster's node


def _spans(backend: Backend, block: Block) -> Iterator[slice]:
    values = block.values
    host_rows = min(HOST_SPAN_VALUES * values.shape[0] // max(values.size, 1), HOST_SPAN_ROWS)
    return spans(block.n_rows, host_rows if backend.device.is_host else DEVICE_SPAN_ROWS)


def _nearer(
    backend: Backend, block: Block, prepared: PreparedCenters, rows: Array, firsts: Array
) -> tuple[Array, Array]:
    """The nearer of centres `firsts` and `firsts + 1` to these rows, the first in a tie, and the cost."""
    distances, xp = backend.kernels.distances, backend.device.xp
    first, second = (distances(block, prepared, labels, rows) for labels in (firsts, firsts + 1))
    if sparse.issparse(block.values):  # their quick distances cannot settle a near-tie
        close = np.flatnonzero(np.abs(first - second) <= COST_PRECISION * (first + second))
        for side, costs in enumerate((first, second) if len(close) else ()):
            costs[close] = distances(block, prepared, firsts[close] + side, rows[close], in_fixed_order=True)
    is_second = second < first
    if block.scales is not None:  # a row with no direction is equally far from both
        is_second &= block.scales[rows] > 0
    return firsts + is_second, xp.minimum(first, second)


def nearer_of_pairs(data: Dataset, centers: Centers, firsts: np.ndarray) -> list[np.ndarray]:
    """Each row's choice between centres `firsts[row]` and the next, and its cost. All are on the host."""

    def query(backend: Backend, located: LocatedBlock, prepared: PreparedCenters) -> tuple[Array, Array]:
        block, _, first_row, _ = located
        xp = backend.device.xp
        own = backend.device.to_device(firsts[first_row : first_row + block.n_rows])
        labels, costs = xp.empty(block.n_rows, np.int32), xp.empty(block.n_rows)
        for span in _spans(backend, block):
            rows = xp.arange(span.start, span.stop)
            labels[span], costs[span] = _nearer(backend, block, prepared, rows, own[span])
        return labels, costs

    return list(map(on_host, per_row(data, centers, query)))


def descend(data: Dataset, centers: Centers, children: np.ndarray, leaves: np.ndarray) -> list[Array]:
    """Each row's cluster, in one pass that also checks the rows. `centers` are those of the nodes."""
    clusters = np.zeros(len(children), np.int32)
    clusters[leaves] = np.arange(len(leaves))

    def query(backend: Backend, located: LocatedBlock, prepared: PreparedCenters) -> tuple[Array]:
        checked_magnitudes(backend, located)
        device, block = backend.device, located.block
        first_children = device.to_device(children)
        nodes = device.xp.zeros(block.n_rows, np.int32)
        for span in _spans(backend, block):
            rows = device.xp.arange(span.start, span.stop)
            while len(rows := rows[first_children[nodes[rows]] != NO_CHILD]):
                nodes[rows] = _nearer(backend, block, prepared, rows, first_children[nodes[rows]])[0]
        return (device.to_device(clusters)[nodes],)

    return per_row(data, centers, query)
