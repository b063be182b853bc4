"""Distances from rows to all centres by matrix products, written once for NumPy and CuPy."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType

import numpy as np

from gpukm.backend import costs
from gpukm.backend.arithmetic.exact import squared_lengths
from gpukm.backend.arithmetic.screen import relative_error, sample_step
from gpukm.backend.types import Array

# Exact squared distances for paired row and centre indices.
ExactDistances = Callable[[Array, Array], Array]

# A squared distance below this share of the row's squared length has lost too many digits.
CANCELLED_SHARE = 1e-5


class Pairwise:
    """One set of float64 centres, compared with batches of float64 rows."""

    def __init__(self, centers: Array, xp: ModuleType, float32_is_exact: bool) -> None:
        self.centers, self.xp = centers, xp
        self.use_float32 = float32_is_exact
        self._origin: Array | None = None
        self._panels: dict[type, tuple[Array, Array]] = {}

    def nearest(self, rows: Array, count: int, exact_distances: ExactDistances) -> Array:
        """The indices (rows, count) of the nearest centres, nearest first, ties to the lowest."""
        xp = self.xp
        if rows.size * len(self.centers) <= costs.MAX_DIRECT_DIFFERENCES:
            exact = squared_lengths(rows[:, None, :] - self.centers, xp)
            if count == 1:
                return exact.argmin(axis=1)[:, None]
            return xp.argsort(exact, axis=1, kind="stable")[:, :count]
        best, is_candidate = self._screen(rows, count)
        n_candidates = is_candidate.sum(axis=1)
        unsure = xp.flatnonzero(n_candidates > 1)
        if len(unsure):
            places, rivals = xp.nonzero(is_candidate[unsure])
            exact = exact_distances(unsure[places], rivals)
            order = xp.lexsort(xp.stack([rivals.astype(xp.float64), exact, places.astype(xp.float64)]))
            firsts = xp.cumsum(n_candidates[unsure]) - n_candidates[unsure]
            best[unsure] = rivals[order[firsts[:, None] + xp.arange(count)]]
        return best

    def squared_distances(self, rows: Array, exact_distances: ExactDistances) -> Array:
        """All squared distances (rows, k), with those that cancellation would spoil taken exactly."""
        centred, lengths = self._centred(rows)
        panel, _ = self._panel(np.float64)
        squared = self._extended(centred, lengths, np.float64) @ panel
        spoiled = self.xp.flatnonzero(squared <= (CANCELLED_SHARE * lengths)[:, None])
        if len(spoiled):
            k = len(self.centers)
            squared.reshape(-1)[spoiled] = exact_distances(spoiled // k, spoiled % k)
        return squared

    def _screen(self, rows: Array, count: int) -> tuple[Array, Array]:
        centred, lengths = self._centred(rows)
        if self.use_float32:
            # Outside this range float32 would overflow, or be all underflow.
            longest = max(float(lengths.max()), float(self._panel(np.float64)[1].max()))
            if 1e-15 < longest < 1e30:
                best, is_candidate = self._candidates(centred, lengths, count, np.float32, 1e-28)
                if int(is_candidate.sum()) <= (count + costs.MAX_EXTRA_CANDIDATES) * len(rows):
                    return best, is_candidate
            self.use_float32 = False
        return self._candidates(centred, lengths, count, np.float64, 1e-300)

    def _candidates(
        self, centred: Array, lengths: Array, count: int, dtype: type, underflow: float
    ) -> tuple[Array, Array]:
        """The `count` best scores of each row, and a mask of the centres that might beat one of them."""
        xp = self.xp
        panel, center_lengths = self._panel(dtype)
        error = relative_error(centred.shape[1], float(np.finfo(dtype).eps) / 2)
        extended = self._extended(centred, 0.0, dtype)
        extended[:, -1] = 1 - error  # scores are then lower bounds, less a constant per row
        scores = extended @ panel
        if count == 1:
            best = scores.argmin(axis=1)[:, None]
        else:
            best = xp.argpartition(scores, count - 1, axis=1)[:, :count]
        margins = 2.5 * error * (center_lengths[best] + lengths[:, None]) + underflow
        threshold = (xp.take_along_axis(scores, best, axis=1) + margins).max(axis=1)
        return best, scores <= threshold.astype(dtype)[:, None]

    def _centred(self, vectors: Array) -> tuple[Array, Array]:
        if self._origin is None:
            sample = self.centers[:: sample_step(len(self.centers))]
            self._origin = self.xp.sort(sample, axis=0)[(len(sample) - 1) // 2]
        centred = vectors - self._origin
        return centred, self.xp.einsum("ij,ij->i", centred, centred)

    def _extended(self, centred: Array, lengths: Array | float, dtype: type) -> Array:
        """Rows [x, |x|², 1], whose product with the panel's [-2c, 1, |c|²] is the squared distance."""
        extended = self.xp.empty((len(centred), centred.shape[1] + 2), dtype)
        extended[:, :-2], extended[:, -2], extended[:, -1] = centred, lengths, 1
        return extended

    def _panel(self, dtype: type) -> tuple[Array, Array]:
        if dtype not in self._panels:
            centred, lengths = self._centred(self.centers)
            panel = self._extended(-2 * centred, 1.0, dtype)
            panel[:, -1] = lengths
            self._panels[dtype] = panel.T, lengths
        return self._panels[dtype]
