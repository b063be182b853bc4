"""All the rows of a job, as the algorithms see them, wherever they are."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from gpukm.backend.arithmetic.exact import unit_scales
from gpukm.backend.arithmetic.metric import Metric
from gpukm.backend.sparse import csr
from gpukm.backend.types import Array, StoredRows
from gpukm.data.block_reader import BlockReader, Budget
from gpukm.data.centers import Centers
from gpukm.data.parts import Layout, LocalParts, Parts
from gpukm.data.shard import Shard
from gpukm.data.source import Source, on_host, stack_rows
from gpukm.data.stats import DataStats, measure

Result = TypeVar("Result")


class Dataset:
    """Rows and their weights. They never change; what a fit learns of them is in an `Assignment`.

    Arrays that go in and out belong to `xp`, and are on the device `layout.home`, which the caller keeps
    current. Row numbers are NumPy arrays.
    """

    def __init__(
        self,
        shards: Parts[Shard],
        layout: Layout,
        shape: tuple[int, int],
        dtype: np.dtype[Any],
        metric: Metric,
        significand_bits: int,
        stats: DataStats | None = None,
    ) -> None:
        """`dtype` is that of the centres. `significand_bits` is the most that any stored value has."""
        self.shards = shards
        self.layout = layout
        self.n_rows, self.n_features = shape
        self.dtype = dtype
        self.metric = metric
        self.xp: ModuleType = layout.home.device.xp
        self._significand_bits = 53 if metric.normalizes else significand_bits
        self._stats = stats

    def map(self, operation: Callable[[Shard], Result]) -> list[Result]:
        """Run an operation on every shard: inline, on a thread for each GPU, or on Dask's workers."""
        return self.shards.map(lambda shard: shard.run(operation))

    def close(self) -> None:
        self.shards.close()

    @property
    def stats(self) -> DataStats:
        """The first call makes a pass, and raises ValueError for a value that is out of range."""
        if self._stats is None:
            self._stats = DataStats.merged(self.map(measure), self._significand_bits)
        return self._stats

    def take(self, rows: np.ndarray) -> StoredRows:
        """The stored values of these rows, in this order. They are on the host unless all were at home."""
        if not (rows[1:] >= rows[:-1]).all():
            order = rows.argsort(kind="stable")
            return self.take(rows[order])[order.argsort()]
        parts = self.map(lambda shard: shard.take(rows))
        held = [index for index, part in enumerate(parts) if part is not None]
        if len(held) == 1:
            return parts[held[0]]
        # A Dask worker's chunks need not be neighbours, so the rows may have to be put back in order.
        runs = np.concatenate([rows.searchsorted(self.layout.row_ranges[index]) for index in held])
        places = np.concatenate([np.arange(start, stop) for start, stop in runs])
        return stack_rows([on_host(parts[index]) for index in held])[places.argsort()]

    def view(self, rows: np.ndarray) -> Dataset:
        """These ascending rows, each of weight 1. They stay on their shards, within their memory limit."""
        shards = self.shards.derive(lambda shard: shard.view(rows))
        return self._like(shards, rows, self.stats.of_unweighted_rows(len(rows)))

    def subset(self, rows: np.ndarray) -> Dataset:
        """Like `view`, but the rows keep their weights, and nothing is asked of the others' values."""
        is_unweighted = self._stats and not self._stats.weights
        stats = self.stats.of_unweighted_rows(len(rows)) if is_unweighted else None
        return self._like(self.shards.derive(lambda shard: shard.subset(rows)), rows, stats)

    def gather(self, rows: np.ndarray, weights: np.ndarray | None = None) -> Dataset:
        """A copy of these rows at home, with new weights, for work that reads few rows many times."""
        stats = self.stats.of_unweighted_rows(len(rows)) if weights is None else None
        return self._at_home(self.take(rows), weights, self._significand_bits, stats)

    def of_points(self, points: Array) -> Dataset:
        """The values of centres, as rows with this data set's metric and type of centre."""
        device = self.layout.home.device
        if not device.is_host:  # the narrower type holds them, and its kernels have been compiled already
            points = device.convert(device.to_device(points), self.dtype)
        return self._at_home(points, None, 53, None)

    def points(self, values: StoredRows) -> Array:
        """The dense float64 points that values stand for: of length 1 under the cosine metric."""
        device = self.layout.home.device
        if not sparse.issparse(values):
            return self.metric.points(device.convert(device.to_device(values), np.float64), self.xp)
        points = values.astype(np.float64)
        if self.metric.normalizes:
            points.data *= csr.spread(unit_scales(csr.squared_lengths(points), np), points)
        return points.toarray()

    def centers_at(self, values: StoredRows) -> Centers:
        """Centres at these points or stored values, rounded to their type. The caller gives up the array."""
        convert = self.layout.home.device.convert
        return Centers(convert(convert(self.points(values), self.dtype), np.float64))

    def _at_home(
        self, values: StoredRows, weights: np.ndarray | None, significand_bits: int, stats: DataStats | None
    ) -> Dataset:
        home = self.layout.home
        reader = BlockReader(home, [Source.whole(values)], weights, self.metric, Budget())
        layout = Layout(home, [reader.row_ranges], lambda: home.device.name, 0, self.layout.make_room)
        shards = LocalParts([Shard(reader, is_home=True)])
        return Dataset(shards, layout, values.shape, self.dtype, self.metric, significand_bits, stats)

    def _like(self, shards: Parts[Shard], rows: np.ndarray, stats: DataStats | None) -> Dataset:
        layout = self.layout._replace(row_ranges=[rows.searchsorted(runs) for runs in self.layout.row_ranges])
        shape = len(rows), self.n_features
        return Dataset(shards, layout, shape, self.dtype, self.metric, self._significand_bits, stats)
