"""Sums that are exact, and so do not depend on order.

Limb i counts multiples of 2**(32 i - 1074). A float64 splits without loss into one signed piece per
limb, and pieces are added as int64. Limbs sit at the same places for all data, so a sum does not depend
on how many of them are kept.

This is Kulisch's long accumulator ("Computer Arithmetic and Validity", 2008), cut down to the limbs that
the data needs. Values are split as in Demmel and Nguyen, "Fast Reproducible Floating-Point Summation" (2013).
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpukm.backend.arithmetic.exact import product_error, sum_error
from gpukm.backend.types import Array, MagnitudeRange

LIMB_BITS = 32
LOWEST_EXPONENT = -1074
# A piece is at most 2**31 and a weighted row gives two, so this many rows cannot overflow a limb.
MAX_ROWS = 2**31 - 1
# Adding this many units to a value rounds it to whole units, and leaves their count in the low bits.
ROUNDER = 1.5 * 2.0**52


class Grid(NamedTuple):
    """The run of limbs that a data set needs."""

    first: int
    n_limbs: int

    @property
    def units(self) -> np.ndarray:
        """The value of one count in each limb, lowest first, then that of a carry out of the top."""
        return _units(self)


class LimbSums(NamedTuple):
    """The sum of each cluster's weighted rows."""

    counts: Array  # (k, limbs, d + 1) int64; the last column holds the weight
    grid: Grid

    @classmethod
    def zeros(cls, n_clusters: int, n_features: int, grid: Grid, xp: ModuleType) -> LimbSums:
        return cls(xp.zeros((n_clusters, grid.n_limbs, n_features + 1), np.int64), grid)


@lru_cache(maxsize=64)
def _units(grid: Grid) -> np.ndarray:
    return np.ldexp(1.0, LOWEST_EXPONENT + LIMB_BITS * np.arange(grid.first, grid.first + grid.n_limbs + 1))


def _bit_range(magnitudes: MagnitudeRange, significand_bits: int) -> tuple[int, int]:
    """Exponents such that every value, and 1, is a multiple of 2**low and below 2**high."""
    has_fraction = significand_bits > 0 and magnitudes.largest > 0
    low = math.frexp(magnitudes.smallest)[1] - significand_bits if has_fraction else 0
    return min(low, 0), max(math.frexp(magnitudes.largest)[1], 1)


def _covering(low: int, high: int) -> Grid:
    first = max(low - LOWEST_EXPONENT, 0) // LIMB_BITS
    return Grid(first, (high - LOWEST_EXPONENT) // LIMB_BITS - first + 1)


@lru_cache(maxsize=64)
def grid_for(values: MagnitudeRange, significand_bits: int, weights: MagnitudeRange | None) -> Grid:
    """The limbs that hold every value, weight and weighted value."""
    low, high = _bit_range(values, significand_bits)
    weight_low, weight_high = (0, 0) if weights is None else _bit_range(weights, 53)
    return _covering(low + weight_low, high + weight_high)


def pieces(values: Array, grid: Grid, xp: ModuleType) -> Iterator[tuple[int, Array]]:
    """Split float64 values into (limb, int64 piece), from the top limb down."""
    for limb in reversed(range(grid.n_limbs)):
        rounder = grid.units[limb] * ROUNDER
        shifted = values + rounder
        yield limb, shifted.view(xp.int64) - rounder.view(np.int64)
        if limb:
            values = values - (shifted - rounder)


def add_rows(sums: LimbSums, labels: Array, rows: Array, weights: Array | None, xp: ModuleType) -> None:
    """Add float64 rows to their clusters' sums. Negative weights take them out again."""
    counts, grid = sums
    width = counts.shape[2]
    terms = xp.ones((len(rows), width))
    terms[:, :-1] = rows
    places = (labels.astype(xp.int64)[:, None] * (grid.n_limbs * width) + xp.arange(width)).ravel()
    if weights is not None:
        products = weights[:, None] * terms
        terms = xp.concatenate([products, product_error(weights[:, None], terms, products)])
        places = xp.concatenate([places, places])
    for limb, piece in pieces(terms.ravel(), grid, xp):
        xp.add.at(counts.reshape(-1)[limb * width :], places, piece)


def carry_limb(count: Any) -> tuple[Any, Any]:
    """Split a limb's count into a digit of at most 2**31 either way, and a carry."""
    carry = (count + 2147483647) >> 32
    return count - (carry << 32), carry


def quotient(high: Any, low: Any, divisor_high: Any, divisor_low: Any) -> Any:
    """(high + low) / (divisor_high + divisor_low), rounded once."""
    estimate = high / divisor_high
    product = estimate * divisor_high
    remainder = (high - product) - product_error(estimate, divisor_high, product)
    return estimate + ((remainder + low) - estimate * divisor_low) / divisor_high


def means(counts: Array, grid: Grid, xp: ModuleType) -> tuple[Array, Array]:
    """Each cluster's float64 mean (0 if it is empty) and weight."""
    high: Any = 0.0
    low: Any = 0.0
    carry: Any = 0
    # Carrying first leaves digits that cannot cancel, so two floats hold the sum to about 100 bits.
    for limb, unit in enumerate(grid.units.tolist()):
        digit, carry = carry_limb(counts[:, limb] + carry) if limb < grid.n_limbs else (carry, 0)
        term = digit.astype(xp.float64) * unit
        rounded = high + term
        low = low + sum_error(high, term, rounded)
        high = rounded
    weight = high[:, -1:]
    divisor = xp.where(weight > 0, weight, 1.0)
    return quotient(high[:, :-1], low[:, :-1], divisor, low[:, -1:]), weight[:, 0]


def total(values: Array, xp: ModuleType) -> int:
    """The sum of non-negative float64 values, in units of 2**-1074."""
    largest = float(values.max())
    if largest == 0:
        return 0
    smallest = float(xp.where(values > 0, values, largest).min())
    grid = _covering(math.frexp(smallest)[1] - 53, math.frexp(largest)[1])
    return sum(
        int(piece.sum()) << (LIMB_BITS * (grid.first + limb)) for limb, piece in pieces(values, grid, xp)
    )


def check_cost(cost: float) -> None:
    """Refuse a weighted squared distance that `total` cannot hold: the top limb ends near 8e292."""
    if cost > 4e292:
        raise ValueError("X and sample_weight are so large that the inertia overflows. Scale them down.")


def to_float(exact_total: int) -> float:
    """Round a result of `total`, or a sum of them, to the nearest float."""
    return exact_total / (1 << -LOWEST_EXPONENT)
