"""Lloyd's update rule, with the repair of empty clusters."""

from __future__ import annotations

import numpy as np

from gpukm.backend import limbs
from gpukm.backend.types import Array
from gpukm.data.dataset import Dataset


class Lloyd:
    """Moves each centre to the mean of its rows, and stops once their squared shifts sum to `tolerance`.

    Sums are exact, so the shift is exactly zero when no label changes. That needs no rule of its own.
    """

    def __init__(self, data: Dataset, tolerance: float) -> None:
        self.data, self.tolerance = data, tolerance

    def __call__(self, centers: Array) -> tuple[Array, bool]:
        sums = self.data.sums(centers)
        move = self.data.move(sums, centers, self.tolerance)
        if move.n_empty:
            move = self.data.move(self._refilled(sums, centers), centers, self.tolerance)
            if np.array_equal(self.data.to_host(move.centers), self.data.to_host(centers)):
                return centers, True  # the same array, which spares a pass full of ties
        return move.centers, move.settled

    def _refilled(self, sums: Array, centers: Array) -> Array:
        """The sums after each empty cluster takes one of the rows farthest from their centres."""
        data = self.data
        weight_limbs = data.to_host(sums)[:, :, -1]
        empty = np.flatnonzero(~weight_limbs.any(axis=1))
        # A unit row differs from its own rounded copy, and gains nothing from another one.
        rounding = (4 * float(np.finfo(data.dtype).eps)) ** 2 if data.unit else 0.0
        far = [row for row in data.farthest(centers, len(empty)) if -row[0] > rounding]
        if not far:
            return sums
        _, rows, donors, weights = map(np.array, zip(*far, strict=True))
        points = data.points(data.take(rows))
        refilled = data.to_host(sums).copy()
        limbs.add_rows(refilled, donors, points, -weights, data.grid, np)
        limbs.add_rows(refilled, empty[: len(rows)], points, weights, data.grid, np)
        return refilled
