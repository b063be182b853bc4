"""The exact sum of each cluster's rows, and the means that follow from it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from gpukm.backend.arithmetic import limbs
from gpukm.backend.arithmetic.limbs import Grid, LimbSums
from gpukm.backend.types import SHIFTS, SQUARED_LENGTHS, WEIGHTS, Array, Rounding
from gpukm.data.centers import Centers
from gpukm.data.parts import Layout


class Move(NamedTuple):
    """New centres, and a NumPy entry for each."""

    centers: Centers
    shifts: np.ndarray  # the squared distance from the old centre
    weights: np.ndarray  # of the cluster's rows
    squared_lengths: np.ndarray  # of the mean before it was given length 1; only under the cosine metric
    n_refilled: int = 0  # empty clusters that were given a row first


class ExactSums:
    """They may share memory with an `Assignment`, and so hold only until its next update."""

    def __init__(self, parts: Sequence[Array], grid: Grid, layout: Layout, rounding: Rounding) -> None:
        """`parts` are the shards' own counts."""
        counts = layout.with_room(lambda: reduce(add, map(layout.home.device.to_device, parts)))
        self._sums = LimbSums(counts, grid)
        self._layout = layout
        self._rounding = rounding

    def means(self, centers: Centers, prior_weights: np.ndarray | None = None) -> Move:
        """Each cluster's mean, in which its old centre counts with its prior weight. An empty one stays."""
        device, kernels = self._layout.home

        def move() -> tuple[Array, Array]:
            priors = None if prior_weights is None else device.to_device(prior_weights)
            return kernels.move_centers(self._sums, device.to_device(centers.values), priors, self._rounding)

        moved, table = self._layout.with_room(move)
        if self._rounding.normalizes or device.is_host:
            table = device.to_host(table)
        else:  # the squared lengths are all 0
            table = np.concatenate([device.to_host(table[:SQUARED_LENGTHS]), np.zeros((1, len(centers)))])
        return Move(Centers(moved), table[SHIFTS], table[WEIGHTS], table[SQUARED_LENGTHS])

    def with_rows_moved(
        self, points: Array, weights: np.ndarray, donors: np.ndarray, receivers: np.ndarray
    ) -> ExactSums:
        """The sums after each of these weighted points leaves one cluster for another."""
        device = self._layout.home.device
        changed = LimbSums(self._layout.with_room(self._sums.counts.copy), self._sums.grid)
        for clusters, signed_weights in ((donors, -weights), (receivers, weights)):
            limbs.add_rows(
                changed, device.to_device(clusters), points, device.to_device(signed_weights), device.xp
            )
        return ExactSums([changed.counts], changed.grid, self._layout, self._rounding)
