"""An assignment of a data set's rows to centres."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple, TypeVar

import numpy as np

from gpukm.backend.arithmetic import fixed_point, limbs
from gpukm.backend.types import Array, Rounding
from gpukm.data import mirrors
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.poisson import Drawn, PoissonSampling
from gpukm.data.probes import Probes
from gpukm.data.shard_assignment import FarRows, Rule, ShardAssignment
from gpukm.data.source import on_host
from gpukm.data.sums import ExactSums

Result = TypeVar("Result")

# A label that keeps a row out of the sums of a new assignment. Nothing else may be asked of that assignment.
NO_CLUSTER = -1


class ClusterTotals(NamedTuple):
    """NumPy arrays with an entry for each cluster, right to about 2**-52 of their sum for each row."""

    weights: np.ndarray
    costs: np.ndarray


class Assignment:
    """Owns the rows' labels, their distance bounds and the clusters' sums. They stay on the shards.

    A row's cost is its squared distance to its centre. The pass that labels the rows is made when the first
    question is asked, so that it can answer that too, and a file is read once.
    """

    def __init__(self, data: Dataset, centers: Centers, probes: Probes | None = None) -> None:
        """With `probes`, and until the first `update`, a row sees only the centres of its nearest groups."""
        self.data = data
        self._parts = data.shards.derive(ShardAssignment)
        self._versions = count()
        self._mirrors: dict[int, mirrors.Mirror] = {}
        self._set_rule(centers, None, probes)

    def _set_rule(self, centers: Centers, labels: Array | None, probes: Probes | None = None) -> None:
        self.centers = centers
        layout = self.data.layout
        if labels is not None and len(layout.row_ranges) > 1:
            labels = on_host(labels)
        if probes:
            probes = probes._replace(group_centers=layout.shared(probes.group_centers))
        self._rule = Rule(next(self._versions), layout.shared(centers), labels, probes)
        self._cost: float | None = None

    def _ask(self, question: Callable[[ShardAssignment, Rule], Result]) -> list[Result]:
        rule = self._rule
        return self._parts.map(lambda part: part.shard.run(lambda _: question(part, rule)))

    def _per_row(self, question: Callable[[ShardAssignment, Rule], list[Array]]) -> Array:
        layout = self.data.layout
        return layout.home.device.to_device(layout.join_rows(self._ask(question))[0])

    def update(self, centers: Centers) -> None:
        """Give each row its nearest centre. The less they have moved, the less work that takes."""
        if centers.version != self.centers.version or not self._rule.is_nearest:
            self._set_rule(centers, None)

    def set_labels(self, centers: Centers, labels: Array) -> None:
        """Give the rows these int32 labels, whichever centres are nearest. The caller gives up the array."""
        self._set_rule(centers, labels)

    def sums(self) -> ExactSums:
        data, grid = self.data, self.data.stats.grid
        if len(data.layout.row_ranges) > 1 and not data.layout.home.device.is_host:
            parts = self._mirrored_sums()
        else:
            parts = self._ask(lambda part, rule: part.sums(rule, grid))
        return ExactSums(parts, grid, data.layout, Rounding(data.dtype, data.metric.normalizes))

    def _mirrored_sums(self) -> list[Array]:
        """Each GPU's counts, on the first."""
        layout, grid = self.data.layout, self.data.stats.grid
        old, self._mirrors = self._mirrors, {}  # an update that fails halfway must leave none behind
        held = [mirror.stamp for mirror in old.values()]
        own, *updates = self._ask(lambda part, rule: part.sum_update(rule, grid, held))
        for index, update in enumerate(updates):
            receive = partial(mirrors.receive, layout.home.device, old.get(index), update)
            self._mirrors[index] = layout.with_room(receive)
        return [own.counts, *(mirror.counts for mirror in self._mirrors.values())]

    def labels(self) -> Array:
        return self._per_row(ShardAssignment.labels)

    def costs(self) -> Array:
        return self._per_row(ShardAssignment.costs)

    def cost(self) -> float:
        """The weighted sum of the rows' costs, rounded once."""
        if self._cost is None:
            self._cost = limbs.to_float(sum(self._ask(ShardAssignment.total_cost)))
        return self._cost

    def inertia(self) -> float:
        """The cost as users see it."""
        return self.data.metric.inertia(self.cost())

    def cluster_totals(self) -> ClusterTotals:
        weight = self.data.stats.total_weight
        cost = max(self.cost(), 5e-324)
        ticks = np.sum(self._ask(lambda part, rule: part.cluster_ticks(rule, weight, cost)), axis=0)
        return ClusterTotals(fixed_point.from_ticks(ticks[0], weight), fixed_point.from_ticks(ticks[1], cost))

    def farthest(self, count: int) -> FarRows:
        """Up to `count` weighted rows that are not on their centres, the farthest first."""
        return FarRows.farthest(self._ask(lambda part, rule: part.farthest(rule, count)), count)

    def draw(self, sampling: PoissonSampling) -> Drawn:
        return Drawn.joined(self._ask(lambda part, rule: part.draw(rule, sampling)))
