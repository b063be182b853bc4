"""The cheapest way to cut sorted values into k runs, by dynamic programming, as array code.

Layer q holds the least cost of q + 1 runs over the first q + t values, for t from 1 to n - k + 1, and where
the last of those runs starts. That start never falls as t or q grows. So t is visited at ever finer steps,
and each search is bounded by its neighbours' answers: O(k n log n) in all. See Grønlund et al., "Fast Exact
k-Means, k-Medians and Bregman Divergence Clustering in 1D" (2017).
"""

from __future__ import annotations

import numpy as np

from gpukm.backend.arithmetic.runs import precise_run_cost, run_cost
from gpukm.backend.types import Array


def partition(sums: Array, lengths: Array, edges: Array, costs: Array) -> None:
    """For each problem of more than k values, write its k + 1 edges and its cost. See `runs` for `sums`."""
    k = edges.shape[1] - 1
    for problem in np.flatnonzero(lengths > k):
        n = int(lengths[problem])
        starts, costs[problem] = _layers(sums[problem], n, k)
        edges[problem, k] = n
        for layer in reversed(range(k)):
            edges[problem, layer] = starts[layer, edges[problem, layer + 1] - layer]


def _layers(sums: Array, n: int, k: int) -> tuple[Array, float]:
    cost_of = run_cost if sums.shape[1] == 3 else precise_run_cost
    last = n - k + 1
    starts = np.zeros((k, last + 1), np.int32)
    best = np.append(0.0, cost_of(sums, 0, np.arange(1, last + 1)))
    for layer in range(1, k):
        before, best = best, np.empty(last + 1)
        starts[layer, 0] = layer
        step = 1 << (last.bit_length() - 1)
        while step:
            places = np.arange(step, last + 1, 2 * step)
            stops = places + layer
            right = np.where(places + step <= last, starts[layer, np.minimum(places + step, last)], n)
            highs = np.minimum(right, stops - 1)
            lows = np.maximum(starts[layer, places - step], starts[layer - 1, np.minimum(places + 1, last)])
            lows = np.minimum(lows, highs)  # rounding may cross them

            counts = highs - lows + 1
            firsts = counts.cumsum() - counts
            tried = np.arange(counts.sum()) + (lows - firsts).repeat(counts)
            totals = before[tried - layer + 1] + cost_of(sums, tried, stops.repeat(counts))
            best[places] = np.minimum.reduceat(totals, firsts)
            winners = np.where(totals == best[places].repeat(counts), tried, n)
            starts[layer, places] = np.minimum.reduceat(winners, firsts)
            step //= 2
    return starts, best[last]
