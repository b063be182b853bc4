"""All the rows of a job, as the algorithms see them: the same few questions wherever the rows are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np

from gpukm.backend import limbs
from gpukm.backend.array import ArrayBackend
from gpukm.backend.exact import SMALLEST_VALUE, squared_lengths, unit_scales
from gpukm.backend.lazy import lazy_property
from gpukm.backend.limbs import Grid
from gpukm.backend.sparse import csr
from gpukm.backend.types import Array, Block, MagnitudeRange, Move
from gpukm.data.block_reader import BlockReader, Budget
from gpukm.data.shard import DataStats, Lottery, Shard
from gpukm.data.source import Source, center_dtype, significand_bits, stack_rows


class Dataset:
    """Asks every shard a question and merges the answers exactly.

    `backend` is where centres and merged sums live: the only shard's own, or else the host. Methods take
    float64 centres that are there or on the host, and that the caller does not change afterwards.
    """

    def __init__(
        self,
        shards: Sequence[Shard],
        backend: ArrayBackend,
        shape: tuple[int, int],
        row_dtypes: Sequence[np.dtype],
        unit: bool,
    ) -> None:
        self.shards, self.backend = shards, backend
        self.n_rows, self.n_features = shape
        self.unit = unit  # rows and centres have length 1: the cosine metric
        self.dtype = max(map(center_dtype, row_dtypes), key=lambda dtype: dtype.itemsize)
        self._significand_bits = 53 if unit else max(map(significand_bits, row_dtypes))

    @property
    def device(self) -> str:
        return ",".join(shard.backend.name for shard in self.shards)

    def ask(self, method: str, *args: Any) -> list[Any]:
        """Call a `Shard` method on every shard, and list the answers in row order."""
        if len(self.shards) == 1:
            return [getattr(self.shards[0], method)(*args)]
        with ThreadPoolExecutor(len(self.shards), "gpukm-shard") as pool:
            return list(pool.map(lambda shard: shard.answer_on_host(method, *args), self.shards))

    def close(self) -> None:
        """Let go of whatever is held outside this process."""

    def subset(self, values: Array, weights: np.ndarray | None) -> Dataset:
        """A data set of a few rows from `take`, with the same metric and centre type."""
        backend = self.shards[0].backend if self.shards else self.backend
        feed = BlockReader(backend, [Source.whole(values)], weights, self.unit, Budget())
        subset = Dataset([Shard(feed)], backend, values.shape, [values.dtype], self.unit)
        subset.dtype = self.dtype
        return subset

    @property
    def is_resident(self) -> bool:
        """Whether a `subset` of all rows would be no quicker to use than the data set itself."""
        return len(self.shards) == 1 and self.shards[0].feed.is_resident

    @property
    def rows_per_take(self) -> int:
        """How many scattered rows are worth fetching at once."""
        return max(shard.feed.rows_per_take for shard in self.shards)

    def batches(self, draws: Iterator[np.ndarray]) -> Iterator[Dataset]:
        """An unweighted data set for each array of row numbers. It may read some draws ahead."""
        grid = limbs.grid_for(self.survey.values, self._significand_bits, None)
        rows_per_take = self.rows_per_take
        for first in draws:
            size = len(first)
            values = self.take(stack_rows([first, *islice(draws, rows_per_take // size)]))
            for start in range(0, values.shape[0], size):
                batch = self.subset(values[start : start + size], None)
                batch.grid = grid  # which saves checking the rows again
                yield batch

    # What the rows are like

    @lazy_property
    def survey(self) -> DataStats:
        surveys = self.ask("survey")
        weights = [survey.weights for survey in surveys if survey.weights]
        return DataStats(
            reduce(MagnitudeRange.join, (survey.values for survey in surveys)),
            reduce(MagnitudeRange.join, weights) if weights else None,
            sum(survey.n_weighted_rows for survey in surveys),
            sum(survey.total_weight for survey in surveys),
        )

    @lazy_property
    def grid(self) -> Grid:
        return limbs.grid_for(self.survey.values, self._significand_bits, self.survey.weights)

    @property
    def total_weight(self) -> float:
        return limbs.to_float(self.survey.total_weight)

    def check_range(self, centers: np.ndarray | None = None) -> None:
        """Refuse values that are not finite, or whose inertia with such centres might not be."""
        largest = max(self.survey.values.largest, 0.0 if centers is None else np.abs(centers).max())
        if 0 < largest < SMALLEST_VALUE:
            raise ValueError(
                f"The largest value in X is {largest:g}, too small to square. "
                f"Scale the data to at least {SMALLEST_VALUE:g}."
            )
        limbs.check_cost(4 * float(largest) ** 2 * self.n_features * self.total_weight)

    @lazy_property
    def mean(self) -> np.ndarray:
        """The unweighted mean row, shape (1, d)."""
        sums = self._merged(self.ask("unweighted_sums", self.grid))
        with self.backend.activate():
            return self.backend.to_host(self.backend.means(sums, self.grid)[0])

    @lazy_property
    def variance(self) -> float:
        """The mean over columns of their unweighted variance."""
        return limbs.to_float(sum(self.ask("inertia", self.mean, False))) / (self.n_rows * self.n_features)

    def take(self, rows: np.ndarray) -> Array:
        """The stored values of these rows, in this order, on the host."""
        sources = self.shards[0].feed.sources if len(self.shards) == 1 else ()
        if len(sources) == 1 and isinstance(sources[0].array, np.ndarray):
            return sources[0].take(rows)
        if (rows[1:] > rows[:-1]).all():
            return self._take_ascending(rows)
        distinct, places = np.unique(rows, return_inverse=True)
        return self._take_ascending(distinct)[places]

    def _take_ascending(self, rows: np.ndarray) -> Array:
        return stack_rows([part for part in self.ask("take", rows) if part is not None])

    def points(self, values: Array) -> np.ndarray:
        """The float64 points that host values stand for: dense, and of length 1 under the cosine metric."""
        return self._rounded_points(values, np.dtype(np.float64))

    def as_centers(self, values: Array) -> np.ndarray:
        return self._rounded_points(values, self.dtype)

    def _rounded_points(self, values: Array, dtype: np.dtype) -> np.ndarray:
        points = values.astype(np.float64)
        if not isinstance(points, np.ndarray):
            if self.unit:
                points.data *= csr.spread(unit_scales(csr.squared_lengths(points), np), points)
            return points.astype(dtype, copy=False).astype(np.float64, copy=False).toarray()
        if self.unit:
            points *= unit_scales(squared_lengths(points, np), np)[:, None]
        return points.astype(dtype, copy=False).astype(np.float64, copy=False)

    def draw(self, centers: Array | None, lottery: Lottery) -> tuple[np.ndarray, np.ndarray]:
        rows, weights = zip(*self.ask("draw", centers, lottery), strict=True)
        return stack_rows(rows), stack_rows(weights)

    # Questions about centres

    def _merged(self, sums: list[Array]) -> Array:
        return reduce(np.add, sums)

    def sums(self, centers: Array) -> Array:
        """Each cluster's exact sums, on `backend`. Do not change them."""
        return self._merged(self.ask("sums", centers, self.grid))

    def move(self, sums: Array, centers: Array, tolerance: float) -> Move:
        backend = self.backend
        with backend.activate():
            sums, centers = backend.to_device(sums), backend.to_device(centers)
            return backend.move(sums, self.grid, centers, self.dtype, self.unit, tolerance)

    def blend(self, centers: Array, earlier: np.ndarray, tolerance: float) -> tuple[Move, np.ndarray]:
        """Move centres that stand for the weights `earlier` towards their rows, and add up the weights."""
        backend = self.backend
        if len(self.shards) == 1:
            means, weights = self.shards[0].means(centers, self.grid)
        else:
            means, weights = backend.means(self.sums(centers), self.grid)
        with backend.activate():
            centers, earlier = backend.to_device(centers), backend.to_device(earlier)
            move, weights = backend.blend(means, weights, centers, earlier, self.dtype, self.unit, tolerance)
            return move, backend.to_host(weights)

    def to_host(self, array: Array) -> np.ndarray:
        if isinstance(array, np.ndarray):
            return array
        with self.backend.activate():
            return self.backend.to_host(array)

    def cost(self, centers: Array) -> float:
        """The weighted sum of squared distances to the nearest centre."""
        return limbs.to_float(sum(self.ask("inertia", centers)))

    def inertia(self, centers: Array) -> float:
        """The cost as users see it."""
        return self._reported(self.cost(centers))

    def fitted_inertia(self, centers: np.ndarray) -> float:
        """`inertia` in one pass, for a model's own centres and rows that nobody has checked."""
        return self._reported(limbs.to_float(sum(self.ask("fitted_cost", centers))))

    def _reported(self, cost: float) -> float:
        return cost / 2 if self.unit else cost  # between unit vectors, 1 - cosine is half the square

    def farthest(self, centers: Array, count: int) -> list[tuple[float, int, int, float]]:
        """See `Shard.farthest`. Ties go to the first row."""
        return sorted(row for rows in self.ask("farthest", centers, count) for row in rows)[:count]

    def _per_row(self, method: str, *args: Any) -> list[Array]:
        return [stack_rows(parts) for parts in zip(*self.ask(method, *args), strict=True)]

    def labels(self, centers: Array) -> np.ndarray:
        """Labels on the host, using what earlier passes learnt."""
        return self._per_row("labels", centers)[0]

    def closest(self, centers: Array) -> list[np.ndarray]:
        """Labels and exact squared distances on the host."""
        return self._per_row("closest", centers)

    def predict(self, centers: Array) -> Array:
        return self._per_row("predict", centers)[0]

    def nearest(self, centers: Array, count: int, dtype: np.dtype) -> list[Array]:
        return self._per_row("nearest", centers, count, dtype)

    def transform(self, centers: Array, dtype: np.dtype) -> Array:
        return self._per_row("transform", centers, dtype)[0]

    def between(self, values: Array, centers: np.ndarray) -> np.ndarray:
        """Exact squared distances (m, k) from a few rows from `take` to host centres."""
        backend, xp = self.backend, self.backend.xp
        with backend.activate():
            values = backend.load(values)
            block = Block(values, None, backend.unit_scales(values) if self.unit else None)
            pairs = xp.arange(block.n_rows * len(centers))
            squared = backend.distances(
                block, backend.to_device(centers), pairs % len(centers), pairs // len(centers)
            )
            return backend.to_host(squared).reshape(-1, len(centers))
