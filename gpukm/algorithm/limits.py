"""An assignment that gives rows the cheapest labels within limits on the clusters' sizes.

The flow is solved among a few candidates for each row. Its prices then show, in one pass, whether any row
has a cheaper centre. Such centres join the candidates, and when there are none the labelling is the
cheapest of all. This is column generation.
"""

from __future__ import annotations

import numpy as np

from gpukm.algorithm.quotas import Limits, deal_by_halves, deal_surplus
from gpukm.algorithm.stopping import ordered_sum
from gpukm.backend import costs as work_costs
from gpukm.backend import devices, transport
from gpukm.backend.transport import Candidates, Labelling, Workspace
from gpukm.data import priced, queries
from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.repeats import find_repeats
from gpukm.data.source import on_host

N_CANDIDATES = 3
PATHS_PER_CALL = 1000  # between which Ctrl-C is heard
# The first labels within the limits are arbitrary, and are improved until this share of the cost is in doubt.
FIRST_GAP = 0.02
# Many clusters in few columns have few neighbours each. A row sent far off there would upset all the prices.
MIN_HALVED_CLUSTERS = 100
MAX_HALVED_FEATURES = 8
N_HALVED_CANDIDATES = 8
MIN_RELOCATED_SHARE = 0.15  # of the rows, that must move if the centres are to go to them first


class LimitedAssignment(Assignment):
    """Its labels always keep the limits, and an update never makes them worse for the new centres."""

    def __init__(
        self, data: Dataset, centers: Centers, limits: Limits, prices: np.ndarray, gap: float
    ) -> None:
        """`prices` (k + 1,) are a first guess; see `transport`. `gap` is that of each `update`."""
        super().__init__(data, centers)
        self.limits, self.prices, self._gap = limits, prices, gap
        weights = on_host(queries.weights(data)) if data.stats.weights else None
        self._repeats = repeats = find_repeats(data, weights)
        self._weights = weights[repeats.firsts] if repeats and weights is not None else weights
        self._distinct = data.gather(repeats.firsts, self._weights) if repeats else data
        labels = priced.cheapest(self._distinct, centers, prices[:-1], 1)[0][:, 0]
        if repeats:
            labels = self._in_row_order(labels[repeats.groups])
        sizes = np.bincount(labels, minlength=len(centers))
        quotas = limits.quotas(sizes)
        is_halved = len(centers) >= MIN_HALVED_CLUSTERS and data.n_features <= MAX_HALVED_FEATURES
        self._n_candidates = min(N_HALVED_CANDIDATES if is_halved else N_CANDIDATES, len(centers))
        if not is_halved:
            self.row_labels = deal_surplus(labels, quotas)
        else:
            points = on_host(data.points(data.take(np.arange(data.n_rows))))
            self.row_labels = deal_by_halves(points, on_host(centers.values), quotas)
            if not prices.any() and np.abs(sizes - quotas).sum() > 2 * MIN_RELOCATED_SHARE * data.n_rows:
                self.set_labels(centers, data.layout.home.device.to_device(self.row_labels))
                centers = self.sums().means(centers).centers
        self.solve(centers, min(gap, FIRST_GAP))

    def update(self, centers: Centers) -> None:
        self.solve(centers, self._gap)

    def solve(self, centers: Centers, gap: float) -> None:
        """Label the rows, at most this share of the cost above the cheapest labelling."""
        state = self._lots(centers)
        count, n_distinct = self._n_candidates, self._distinct.n_rows
        found, found_costs = priced.cheapest(self._distinct, centers, state.prices[:-1], count)
        candidates = Candidates._make(
            [np.zeros(n_distinct, np.int32), *np.zeros((2, 1), np.int32), np.zeros(1)]
        )
        candidates = _with_more(candidates, np.arange(n_distinct), found, found_costs)
        # The present labels are candidates too, so that the limits can be kept.
        rows, _, labels, costs = _in_use(state)
        lots = np.flatnonzero((found[rows] != labels[:, None]).all(axis=1))
        candidates = _with_more(candidates, rows[lots], labels[lots, None], costs[lots, None])
        while True:
            _flow(candidates, state)
            rows, sizes, labels, costs = _in_use(state)
            if gap == np.inf:
                break
            found, found_costs = priced.cheapest(self._distinct, centers, state.prices[:-1], count)
            own = costs + state.prices[labels]
            savings = own - (found_costs[:, 0] + state.prices[found[:, 0]])[rows]
            lots = np.flatnonzero(savings > own * transport.TIE)
            lots = lots[~_is_candidate(candidates, rows[lots], found[rows[lots], 0])]
            if not len(lots) or ordered_sum(sizes[lots] * savings[lots]) <= gap * ordered_sum(sizes * costs):
                break
            rows = np.unique(rows[lots])
            candidates = _with_more(candidates, rows, found[rows], found_costs[rows])
        if self._repeats:
            order = np.lexsort((labels, rows))
            labels = self._in_row_order(labels[order].repeat(sizes[order]))
        self.row_labels, self.prices = labels, state.prices
        self.set_labels(centers, self.data.layout.home.device.to_device(labels))

    def _lots(self, centers: Centers) -> Labelling:
        """The present labels, with their costs for these centres."""
        n_rows, measured, labels = self.data.n_rows, self.data, self.row_labels
        rows, sizes = np.arange(n_rows), np.ones(n_rows, np.int32)
        if repeats := self._repeats:
            labels = labels[repeats.order]
            is_same = (labels[1:] == labels[:-1]) & (repeats.groups[1:] == repeats.groups[:-1])
            starts = np.flatnonzero(np.append(True, ~is_same))
            rows, sizes, labels = repeats.groups[starts], np.diff(starts, append=n_rows), labels[starts]
            measured = self._distinct.gather(rows)
        costs = on_host(queries.squared_distances(measured, centers, labels[:, None]))[:, 0]
        costs = costs if self._weights is None else costs * self._weights[rows]
        columns = [*np.zeros((3, n_rows), np.int32), np.zeros(n_rows)]
        for column, values in zip(columns, (rows, sizes, labels, costs), strict=True):
            column[: len(rows)] = values
        return Labelling._make([*columns, np.array([len(rows)]), self.prices.copy(), *self.limits])

    def _in_row_order(self, grouped: np.ndarray) -> np.ndarray:
        assert self._repeats
        labels = np.empty_like(grouped)
        labels[self._repeats.order] = grouped
        return labels


def _in_use(state: Labelling) -> list[np.ndarray]:
    return [column[: state.n_lots[0]] for column in (state.rows, state.sizes, state.labels, state.costs)]


def _with_more(old: Candidates, rows: np.ndarray, clusters: np.ndarray, costs: np.ndarray) -> Candidates:
    """Put `clusters[i]` at the head of the list of `rows[i]`. The rows ascend, and may repeat."""
    start, owners = len(old.nexts), rows.repeat(clusters.shape[1])
    nexts = np.arange(start + 1, start + len(owners) + 1, dtype=np.int32)
    lasts = np.flatnonzero(np.diff(owners, append=-1))
    nexts[lasts] = old.firsts[owners[lasts]]
    old.firsts[owners[lasts]] = start + np.append(0, lasts + 1)[:-1]
    return Candidates(
        old.firsts,
        np.append(old.nexts, nexts),
        np.append(old.clusters, clusters),
        np.append(old.costs, costs),
    )


def _is_candidate(candidates: Candidates, rows: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    is_listed = np.zeros(len(rows), bool)
    entries = candidates.firsts[rows]
    while entries.any():
        is_listed |= (entries > 0) & (candidates.clusters[entries] == clusters)
        entries = candidates.nexts[entries]
    return is_listed


def _flow(candidates: Candidates, state: Labelling) -> None:
    solve = transport.solve
    if devices.uses_cpu_kernels(work_costs.TRANSPORT_PYTHON_SECONDS * len(candidates.costs)):
        from gpukm.backend.cpu.transport import solve  # which loads LLVM

    k = len(state.prices) - 1
    # Entries that are never used take no memory.
    n_entries = 2 * len(candidates.costs) + 64 * k
    work = Workspace.new(k, n_entries)
    while n_left := solve(candidates, state, work, PATHS_PER_CALL):
        if n_left < 0:
            n_entries *= 2
            work = Workspace.new(k, n_entries)
    state.prices[:] -= state.prices.min()
