"""The distinct values of a data set of one column, and the weight of each."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from gpukm.backend.arithmetic import limbs
from gpukm.backend.types import MagnitudeRange
from gpukm.data.dataset import Dataset
from gpukm.data.shard import Shard
from gpukm.data.source import on_host
from gpukm.utils.spans import spans

ROWS_AT_ONCE = 1 << 19


def histogram(data: Dataset, limit: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The ascending values that have weight, and their weights. None if there are more than `limit`."""
    values = np.unique(np.concatenate(data.map(partial(_distinct, limit=limit))))
    if len(values) > limit:
        return None
    # Limbs make the weights the same however the rows are divided among shards and blocks.
    grid = limbs.grid_for(MagnitudeRange(1.0, 1.0), 0, data.stats.weights)
    counts = np.sum(data.map(partial(_weigh, values=values, grid=grid)), axis=0)
    return values, limbs.means(counts.T[:, :, None], grid, np)[1]


def _weighted_rows(shard: Shard) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    for located in shard.blocks():
        for span in spans(located.block.n_rows, ROWS_AT_ONCE):
            stored, weights, *_ = located.block.part(span)
            stored = stored.toarray() if sparse.issparse(stored) else stored
            values = on_host(shard.backend.device.convert(stored, np.float64))[:, 0]
            if weights is None:
                yield values, None
            else:
                weights = on_host(weights)
                yield values[weights > 0], weights[weights > 0]


def _distinct(shard: Shard, limit: int) -> np.ndarray:
    """It stops reading as soon as there are too many."""
    found = np.empty(0)
    for values, _ in _weighted_rows(shard):
        found = np.union1d(found, values)
        if len(found) > limit:
            break
    return found


def _weigh(shard: Shard, values: np.ndarray, grid: limbs.Grid) -> np.ndarray:
    counts = np.zeros((grid.n_limbs, len(values)), np.int64)
    for own, weights in _weighted_rows(shard):
        if weights is None:
            own, repeats = np.unique(own, return_counts=True)
            weights = repeats.astype(np.float64)
        places = values.searchsorted(own)
        for limb, piece in limbs.pieces(weights, grid, np):
            np.add.at(counts[limb], places, piece)
    return counts
