"""Float sums that come out the same in any order, for the choices that a start makes.

Each term is first rounded up to a whole number of ticks. Floats add whole numbers below 2**53 without error,
so `sum`, `cumsum` and `bincount` then agree on every device. That is less precise than `limbs`, and quicker.
"""

from __future__ import annotations

from types import ModuleType

import numpy as np

from gpukm.backend.types import Array

TICKS_IN_ALL = 2.0**52


def ticks(values: Array | float, bound: Array | float, xp: ModuleType) -> Array:
    """Non-negative values as whole numbers. `bound` is at least their sum, and above 0."""
    return xp.ceil(values / bound * TICKS_IN_ALL)


def from_ticks(counts: Array, bound: Array | float) -> Array:
    return counts / TICKS_IN_ALL * bound


def total(values: Array, xp: ModuleType) -> Array:
    """A scalar that stays on the device, so that the host need not wait for it."""
    bound = sum_bound(values, xp)
    return from_ticks(ticks(values, bound, xp).sum(), bound)


def sums_by_label(values: Array, labels: Array, n_labels: int, xp: ModuleType) -> Array:
    bound = sum_bound(values, xp)
    return from_ticks(ticks_by_label(ticks(values, bound, xp), labels, n_labels, xp), bound)


def ticks_by_label(counts: Array | float, labels: Array, n_labels: int, xp: ModuleType) -> Array:
    """Sum each row's ticks, or the same number for every row, by label."""
    if xp is np:
        is_same = isinstance(counts, float)
        return (
            np.bincount(labels, None, n_labels) * counts if is_same else np.bincount(labels, counts, n_labels)
        )
    sums = xp.zeros(n_labels)
    xp.add.at(sums, labels, counts)  # CuPy's `bincount` would make the host wait twice, to check the labels
    return sums


def sum_bound(values: Array, xp: ModuleType) -> Array:
    """A `bound` that needs no sum, which might depend on order."""
    return xp.maximum(values.max() * len(values), 5e-324)
