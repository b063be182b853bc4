"""One-pass questions about rows and centres, which remember nothing."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from gpukm.backend.arithmetic import limbs
from gpukm.backend.arithmetic.metric import reported_distances, reported_labels
from gpukm.backend.protocols import Backend
from gpukm.backend.types import Array, Block, PreparedCenters
from gpukm.data.block_reader import LocatedBlock, checked_magnitudes
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.shard import Shard
from gpukm.data.source import is_on_device, on_host

# Gives one or more arrays with an entry for each row of a block.
BlockQuery = Callable[[Backend, LocatedBlock, PreparedCenters], tuple[Array, ...]]


def per_row(data: Dataset, centers: Centers, query: BlockQuery, at_home: bool = False) -> list[Array]:
    """Results are on the host, unless they are wanted `at_home` or the rows were given on a GPU."""
    centers = data.layout.shared(centers)

    def answer(shard: Shard) -> list[Array]:
        shard.check_width(centers)
        prepared = centers.prepared(shard.backend)
        parts = ((located.place, query(shard.backend, located, prepared)) for located in shard.blocks())
        return shard.join(parts, on_device=at_home or is_on_device(shard.reader.sources[0].array))

    arrays = data.layout.join_rows(data.map(answer))
    return list(map(data.layout.home.device.to_device, arrays)) if at_home else arrays


def block_distances(backend: Backend, block: Block, prepared: PreparedCenters, labels: Array) -> Array:
    count = labels.shape[1]
    rows = backend.device.xp.arange(labels.size) // count if count > 1 else None
    return backend.kernels.distances(block, prepared, labels.ravel(), rows).reshape(labels.shape)


# For algorithms. The rows have been checked, distances are squared, and results are at home.


def neighbors(data: Dataset, centers: Centers, count: int) -> list[Array]:
    """The labels and squared distances (n, count) of each row's nearest centres, nearest first."""

    def query(backend: Backend, located: LocatedBlock, prepared: PreparedCenters) -> tuple[Array, Array]:
        labels = backend.kernels.nearest(located.block, prepared, count)
        return labels, block_distances(backend, located.block, prepared, labels)

    return per_row(data, centers, query, at_home=True)


def squared_distances(data: Dataset, centers: Centers, labels: Array | None = None) -> Array:
    """From each row to the centres `labels[row]`, or to all of a few centres; shape (n, m)."""
    if labels is not None and len(data.layout.row_ranges) > 1:
        labels = on_host(labels)

    def query(backend: Backend, located: LocatedBlock, prepared: PreparedCenters) -> tuple[Array]:
        block, _, first_row, _ = located
        if labels is None:
            k = len(prepared.centers)
            own = (backend.device.xp.arange(block.n_rows * k, dtype=np.int32) % k).reshape(-1, k)
        else:
            own = backend.device.to_device(labels[first_row : first_row + block.n_rows])
        return (block_distances(backend, block, prepared, own),)

    return per_row(data, centers, query, at_home=True)[0]


def weights(data: Dataset) -> Array:
    def answer(shard: Shard) -> list[Array]:
        ones = shard.backend.device.xp.ones
        return shard.join(
            (place, (ones(place.stop - place.start) if block.weights is None else block.weights,))
            for block, place, _, _ in shard.blocks(with_values=False)
        )

    return data.layout.home.device.to_device(data.layout.join_rows(data.map(answer))[0])


# For users. Rows are checked as they are read, and results follow the metric.


def _nearest_labels(backend: Backend, located: LocatedBlock, prepared: PreparedCenters, count: int) -> Array:
    labels = backend.kernels.nearest(
        located.block, prepared, count, partial(checked_magnitudes, backend, located)
    )
    return reported_labels(labels, located.block.scales, backend.device.xp)


def predict(data: Dataset, centers: Centers) -> list[Array]:
    def query(backend: Backend, located: LocatedBlock, prepared: PreparedCenters) -> tuple[Array]:
        return (_nearest_labels(backend, located, prepared, 1)[:, 0],)

    return per_row(data, centers, query)


def nearest(data: Dataset, centers: Centers, count: int) -> list[Array]:
    """Labels and distances (n, count), nearest first."""
    dtype = data.dtype

    def query(backend: Backend, located: LocatedBlock, prepared: PreparedCenters) -> tuple[Array, Array]:
        device = backend.device
        labels = _nearest_labels(backend, located, prepared, count)
        squared = block_distances(backend, located.block, prepared, labels)
        return labels, device.convert(reported_distances(squared, located.block.scales, device.xp), dtype)

    return per_row(data, centers, query)


def transform(data: Dataset, centers: Centers) -> list[Array]:
    dtype = data.dtype

    def query(backend: Backend, located: LocatedBlock, prepared: PreparedCenters) -> tuple[Array]:
        checked_magnitudes(backend, located)
        return (backend.kernels.transform(located.block, prepared, dtype),)

    return per_row(data, centers, query)


def inertia(data: Dataset, centers: Centers) -> float:
    centers = data.layout.shared(centers)

    def add_costs(shard: Shard) -> int:
        shard.check_width(centers)
        prepared = centers.prepared(shard.backend)
        total = 0
        for located in shard.blocks():
            labels = _nearest_labels(shard.backend, located, prepared, count=1)
            costs = block_distances(shard.backend, located.block, prepared, labels)[:, 0]
            if located.block.weights is not None:
                with np.errstate(over="ignore"):
                    costs *= located.block.weights
            limbs.check_cost(float(costs.max()))
            total += shard.backend.kernels.total(costs)
        return total

    return data.metric.inertia(limbs.to_float(sum(data.map(add_costs))))
