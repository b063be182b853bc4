"""What every screen shares: its frame, its rounding allowance and the upkeep of distance bounds.

A screen scores rows against centres in cheap arithmetic. It may only rule a centre out when the error
bound proves that the exact distance would too. docs/exactness.md derives the bounds.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

FLOAT32_UNIT = 2.0**-24
FLOAT64_UNIT = 2.0**-53

# In a frame's units: squared lengths up to LONGEST cannot overflow float32, and whatever underflows
# changes a squared distance by less than UNDERFLOW.
LONGEST = 2.0**80
UNDERFLOW = 2.0**-80

FRAME_SAMPLE = 127


class Frame(NamedTuple):
    """Screens see `(x - origin) * scale`, which puts a typical centre about 1 from the origin."""

    origin: np.ndarray  # (d,) float64
    scale: float  # a power of two


def sample_step(n_centers: int) -> int:
    """The stride over centres that leaves enough of them to place a frame."""
    return -(-n_centers // FRAME_SAMPLE)


def frame_for(centers: np.ndarray) -> Frame:
    """Medians, so that a centre on a no-data value does not cost the others their precision."""
    sample = centers[:: sample_step(len(centers))]
    origin = np.sort(sample, axis=0)[(len(sample) - 1) // 2]
    reach = np.sort(np.abs(sample - origin).max(axis=1))
    typical = reach[len(reach) // 2] or reach[-1] or 1.0
    # The cap keeps the exact distance's own underflow below UNDERFLOW.
    return Frame(origin, math.ldexp(1.0, min(-math.frexp(typical)[1], 470)))


def relative_error(n_features: int, unit: float) -> float:
    """Bounds the error of |x|² + |c|² - 2 x·c, as a share of |x|² + |c|², when each step errs by `unit`.

    It covers centring, the products and sums in any order, and the exact distance's own rounding.
    """
    return math.expm1((2 * n_features + 32) * (unit + 2 * FLOAT64_UNIT))


def loosen(upper: Any, lower: Any, own_drift: Any, rival_drift: Any) -> tuple[Any, Any]:
    """A row's bounds after the centres move (Hamerly, "Making k-means even faster", 2010).

    The factors, 1 ± 2**-21, outweigh float32 rounding.
    """
    return (upper + own_drift) * 1.000000476837158203125, (lower - rival_drift) * 0.999999523162841796875


@dataclass
class Backoff:
    """Keeps a shortcut on while it pays. When it does not, it rests for ever more passes."""

    rest: int = 0
    next_rest: int = 2
    spent: float = 0.0
    budget: float = 0.0

    @property
    def is_on(self) -> bool:
        return self.rest == 0

    def record(self, spent: float, budget: float) -> None:
        """Add to this pass's work with the shortcut, and to the most that would make it worth taking."""
        self.spent += spent
        self.budget += budget

    def next(self) -> Backoff:
        if self.spent > self.budget:
            return Backoff(self.next_rest, 4 * self.next_rest)
        return Backoff(max(self.rest - 1, 0), self.next_rest)
