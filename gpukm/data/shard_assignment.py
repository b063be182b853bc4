"""One shard's part of an `Assignment`: its rows' labels, bounds, costs and sums.

Every method is a pure function of its arguments and the rows. What is remembered only saves work, so a part
that is lost or runs out of memory can be made again and asked again.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpukm.backend.arithmetic import fixed_point
from gpukm.backend.arithmetic.limbs import Grid, LimbSums
from gpukm.backend.arithmetic.metric import reported_labels
from gpukm.backend.types import Array, PreparedCenters, RowState
from gpukm.data import mirrors
from gpukm.data.block_reader import Budget, LocatedBlock
from gpukm.data.centers import Centers
from gpukm.data.poisson import Drawn, PoissonSampling, draw_blocks
from gpukm.data.probes import Probes
from gpukm.data.shard import Shard
from gpukm.data.source import all_on_host

# `Kernels.distances` is right to this share even where it does not keep the fixed order.
COST_PRECISION = 2.0**-20


class Rule(NamedTuple):
    """How rows get their labels."""

    version: int  # differs from that of any other rule that the assignment has had
    centers: Centers
    labels: Array | None = None  # for all rows of the data set, in place of each row's nearest centre
    probes: Probes | None = None  # limit the centres that each row sees

    @property
    def is_nearest(self) -> bool:
        return self.labels is None and self.probes is None


class FarRows(NamedTuple):
    """NumPy arrays with an entry for each row."""

    costs: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    @classmethod
    def farthest(cls, parts: list[FarRows], count: int) -> FarRows:
        """Ties go to the first row."""
        empty = FarRows(np.empty(0), np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0))
        joined = cls._make(np.concatenate(columns) for columns in zip(empty, *parts, strict=True))
        order = np.lexsort((joined.rows, -joined.costs))[:count]
        return cls._make(column[order] for column in joined)


@dataclass
class _Memory:
    budget: Budget  # kernels may keep bounds for some lengths of block alone, so new blocks need a new memory
    state: RowState
    version: int | None = None  # of the rule that the labels follow
    prepared: PreparedCenters | None = None
    has_bounds: bool = False
    sums: LimbSums | None = None  # of the rows in `state.counted`
    costs: Array | None = None  # squared distances under that rule
    sent: mirrors.Mirror | None = None


class ShardAssignment:
    def __init__(self, shard: Shard) -> None:
        self.shard = shard
        self._memory: _Memory | None = None

    def _recall(self, n_clusters: int) -> _Memory:
        """Take the memory out, so that a pass which fails halfway leaves none behind."""
        memory, self._memory = self._memory, None
        budget = self.shard.reader.budget
        if (
            memory
            and memory.budget == budget
            and memory.prepared
            and len(memory.prepared.centers) == n_clusters
        ):
            return memory
        del memory  # before its successor is allocated
        return _Memory(budget, RowState.new(self.shard.n_rows, self.shard.backend.device.xp))

    def _pass(self, rule: Rule, grid: Grid | None = None, with_costs: bool = False) -> _Memory:
        """Bring the labels up to date, and in the same pass the sums if there is a grid, and the costs."""
        device, kernels = self.shard.backend
        self.shard.check_width(rule.centers)
        memory = self._recall(len(rule.centers))
        must_label = memory.version != rule.version
        if must_label:
            previous = memory.prepared if rule.is_nearest and memory.has_bounds else None
            memory.has_bounds = rule.is_nearest
            memory.prepared = kernels.prepare_centers(device.to_device(rule.centers.values), previous)
            memory.costs = None
        prepared = memory.prepared
        assert prepared is not None
        if grid and memory.sums is None:
            memory.sums = LimbSums.zeros(len(rule.centers), self.shard.reader.n_features, grid, device.xp)
        sums = memory.sums if grid else None
        must_measure = with_costs and memory.costs is None
        costs = []

        if must_label or must_measure or sums:
            for located in self.shard.blocks():
                block, place, _, _ = located
                state = memory.state if block.n_rows == self.shard.n_rows else memory.state.part(place)
                if must_label:
                    self._label(rule, located, prepared, state, sums)
                elif sums:
                    kernels.accumulate(block, state, sums)
                if must_measure:
                    costs.append(kernels.distances(block, prepared, state.labels))
        if costs:
            memory.costs = costs[0] if len(costs) == 1 else device.xp.concatenate(costs)
        memory.version = rule.version
        self._memory = memory
        return memory

    def _label(
        self,
        rule: Rule,
        located: LocatedBlock,
        prepared: PreparedCenters,
        state: RowState,
        sums: LimbSums | None,
    ) -> None:
        device, kernels = self.shard.backend
        block, _, first_row, _ = located
        if rule.labels is not None:
            state.labels[:] = device.to_device(rule.labels[first_row : first_row + block.n_rows])
        elif rule.probes:
            rule.probes.label(self.shard.backend, block, prepared, state.labels)
        elif len(rule.centers) > 1:  # a lone centre's label is the 0 that a state starts with
            return kernels.assign(block, prepared, state, sums)
        if sums:
            kernels.accumulate(block, state, sums)

    def _measured(self, rule: Rule, with_values: bool = False) -> Iterator[tuple[LocatedBlock, Array, Array]]:
        """Yield each block with its rows' labels and squared distances."""
        memory = self._pass(rule, with_costs=True)
        for located in self.shard.blocks(with_values):
            assert memory.costs is not None
            yield located, memory.state.labels[located.place], memory.costs[located.place]

    def sums(self, rule: Rule, grid: Grid) -> Array:
        sums = self._pass(rule, grid).sums
        assert sums is not None
        return self.shard.export(sums.counts)

    def sum_update(self, rule: Rule, grid: Grid, held: Collection[int]) -> mirrors.Update:
        """The sums, for a GPU that holds mirrors with these stamps."""
        memory = self._pass(rule, grid)
        assert memory.sums is not None
        if self.shard.is_home:
            return mirrors.Update(-1, memory.sums.counts)
        memory.sent, update = mirrors.send(self.shard.backend.device, memory.sums.counts, memory.sent, held)
        return update

    def labels(self, rule: Rule) -> list[Array]:
        xp = self.shard.backend.device.xp
        labels = self._pass(rule).state.labels[:, None]
        return self.shard.join(
            (place, (reported_labels(labels[place].copy(), block.scales, xp)[:, 0],))
            for block, place, _, _ in self.shard.blocks(with_values=False)
        )

    def costs(self, rule: Rule) -> list[Array]:
        return self.shard.join((located.place, (costs.copy(),)) for located, _, costs in self._measured(rule))

    def total_cost(self, rule: Rule) -> int:
        """See `limbs.total`."""
        total = self.shard.backend.kernels.total
        return sum(total(_weighted(costs, located)) for located, _, costs in self._measured(rule))

    def cluster_ticks(self, rule: Rule, total_weight: float, total_cost: float) -> np.ndarray:
        """Each cluster's weight and cost, shape (2, k); see `fixed_point`."""
        device = self.shard.backend.device
        xp, k = device.xp, len(rule.centers)
        table = xp.zeros((2, k))
        for located, labels, costs in self._measured(rule):
            weights = located.block.weights
            weight_ticks = (
                fixed_point.ticks(1.0, total_weight, np)
                if weights is None
                else fixed_point.ticks(weights, total_weight, xp)
            )
            cost_ticks = fixed_point.ticks(_weighted(costs, located), total_cost, xp)
            table[0] += fixed_point.ticks_by_label(weight_ticks, labels, k, xp)
            table[1] += fixed_point.ticks_by_label(cost_ticks, labels, k, xp)
        return device.to_host(table)

    def draw(self, rule: Rule, sampling: PoissonSampling) -> Drawn:
        return draw_blocks(self.shard, sampling, self._measured(rule))

    def farthest(self, rule: Rule, count: int) -> FarRows:
        device, kernels = self.shard.backend
        xp = device.xp
        prepared = self._pass(rule, with_costs=True).prepared
        assert prepared is not None
        found: list[FarRows] = []
        for (block, _, first_row, _), labels, costs in self._measured(rule, with_values=True):
            if block.weights is not None:
                costs = costs * (block.weights > 0)
            rows = xp.flatnonzero(costs > _cutoff(costs, count, xp) * (1 - COST_PRECISION))
            if not len(rows):
                continue
            # Sparse and dense rows must be put in the same order, so the contenders are measured again.
            exact = kernels.distances(block, prepared, labels[rows], rows, in_fixed_order=True)
            least = _cutoff(exact, count, xp)
            kept = xp.concatenate([xp.flatnonzero(exact > least), xp.flatnonzero(exact == least)[:count]])
            rows = rows[kept]
            weights = xp.ones(len(rows)) if block.weights is None else block.weights[rows]
            columns = exact[kept], rows + first_row, labels[rows], weights
            found.append(FarRows._make(all_on_host(*columns)))
        return FarRows.farthest(found, count)


def _weighted(costs: Array, located: LocatedBlock) -> Array:
    return costs if located.block.weights is None else costs * located.block.weights


def _cutoff(values: Array, count: int, xp: ModuleType) -> Array:
    """The least of the `count` largest values."""

    def select(among: Array) -> Array:
        rank = max(len(among) - count, 0)
        return xp.partition(among, rank)[rank]

    # Selecting is slow, and the cutoff of every so many values already rules out nearly all the others.
    stride = max(min(len(values) // (4 * count), 64), 1)
    return select(values[values >= select(values[::stride])])
