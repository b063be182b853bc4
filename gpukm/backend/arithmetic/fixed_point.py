"""Float sums that come out the same in any order, for the choices that a start makes.

Each term is first rounded up to a whole number of ticks. Floats add whole numbers below 2**53 without error,
so `sum`, `cumsum` and `bincount` then agree on every device. That is less precise than `limbs`, and quicker.
"""

from __future__ import annotations

from types import ModuleType

from gpukm.backend.types import Array

TICKS_IN_ALL = 2.0**52


def ticks(values: Array | float, bound: float, xp: ModuleType) -> Array:
    """Non-negative values as whole numbers. `bound` is at least their sum, and above 0."""
    return xp.ceil(values / bound * TICKS_IN_ALL)


def from_ticks(counts: Array, bound: float) -> Array:
    return counts / TICKS_IN_ALL * bound


def total(values: Array, xp: ModuleType) -> float:
    bound = sum_bound(values)
    return float(from_ticks(ticks(values, bound, xp).sum(), bound))


def sums_by_label(values: Array, labels: Array, n_labels: int, xp: ModuleType) -> Array:
    bound = sum_bound(values)
    return from_ticks(xp.bincount(labels, ticks(values, bound, xp), n_labels), bound)


def sum_bound(values: Array) -> float:
    """A `bound` that needs no sum, which might depend on order."""
    return max(float(values.max()) * len(values), 5e-324)
