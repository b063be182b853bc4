"""The cheapest labelling within size limits, among given candidates: a minimum-cost flow.

Each cluster has a price, and each row stays with its candidate of least cost plus price. Such a labelling
is the cheapest of its sizes. So rows are passed along shortest paths, from clusters with too many to
clusters with too few, and the prices rise by just enough to keep that true. These are the successive
shortest paths of Ahuja, Magnanti and Orlin ("Network Flows", 1993), on a graph whose nodes are the clusters.

Node k is the sink. A cluster sends it a quota of rows that lies within the limits: the most if the cluster's
price is above the sink's, and the least if it is below.

Equal rows travel together, as a lot, which is split when only some of them have to move.

These plain loops run as they are, or compiled by `cpu.transport`. Entry 0 of every linked table is its end.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpukm.backend.types import Array

# Priced costs that differ by less than this share count as equal, so that rounding leaves ties as they are.
TIE = 2.0**-46


class Candidates(NamedTuple):
    """A linked list of clusters for each row."""

    firsts: Array  # for each distinct row
    nexts: Array
    clusters: Array
    costs: Array


class Labelling(NamedTuple):
    """The first four arrays have an entry for each lot, and room for as many lots as there are rows."""

    rows: Array  # the distinct row that the lot repeats
    sizes: Array
    labels: Array
    costs: Array  # of one of its rows in its cluster
    n_lots: Array  # of one element
    prices: Array  # (k + 1,), the last being the sink's
    size_min: int
    size_max: int


class Heaps(NamedTuple):
    """The entries of many pairing heaps (Fredman et al., 1986)."""

    keys: Array
    items: Array
    children: Array
    siblings: Array
    n_used: Array  # of one element


class Arcs(NamedTuple):
    """From each cluster to others. An arc has a heap of the lots that could take it, by what that adds."""

    places: Array  # [a, b]: where in a's list its arc to b is, from 1 on
    targets: Array  # [a, place]
    roots: Array  # [a, place]
    lengths: Array  # [a, place]: the root's key, or infinity
    counts: Array  # [a]


class Nodes(NamedTuple):
    excesses: Array
    quotas: Array
    distances: Array
    parents: Array
    steps: Array  # the length of the arc from the parent
    reached: Array  # a list of the nodes that have a distance
    is_settled: Array


class Workspace(NamedTuple):
    heaps: Heaps
    arcs: Arcs
    nodes: Nodes

    @classmethod
    def new(cls, k: int, n_entries: int) -> Workspace:
        def zeros(shape: Any, *dtypes: Any) -> list[Array]:
            return [np.zeros(shape, dtype) for dtype in dtypes]

        return cls(
            Heaps._make([*zeros(n_entries, float, np.int32, np.int32, np.int32), np.ones(1, np.int64)]),
            Arcs._make(zeros((k, k), np.int16, np.int16, np.int32, float) + zeros(k, np.int64)),
            Nodes._make(zeros(k + 1, np.int64, np.int64, float, np.int64, float, np.int64, np.int64)),
        )


def meld(heaps: Heaps, one: Any, other: Any) -> Any:
    if one == 0 or other == 0:
        return max(one, other)
    if heaps.keys[other] < heaps.keys[one]:
        one, other = other, one
    heaps.siblings[other] = heaps.children[one]
    heaps.children[one] = other
    return one


def push(heaps: Heaps, root: Any, key: float, item: Any) -> Any:
    """The new root. When there is no room, `n_used` only counts on, which tells `solve` to give up."""
    entry = heaps.n_used[0]
    heaps.n_used[0] += 1
    if entry >= len(heaps.keys):
        return root
    heaps.keys[entry], heaps.items[entry], heaps.children[entry] = key, item, 0
    return meld(heaps, root, entry)


def pop(heaps: Heaps, root: Any) -> Any:
    """The root of what is left: the children are melded in pairs, and then the pairs from last to first."""
    child, pairs = heaps.children[root], 0
    while child:
        second = heaps.siblings[child]
        rest = heaps.siblings[second]
        pair = meld(heaps, child, second)
        heaps.siblings[pair] = pairs
        child, pairs = rest, pair
    root = 0
    while pairs:
        rest = heaps.siblings[pairs]
        root, pairs = meld(heaps, root, pairs), rest
    return root


def offer(lot: Any, candidates: Candidates, state: Labelling, work: Workspace) -> None:
    """Put a lot on the arcs from its cluster to its other candidates."""
    heaps, arcs, own = work.heaps, work.arcs, state.labels[lot]
    entry = candidates.firsts[state.rows[lot]]
    while entry:
        target = candidates.clusters[entry]
        if target != own:
            if arcs.places[own, target] == 0:
                arcs.counts[own] += 1
                arcs.places[own, target] = arcs.counts[own]
                arcs.targets[own, arcs.counts[own]] = target
            place = arcs.places[own, target]
            root = push(heaps, arcs.roots[own, place], candidates.costs[entry] - state.costs[lot], lot)
            arcs.roots[own, place], arcs.lengths[own, place] = root, heaps.keys[root]
        entry = candidates.nexts[entry]


def next_lot(source: Any, target: Any, work: Workspace) -> Any:
    return work.heaps.items[work.arcs.roots[source, work.arcs.places[source, target]]]


def move(
    source: Any, target: Any, amount: Any, candidates: Candidates, state: Labelling, work: Workspace
) -> None:
    """Send rows along an arc. A lot's entries in the heaps that it leaves go once they come to the top."""
    heaps, arcs = work.heaps, work.arcs
    lot = next_lot(source, target, work)
    row = state.rows[lot]
    if amount < state.sizes[lot]:
        state.sizes[lot] -= amount
        lot = state.n_lots[0]
        state.n_lots[0] += 1
        state.rows[lot], state.sizes[lot] = row, amount
    state.labels[lot] = target
    entry = candidates.firsts[row]
    while entry:
        if candidates.clusters[entry] == target:
            state.costs[lot] = candidates.costs[entry]
        place = arcs.places[source, candidates.clusters[entry]]
        root = arcs.roots[source, place]
        while root and state.labels[heaps.items[root]] != source:
            root = pop(heaps, root)
        arcs.roots[source, place] = root
        arcs.lengths[source, place] = heaps.keys[root] if root else np.inf
        entry = candidates.nexts[entry]
    offer(lot, candidates, state, work)


def arc_length(source: Any, target: Any, state: Labelling, work: Workspace) -> float:
    sink, quotas = len(state.prices) - 1, work.nodes.quotas
    if target == sink:
        return 0.0 if quotas[source] < state.size_max else np.inf
    if source == sink:
        return 0.0 if quotas[target] > state.size_min else np.inf
    return work.arcs.lengths[source, work.arcs.places[source, target]]


def shortest_path(origin: Any, state: Labelling, work: Workspace) -> Any:
    """Dijkstra's search for the nearest node that lacks rows, or -1 if the heaps are full.

    The prices of nearer nodes then rise, so that every arc of the path is a tie.
    """
    heaps, arcs, nodes = work
    prices, sink, n_used = state.prices, len(state.prices) - 1, heaps.n_used[0]
    nodes.distances[origin], nodes.reached[0] = 0.0, origin
    n_reached, end = 1, -1
    queue = push(heaps, 0, 0.0, origin)
    while queue and heaps.n_used[0] <= len(heaps.keys):
        node = heaps.items[queue]
        queue = pop(heaps, queue)
        if nodes.excesses[node] < 0:
            end = node
            break
        if nodes.is_settled[node]:
            continue
        nodes.is_settled[node] = 1
        for place in range(sink if node == sink else arcs.counts[node] + 1):
            if node == sink or place == 0:
                target = place if node == sink else sink
                length = arc_length(node, target, state, work)
            else:
                target, length = arcs.targets[node, place], arcs.lengths[node, place]
            distance = nodes.distances[node] + max(length + (prices[target] - prices[node]), 0.0)
            if distance < nodes.distances[target]:
                if nodes.distances[target] == np.inf:
                    nodes.reached[n_reached] = target
                    n_reached += 1
                nodes.distances[target], nodes.parents[target], nodes.steps[target] = distance, node, length
                queue = push(heaps, queue, distance, target)
    farthest = nodes.distances[end] if end >= 0 else 0.0
    for index in range(n_reached):
        node = nodes.reached[index]
        prices[node] += max(farthest - nodes.distances[node], 0.0)
        nodes.distances[node], nodes.is_settled[node] = np.inf, 0
    if end >= 0:
        heaps.n_used[0] = n_used
    return end


def capacity(origin: Any, end: Any, state: Labelling, work: Workspace) -> Any:
    """How many rows the path can take at once."""
    nodes, sink = work.nodes, len(state.prices) - 1
    amount, node = min(nodes.excesses[origin], -nodes.excesses[end]), end
    while node != origin and amount > 1:
        parent = nodes.parents[node]
        if node == sink:
            amount = min(amount, state.size_max - nodes.quotas[parent])
        elif parent == sink:
            amount = min(amount, nodes.quotas[node] - state.size_min)
        else:
            amount = min(amount, state.sizes[next_lot(parent, node, work)])
        node = parent
    return amount


def augment(origin: Any, end: Any, candidates: Candidates, state: Labelling, work: Workspace) -> bool:
    """Pass rows along the path. Returns whether more should follow at the same cost."""
    nodes, sink = work.nodes, len(state.prices) - 1
    amount = capacity(origin, end, state, work)
    nodes.excesses[origin] -= amount
    nodes.excesses[end] += amount
    is_tied = nodes.excesses[origin] > 0 and nodes.excesses[end] < 0
    node = end
    while node != origin:
        parent = nodes.parents[node]
        if node == sink:
            nodes.quotas[parent] += amount
        elif parent == sink:
            nodes.quotas[node] -= amount
        else:
            move(parent, node, amount, candidates, state, work)
        is_tied = is_tied and arc_length(parent, node, state, work) == nodes.steps[node]
        node = parent
    return is_tied


def prepare(candidates: Candidates, state: Labelling, work: Workspace) -> None:
    """Give each lot its cheapest candidate at the present prices, and each cluster its quota."""
    prices, nodes, sink = state.prices, work.nodes, len(state.prices) - 1
    for lot in range(state.n_lots[0]):
        least = (state.costs[lot] + prices[state.labels[lot]]) * (1 - TIE)
        entry = candidates.firsts[state.rows[lot]]
        while entry:
            priced = candidates.costs[entry] + prices[candidates.clusters[entry]]
            if priced < least:
                least = priced
                state.labels[lot], state.costs[lot] = candidates.clusters[entry], candidates.costs[entry]
            entry = candidates.nexts[entry]
        nodes.excesses[state.labels[lot]] += state.sizes[lot]
        offer(lot, candidates, state, work)
    nodes.excesses[sink] = -len(state.labels)
    for cluster in range(sink):
        quota = min(max(nodes.excesses[cluster], state.size_min), state.size_max)
        if abs(prices[cluster] - prices[sink]) > TIE * prices[sink]:
            quota = state.size_max if prices[cluster] > prices[sink] else state.size_min
        nodes.quotas[cluster] = quota
        nodes.excesses[cluster] -= quota
        nodes.excesses[sink] += quota
    for node in range(sink + 1):
        nodes.distances[node] = np.inf


def solve(candidates: Candidates, state: Labelling, work: Workspace, max_paths: int) -> int:
    """Improve `state`, whose prices are at least 0. The candidates must allow a labelling within the limits.

    A new workspace is prepared first. Returns how many nodes still have too many rows after `max_paths`
    searches, or -1 if a larger workspace must take over.
    """
    heaps, nodes = work.heaps, work.nodes
    if nodes.distances[0] == 0:
        prepare(candidates, state, work)
    n_left = 0
    for origin in range(len(state.prices)):
        while nodes.excesses[origin] > 0 and max_paths:
            max_paths -= 1
            end = shortest_path(origin, state, work)
            is_tied = end >= 0
            while is_tied and heaps.n_used[0] <= len(heaps.keys):
                is_tied = augment(origin, end, candidates, state, work)
            if end < 0:
                return -1
        n_left += nodes.excesses[origin] > 0
    return n_left


PARTS = meld, push, pop, offer, next_lot, move, arc_length, shortest_path, capacity, augment, prepare
