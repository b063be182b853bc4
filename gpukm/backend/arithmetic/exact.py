"""The arithmetic that defines the result. Every backend must reproduce it bit for bit.

The functions that use operators alone run unchanged on arrays and inside kernels. None of it may be
compiled with fused multiply-adds or reassociation.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

from gpukm.backend.types import Array

# Column j is added to partial sum j mod LANES, and the partial sums are then added left to right.
# The order is fixed, yet a vector unit can follow it.
LANES = 8

# Magnitudes outside this range would overflow or vanish when squared or weighted.
LARGEST_VALUE = 1e140
SMALLEST_VALUE = 1e-140

# A row or mean with a squared length below this has no direction.
SMALLEST_SQUARED_LENGTH = 1e-300


def squared_lengths(vectors: Array, xp: ModuleType) -> Array:
    """Sum the squares along the last axis of a float64 array, in the fixed order."""
    squares = vectors * vectors
    n_features = squares.shape[-1]
    lanes = squares[..., :LANES]
    for start in range(LANES, n_features, LANES):
        lanes[..., : n_features - start] += squares[..., start : start + LANES]
    total = lanes[..., 0].copy()
    for lane in range(1, lanes.shape[-1]):
        total += lanes[..., lane]
    return total


def unit_scales(squared: Array, xp: ModuleType) -> Array:
    """The factors that give vectors of these squared lengths length 1, or 0 for no direction."""
    return (squared >= SMALLEST_SQUARED_LENGTH) / xp.sqrt(xp.maximum(squared, SMALLEST_SQUARED_LENGTH))


def interpolate(heavier: Any, lighter: Any, share: Any) -> Any:
    """The weighted mean of two points, given the lighter one's share of their weight.

    Stepping from the heavier keeps its digits, however far away the lighter one is.
    """
    return heavier + (lighter - heavier) * share


def sum_error(a: Any, b: Any, rounded: Any) -> Any:
    """What `rounded = a + b` lost (Knuth's two-sum)."""
    b_share = rounded - a
    return (a - (rounded - b_share)) + (b - b_share)


def product_error(a: Any, b: Any, rounded: Any) -> Any:
    """What `rounded = a * b` lost (Dekker, 1971). 134217729 is 2**27 + 1, which halves a significand."""
    a_spread = a * 134217729
    b_spread = b * 134217729
    a_high = a_spread - (a_spread - a)
    b_high = b_spread - (b_spread - b)
    a_low = a - a_high
    b_low = b - b_high
    return (((a_high * b_high - rounded) + a_high * b_low) + a_low * b_high) + a_low * b_low
