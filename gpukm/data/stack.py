"""Many problems of one shape, held as one data set so that each pass serves them all."""

from __future__ import annotations

import numpy as np

from gpukm.backend.protocols import Backend
from gpukm.backend.types import Array, Groups, PreparedCenters
from gpukm.data import queries
from gpukm.data.block_reader import LocatedBlock
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.source import on_host
from gpukm.utils.lazy import lazy_property


class Stack:
    """The problems' rows follow one another, and so do their centres: problem b has b·k to b·k + k - 1."""

    def __init__(self, data: Dataset, n_problems: int) -> None:
        self.data = data
        self.n_problems = n_problems
        self.n_rows = data.n_rows // n_problems  # of each

    @lazy_property
    def weights(self) -> np.ndarray:
        if not self.data.stats.weights:
            return np.broadcast_to(1.0, (self.n_problems, self.n_rows))
        return self.by_problem(queries.weights(self.data))

    def by_problem(self, per_row: Array) -> np.ndarray:
        """An array with an entry for each row, on the host and with shape (problems, rows)."""
        return on_host(per_row).reshape(self.n_problems, self.n_rows)

    def row_numbers(self, places: np.ndarray) -> np.ndarray:
        """Where the rows at these places (problems, m) of each problem are in the data set."""
        return (places + np.arange(self.n_problems)[:, None] * self.n_rows).ravel()

    def centers_at(self, places: np.ndarray) -> Centers:
        return self.data.centers_at(self.data.take(self.row_numbers(places)))

    def gather(self, places: np.ndarray, weights: np.ndarray) -> Stack:
        return Stack(self.data.gather(self.row_numbers(places), weights.ravel()), self.n_problems)

    def nearest(self, centers: Centers, is_active: np.ndarray | None = None) -> Array:
        """Each row's nearest among its own problem's centres. Rows of a problem that is not active get -1."""
        n_problems, n_rows, k = self.n_problems, self.n_rows, len(centers) // self.n_problems
        is_searched = np.ones(n_problems, bool) if is_active is None else is_active
        steps = np.arange(n_problems + 1)

        def query(backend: Backend, located: LocatedBlock, prepared: PreparedCenters) -> tuple[Array]:
            (device, kernels), (block, _, first_row, _) = backend, located
            xp = device.xp
            sizes = np.diff(np.clip(steps * n_rows - first_row, 0, block.n_rows)) * is_searched
            groups = Groups(
                np.append(0, sizes.cumsum()), steps * k, xp.arange(n_problems * k, dtype=np.int32)
            )
            if k > 1 and sizes.sum() == block.n_rows:
                return (kernels.nearest(block, prepared, 1, groups=groups)[:, 0],)
            problems = xp.arange(first_row, first_row + block.n_rows, dtype=np.int32) // np.int32(n_rows)
            if k == 1:
                return (problems,)
            labels = xp.full(block.n_rows, -1, np.int32)
            if sizes.any():
                rows = xp.flatnonzero(device.to_device(is_searched)[problems])
                labels[rows] = kernels.nearest(kernels.pick(block, rows), prepared, 1, groups=groups)[:, 0]
            return (labels,)

        return queries.per_row(self.data, centers, query, at_home=True)[0]

    def costs(self, centers: Centers) -> np.ndarray:
        """Each row's squared distance to its nearest centre, (problems, rows)."""
        return self.by_problem(queries.squared_distances(self.data, centers, self.nearest(centers)[:, None]))
