"""The k-means cost of a run of sorted values, from running sums. Arrays and kernels share these formulas.

Row i of `sums` covers the first i values: their weight, weighted sum and weighted sum of squares. A precise
table has three more columns, with what rounding took from those.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpukm.backend.arithmetic.exact import product_error, sum_error
from gpukm.backend.types import Array


def running_sums(values: Array, weights: Array, is_precise: bool) -> Array:
    """Tables (problems, n + 1, 3 or 6) for values and weights (problems, n)."""
    sums = np.zeros((len(values), values.shape[1] + 1, 6 if is_precise else 3))
    terms, errors = weights, np.zeros(1)
    for power in range(3):
        if power:
            factors, terms = terms, terms * values
            if is_precise:
                errors = errors * values + product_error(factors, values, terms)
        np.cumsum(terms, axis=1, out=sums[:, 1:, power])
        if is_precise:
            lost = sum_error(sums[:, :-1, power], terms, sums[:, 1:, power])
            np.cumsum(lost + errors, axis=1, out=sums[:, 1:, power + 3])
    return sums


def run_cost(sums: Array, start: Any, stop: Any) -> Any:
    """Right to a few roundings of the total weight times the largest square."""
    # A light run's weight may have been rounded away, and nothing may be divided by zero.
    weight = (sums[stop, 0] - sums[start, 0]) + sums[stop, 0] * 2.0**-53
    total = sums[stop, 1] - sums[start, 1]
    return (sums[stop, 2] - sums[start, 2]) - total * (total / weight)


def precise_difference(sums: Array, start: Any, stop: Any, power: int) -> tuple[Any, Any]:
    high = sums[stop, power] - sums[start, power]
    low = sum_error(sums[stop, power], -sums[start, power], high)
    low = low + (sums[stop, power + 3] - sums[start, power + 3])
    rounded = high + low
    return rounded, sum_error(high, low, rounded)


def less_multiple(minuend: tuple[Any, Any], factor: Any, other: tuple[Any, Any]) -> Any:
    """minuend - factor * other, for numbers that are each the sum of two floats."""
    product = factor * other[0]
    error = product_error(factor, other[0], product)
    return (minuend[0] - product) + ((minuend[1] - error) - factor * other[1])


def precise_run_cost(sums: Array, start: Any, stop: Any) -> Any:
    """With twice the digits, for runs that are very narrow for their distance from the others."""
    weight = precise_difference(sums, start, stop, 0)
    total = precise_difference(sums, start, stop, 1)
    squares = precise_difference(sums, start, stop, 2)
    mean = total[0] / (abs(weight[0]) + sums[stop, 0] * 2.0**-106)
    return less_multiple(squares, mean, total) - mean * less_multiple(total, mean, weight)
