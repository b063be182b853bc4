"""When Lloyd's algorithm has done enough."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpukm.data.sums import Move


def ordered_sum(values: np.ndarray) -> float:
    """`sum` may add in any order, but `cumsum` goes from left to right on every machine."""
    return float(values.cumsum()[-1])


class StoppingRule(NamedTuple):
    """By default, go on until no label changes. Sums are exact, so the shift is then exactly zero."""

    max_shift: float = 0.0
    min_gain: float | None = None

    def is_last(self, move: Move) -> bool:
        """scikit-learn's rule, for a move that has been made."""
        return ordered_sum(move.shifts) <= self.max_shift

    def is_needless(self, move: Move) -> bool:
        """For a move that would cost another pass.

        A mean lowers the cost by its weight times its squared shift.
        """
        if self.min_gain is None or move.n_refilled:
            return False
        return ordered_sum(move.weights * move.shifts) <= self.min_gain
