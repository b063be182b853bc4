"""When centres have stopped moving."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpukm.data.sums import Move

StoppingRule = Callable[[Move], bool]


def ordered_sum(values: np.ndarray) -> float:
    """`sum` may add in any order, but `cumsum` goes from left to right on every machine."""
    return float(values.cumsum()[-1])


def shift_at_most(tolerance: float) -> StoppingRule:
    """scikit-learn's rule. Sums are exact, so when no label changes the shift is exactly zero."""
    return lambda move: ordered_sum(move.shifts) <= tolerance


def gain_at_most(cost: float) -> StoppingRule:
    """Moving a centre to its mean lowers the cost by its cluster's weight times its squared shift."""
    return lambda move: ordered_sum(move.weights * move.shifts) <= cost
