"""Optimal centres for weighted values on a line. This runs on the host, whichever device holds the rows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpukm.backend import costs, devices
from gpukm.backend.arithmetic.runs import running_sums
from gpukm.backend.array import partition as array_code
from gpukm.backend.cpu import threads
from gpukm.backend.types import Array
from gpukm.utils.spans import spans

VALUES_PER_TASK = 1 << 15
# An optimum below this share of the weight times the largest square may have been decided by rounding.
LEAST_TRUSTED_COST = 2.0**-26

Partition = Callable[[Array, Array, Array, Array], None]


def optimal_centers(values: Array, weights: Array, k: int) -> Array:
    """Ascending centres (problems, k) for values and weights (problems, n). Each problem has some weight.

    One with under k distinct values repeats its largest.
    """
    partition: Partition = array_code.partition
    if devices.uses_cpu_kernels(costs.partition_array_seconds(len(values), values.shape[1], k)):
        from gpukm.backend.cpu.partition import partition  # which loads LLVM

    centers = np.empty((len(values), k))

    def solve(task: slice) -> None:
        distinct, masses, lengths = _distinct(values[task].astype(np.float64), weights[task])
        centers[task] = _means(distinct, masses, _edges(partition, distinct, masses, lengths, k))

    threads.run(solve, list(spans(len(values), VALUES_PER_TASK // values.shape[1])))
    return centers


def _distinct(values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Each problem's ascending distinct values, their weights, and how many there are.

    Its row is filled up with its largest value, at no weight.
    """
    largest = np.where(weights > 0, values, -np.inf).max(axis=1, keepdims=True)
    values = np.where(weights > 0, values, largest)
    offsets = np.arange(0, values.size, values.shape[1])[:, None]
    order = values.argsort(axis=1) + offsets
    ascending = values.take(order)
    ranks = np.zeros(values.shape, np.int64)
    np.cumsum(ascending[:, 1:] != ascending[:, :-1], axis=1, out=ranks[:, 1:])
    # Weights are added in the rows' own order, as sorting may leave equal values in any.
    places = np.empty(values.size, np.int64)
    places[order] = ranks + offsets
    masses = np.bincount(places, weights.ravel(), values.size).reshape(values.shape)
    distinct = largest.repeat(values.shape[1], axis=1)
    distinct.put(places, values)
    return distinct + 0.0, masses, ranks[:, -1] + 1


def _edges(partition: Partition, values: Array, weights: Array, lengths: Array, k: int) -> Array:
    """Where each problem's k runs start, and then their end."""
    edges = np.minimum(np.arange(k + 1), lengths[:, None])
    least = np.zeros(len(values))
    # Sums of squares cancel, and less so near zero.
    centred = values - np.take_along_axis(values, lengths[:, None] // 2, axis=1)
    sums = running_sums(centred, weights, is_precise=False)
    partition(sums, lengths, edges, least)
    scales = sums[:, -1, 0] * np.maximum(-centred[:, 0], centred[:, -1]) ** 2
    is_unsure = (lengths > k) & (least < LEAST_TRUSTED_COST * scales)
    if is_unsure.any():
        partition(running_sums(centred, weights, is_precise=True), lengths * is_unsure, edges, least)
    return edges


def _means(values: Array, weights: Array, edges: Array) -> Array:
    n_problems, n = values.shape
    sizes = np.diff(edges[:, :-1], axis=1, append=n).ravel()
    labels = np.arange(len(sizes)).repeat(sizes)
    firsts = np.take_along_axis(values, np.minimum(edges[:, :-1], n - 1), axis=1).ravel()
    masses = np.bincount(labels, weights.ravel(), len(sizes))
    moments = np.bincount(labels, weights.ravel() * (values.ravel() - firsts[labels]), len(sizes))
    return (firsts + moments / np.where(masses > 0, masses, 1)).reshape(n_problems, -1)
