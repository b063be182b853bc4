"""The dynamic programme of `array.partition` as a kernel.

It tries the same starts, so it gives the same bits.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpukm.backend.arithmetic.runs import less_multiple, precise_difference, precise_run_cost, run_cost
from gpukm.backend.cpu import exact  # noqa: F401 (it declares the arithmetic that `runs` calls)
from gpukm.backend.cpu.jit import compiled, inlined
from gpukm.backend.types import Array

for _shared in (run_cost, precise_difference, less_multiple, precise_run_cost):
    inlined(_shared)


def partition(sums: Array, lengths: Array, edges: Array, costs: Array) -> None:
    k = edges.shape[1] - 1
    width = max(int(lengths.max()) - k + 2, 1)
    _partition(sums, lengths, edges, costs, np.zeros((k, width), np.int32), np.empty((2, width)))


@inlined
def _cost(sums: Array, start: Any, stop: Any) -> float:
    # Unsigned places spare the checks for negative ones.
    start, stop = np.uint64(start), np.uint64(stop)
    return run_cost(sums, start, stop) if sums.shape[1] == 3 else precise_run_cost(sums, start, stop)


@inlined
def _fill_layer(sums: Array, layer: int, last: int, starts: Array, before: Array, best: Array) -> None:
    own, previous = starts[layer], starts[layer - 1]
    own[0] = layer
    step = 1
    while 2 * step <= last:
        step *= 2
    while step:
        for place in range(step, last + 1, 2 * step):
            stop = place + layer
            high = min(own[place + step], stop - 1) if place + step <= last else stop - 1
            low = min(max(own[place - step], previous[min(place + 1, last)]), high)
            least, winner = np.inf, low
            for start in range(low, high + 1):
                total = before[np.uint64(start - layer + 1)] + _cost(sums, start, stop)
                winner = start if total < least else winner
                least = total if total < least else least
            best[place], own[place] = least, winner
        step //= 2


@compiled
def _partition(sums: Array, lengths: Array, edges: Array, costs: Array, starts: Array, best: Array) -> None:
    k = edges.shape[1] - 1
    for problem in range(len(lengths)):
        last = lengths[problem] - k + 1
        if last <= 1:
            continue
        table = sums[problem]
        for place in range(1, last + 1):
            best[0, place] = _cost(table, 0, place)
        for layer in range(1, k):
            _fill_layer(table, layer, last, starts, best[(layer - 1) % 2], best[layer % 2])
        costs[problem] = best[(k - 1) % 2, last]
        edges[problem, k] = lengths[problem]
        for layer in range(k - 1, -1, -1):
            edges[problem, layer] = starts[layer, edges[problem, layer + 1] - layer]
