"""A run of rows on one backend, with their labels, bounds and sums.

Every public method is a pure function of its arguments and the rows. The state only saves work, so a
shard that is lost or runs out of memory can be rebuilt and asked again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np

from gpukm.backend.limbs import Grid, check_cost
from gpukm.backend.sparse.array import SparseBackend
from gpukm.backend.types import Array, Block, MagnitudeRange, PreparedCenters, RowState
from gpukm.data.block_reader import BlockReader
from gpukm.data.source import Source, is_on_device

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class DataStats(NamedTuple):
    values: MagnitudeRange
    weights: MagnitudeRange | None
    n_weighted_rows: int  # rows whose weight is above zero
    total_weight: int  # exact; see `limbs.total`


class Lottery(NamedTuple):
    """A row of weight w and squared distance d is drawn with chance base + w (per_weight + d per_cost)."""

    seed: int
    base: float
    per_weight: float
    per_cost: float


def _operation(
    method: Callable[Concatenate[Shard, Arguments], Result],
) -> Callable[Concatenate[Shard, Arguments], Result]:
    """Run on the shard's device, and start again with smaller blocks if memory runs out."""

    @wraps(method)
    def run(shard: Shard, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with shard.backend.activate():
            while True:
                try:
                    return method(shard, *args, **kwargs)
                except MemoryError:
                    shard.forget()
                    if not shard.feed.shrink():
                        raise
                shard.backend.release_memory()

    return run


class Shard:
    def __init__(self, feed: BlockReader) -> None:
        self.feed, self.backend, self.n_rows = feed, feed.backend, feed.n_rows
        self.forget()

    def forget(self) -> None:
        self._state: RowState | None = None
        self._targets: PreparedCenters | None = None
        self._sums: Array | None = None

    def answer_on_host(self, method: str, *args: object) -> object:
        """Call a method, and bring its answer to the host to be merged with those of other shards."""
        answer = getattr(self, method)(*args)
        with self.backend.activate():
            if isinstance(answer, list):
                return [self.backend.to_host(part) if is_on_device(part) else part for part in answer]
            return self.backend.to_host(answer) if is_on_device(answer) else answer

    def _assigned(self, centers: Array, grid: Grid | None = None) -> Iterator[tuple[slice, Block, RowState]]:
        """One pass that yields each block once its labels, and with a grid the sums, belong to `centers`."""
        centers = self.backend.to_device(centers)
        previous, self._targets = self._targets, None
        if self._state is None or previous is None or previous.centers.shape != centers.shape:
            self._state, self._sums, previous = None, None, None
            self._state = self.backend.row_state(self.n_rows)
        is_current = previous is not None and previous.centers is centers
        targets = previous if previous and is_current else self.backend.aim(centers, previous)
        if grid and self._sums is None:
            self._sums = self._new_sums(len(centers), centers.shape[1], grid)
        for place, _, block in self.feed:
            state = self._state if block.n_rows == self.n_rows else self._state.part(place)
            if grid and is_current:
                self.backend.accumulate(block, state, grid, self._sums)
            elif grid:
                self.backend.assign_and_accumulate(block, targets, state, grid, self._sums)
            elif not is_current:
                self.backend.assign(block, targets, state)
            yield place, block, state
        self._targets = targets

    def _measured(self, centers: Array) -> Iterator[tuple[slice, Block, Array, Array]]:
        """One pass that yields each block with its rows' labels and squared distances."""
        centers = self.backend.to_device(centers)
        for place, block, state in self._assigned(centers):
            yield place, block, state.labels, self.backend.distances(block, centers, state.labels)

    def _new_sums(self, n_clusters: int, n_features: int, grid: Grid) -> Array:
        return self.backend.xp.zeros((n_clusters, grid.n_limbs, n_features + 1), np.int64)

    # Results of size O(k d)

    @_operation
    def survey(self) -> DataStats:
        """Check every value, and measure what the exact sums must hold."""
        backend = self.backend
        values, weights = MagnitudeRange(), None
        n_weighted_rows = total_weight = 0
        for _, source, block in self.feed:
            values = values.join(self.feed.checked_extent(source, block))
            if block.weights is None:
                n_weighted_rows += block.n_rows
                total_weight += block.n_rows << 1074
            else:
                weights = backend.extent(Block(block.weights[:, None])).join(weights or MagnitudeRange())
                n_weighted_rows += int((block.weights > 0).sum())
                total_weight += backend.total(block.weights)
        return DataStats(values, weights, n_weighted_rows, total_weight)

    @_operation
    def sums(self, centers: Array, grid: Grid) -> Array:
        """Each cluster's exact sums. The shard goes on using the array, so callers must not change it."""
        for _ in self._assigned(centers, grid):
            pass
        return self._sums

    @_operation
    def means(self, centers: Array, grid: Grid) -> tuple[Array, Array]:
        """Each cluster's mean and weight, for a shard that holds all the rows."""
        if isinstance(self.backend, SparseBackend) and len(self.feed.row_numbers) == 1:
            [(_, block, state)] = self._assigned(centers)
            return self.backend.block_means(block, state.labels, len(centers), grid)
        return self.backend.means(self.sums(centers, grid), grid)

    @_operation
    def unweighted_sums(self, grid: Grid) -> Array:
        """The exact sums of all rows as one cluster, each of weight 1."""
        sums = self._new_sums(1, self.feed.sources[0].array.shape[1], grid)
        for _, _, block in self.feed:
            state = self.backend.row_state(block.n_rows)
            self.backend.accumulate(block._replace(weights=None), state, grid, sums)
        return sums

    @_operation
    def inertia(self, centers: Array, weighted: bool = True) -> int:
        """The exact sum of squared distances to the nearest centre; see `limbs.total`."""
        return sum(
            self.backend.total(costs * block.weights if weighted and block.weights is not None else costs)
            for _, block, _, costs in self._measured(centers)
        )

    @_operation
    def fitted_cost(self, centers: np.ndarray) -> int:
        """`inertia` for a model's own centres and rows that nobody has checked."""
        backend, total = self.backend, 0
        targets = backend.aim_fitted(centers)
        for _, source, block in self.feed:
            labels = backend.predict(block, targets, partial(self.feed.checked_extent, source, block))
            costs = backend.distances(block, targets.centers, labels)
            if block.weights is not None:
                with np.errstate(over="ignore"):
                    costs *= block.weights
            check_cost(float(costs.max()))
            total += backend.total(costs)
        return total

    @_operation
    def farthest(self, centers: Array, count: int) -> list[tuple[float, int, int, float]]:
        """(-squared distance, row, label, weight) for the weighted rows farthest from their centres."""
        xp = self.backend.xp
        found: list[tuple[float, int, int, float]] = []
        for place, block, labels, costs in self._measured(centers):
            if block.weights is not None:
                costs *= block.weights > 0
            self.backend.settle_largest(block, centers, labels, costs, count)
            rows = _largest(costs, count, xp)
            weights = xp.ones(len(rows)) if block.weights is None else block.weights[rows]
            columns = -costs[rows], rows + self.feed.row_numbers[place.start], labels[rows], weights
            found += zip(*(self.backend.to_host(column).tolist() for column in columns), strict=True)
            found = sorted(found)[:count]
        return found

    @_operation
    def draw(self, centers: Array | None, lottery: Lottery) -> tuple[np.ndarray, np.ndarray]:
        """The rows that win the lottery, and weights that make them stand for all rows.

        A row's ticket is a hash of its number and the seed, so it does not depend on where the row is.
        """
        backend, xp = self.backend, self.backend.xp
        if centers is None:
            passes: Iterator = ((place, weight, 0.0) for place, weight in self.feed.block_weights())
        else:
            passes = ((place, block.weights, costs) for place, block, _, costs in self._measured(centers))
        rows, weights = [], []
        for place, weight, costs in passes:
            first, n_rows = self.feed.row_numbers[place.start], place.stop - place.start
            weight = xp.ones(n_rows) if weight is None else weight
            chances = weight * costs * lottery.per_cost
            chances += weight * lottery.per_weight
            chances += lottery.base
            won = xp.flatnonzero(_tickets(first, n_rows, lottery.seed, xp) < chances)
            won = won[weight[won] > 0]
            rows.append(backend.to_host(won) + first)
            weights.append(backend.to_host(weight[won] / xp.minimum(chances[won], 1.0)))
        return np.concatenate(rows), np.concatenate(weights)

    @_operation
    def take(self, rows: np.ndarray) -> Array | None:
        """The values of those of these distinct, ascending rows that are in this shard."""
        return self.feed.take(rows)

    # Results with an entry for each row

    def _joined(self, parts: Iterator[tuple[slice, tuple[Array, ...]]], on_device: bool) -> list[Array]:
        xp, joined = self.backend.xp if on_device else np, []
        for place, arrays in parts:
            arrays = arrays if on_device else tuple(map(self.backend.to_host, arrays))
            if len(arrays[0]) == self.n_rows:
                joined = list(arrays)
                continue
            joined = joined or [xp.empty((self.n_rows, *part.shape[1:]), part.dtype) for part in arrays]
            for whole, part in zip(joined, arrays, strict=True):
                whole[place] = part
        return joined

    def _answer(self, compute: Callable[[Source, Block], tuple[Array, ...]]) -> list[Array]:
        """Join `compute` over the blocks, on the device if that is where the caller's rows are."""
        on_device = not self.backend.is_host and is_on_device(self.feed.sources[0].array)
        return self._joined(
            ((place, compute(source, block)) for place, source, block in self.feed), on_device
        )

    def _zero_rows_first(self, labels: Array, block: Block) -> Array:
        """A row with no direction is equally far from all unit centres, so the lowest indices win."""
        if block.scales is None:
            return labels
        xp = self.backend.xp
        if labels.ndim == 1:
            return labels * (block.scales > 0)
        return xp.where(block.scales[:, None] > 0, labels, xp.arange(labels.shape[1], dtype=xp.int32))

    @_operation
    def labels(self, centers: Array) -> list[np.ndarray]:
        parts = self._assigned(centers)
        return self._joined(
            ((place, (self._zero_rows_first(state.labels, block).copy(),)) for place, block, state in parts),
            on_device=False,
        )

    @_operation
    def closest(self, centers: Array) -> list[np.ndarray]:
        """Labels and exact squared distances."""
        parts = ((place, (labels.copy(), costs)) for place, _, labels, costs in self._measured(centers))
        return self._joined(parts, on_device=False)

    @_operation
    def predict(self, centers: Array) -> list[Array]:
        targets = self.backend.aim_fitted(centers)

        def compute(source: Source, block: Block) -> tuple[Array]:
            labels = self.backend.predict(block, targets, lambda: self.feed.checked_extent(source, block))
            return (self._zero_rows_first(labels, block),)

        return self._answer(compute)

    @_operation
    def nearest(self, centers: Array, count: int, dtype: np.dtype) -> list[Array]:
        backend = self.backend
        targets = backend.aim_fitted(centers)

        def compute(source: Source, block: Block) -> tuple[Array, Array]:
            self.feed.checked_extent(source, block)
            labels = self._zero_rows_first(backend.nearest(block, targets, count), block)
            rows = backend.xp.arange(labels.size) // count if count > 1 else None
            squared = backend.distances(block, targets.centers, labels.ravel(), rows)
            return labels, backend.convert(backend.reported(squared.reshape(labels.shape), block), dtype)

        return self._answer(compute)

    @_operation
    def transform(self, centers: Array, dtype: np.dtype) -> list[Array]:
        targets = self.backend.aim_fitted(centers)

        def compute(source: Source, block: Block) -> tuple[Array]:
            self.feed.checked_extent(source, block)
            return (self.backend.transform(block, targets, dtype),)

        return self._answer(compute)


def _largest(values: Array, count: int, xp: Array) -> Array:
    """The places of the `count` largest values. Ties go to the first."""

    def cutoff(among: Array) -> Array:
        rank = max(len(among) - count, 0)
        return xp.partition(among, rank)[rank]

    # Selecting is slow, and a sample's cutoff rules out nearly everything.
    places = xp.flatnonzero(values >= cutoff(values[:: max(min(len(values) // (4 * count), 64), 1)]))
    contenders = values[places]
    least = cutoff(contenders)
    return xp.concatenate([places[contenders > least], places[contenders == least][:count]])


def _tickets(first_row: int, n_rows: int, seed: int, xp: Array) -> Array:
    """Numbers in [0, 1) that look independent, one for each row."""
    mixed = xp.arange(first_row + seed, first_row + seed + n_rows, dtype=xp.uint64)
    mixed *= np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(32)
    mixed *= np.uint64(0xD6E8FEB86659FD93)
    mixed >>= np.uint64(11)
    return mixed.view(xp.int64) * 2.0**-53
