"""The spread of a data set, which scikit-learn's tolerance is relative to."""

from __future__ import annotations

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from gpukm.backend.arithmetic import limbs
from gpukm.backend.arithmetic.limbs import LimbSums
from gpukm.backend.types import Array, Block, Rounding, RowState
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.shard import Shard
from gpukm.data.sums import ExactSums


def _evenly_weighted(shard: Shard) -> Iterator[Block]:
    for block, *_ in shard.blocks():
        yield block if block.weights is None else block._replace(weights=(block.weights > 0) * 1.0)


_known: WeakKeyDictionary[Dataset, float] = WeakKeyDictionary()


def mean_variance(data: Dataset) -> float:
    """The mean over columns of their unweighted variance. Rows of weight 0 are left out, as from all else."""
    if data not in _known:
        _known[data] = _measure(data)
    return _known[data]


def mean_row(data: Dataset) -> Centers:
    """The unweighted mean, rounded once to float64."""
    grid, n_features = data.stats.grid, data.n_features

    def add_rows(shard: Shard) -> Array:
        device, kernels = shard.backend
        sums = LimbSums.zeros(1, n_features, grid, device.xp)
        for block in _evenly_weighted(shard):
            kernels.accumulate(block, RowState.new(block.n_rows, device.xp), sums)
        return shard.export(sums.counts)

    sums = ExactSums(data.map(add_rows), grid, data.layout, Rounding(np.dtype(np.float64), normalizes=False))
    return sums.means(Centers(data.xp.zeros((1, n_features)))).centers.on_host()


def _measure(data: Dataset) -> float:
    mean = mean_row(data)

    def add_squares(shard: Shard) -> int:
        device, kernels = shard.backend
        prepared = mean.prepared(shard.backend)
        total = 0
        for block in _evenly_weighted(shard):
            squared = kernels.distances(block, prepared, device.xp.zeros(block.n_rows, np.int32))
            total += kernels.total(squared if block.weights is None else squared * block.weights)
        return total

    return limbs.to_float(sum(data.map(add_squares))) / (data.stats.n_weighted_rows * data.n_features)
