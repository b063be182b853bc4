"""Labels rows by the centres of their few nearest groups, and not by all."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpukm.backend.arithmetic.fixed_point import ticks_by_label
from gpukm.backend.protocols import Backend
from gpukm.backend.types import Array, Block, Groups, PreparedCenters
from gpukm.data.centers import Centers
from gpukm.utils.spans import spans

# Kernels that cannot read rows in place copy each once for every probe, so they get this many values at a
# time.
MAX_PROBED_VALUES = 1 << 26
MAX_PAIRS = 1 << 20


class Probes(NamedTuple):
    group_centers: Centers
    members: np.ndarray  # int32: the centres, group after group, and ascending in each
    starts: np.ndarray  # of each group in `members`, and then their end
    n_probes: int

    @classmethod
    def of(cls, group_centers: Centers, groups: np.ndarray, n_probes: int) -> Probes:
        """`groups` gives each centre's, and every group has some."""
        members = groups.astype(np.uint16).argsort(kind="stable").astype(np.int32)
        starts = np.concatenate([[0], np.bincount(groups).cumsum()])
        return cls(group_centers, members, starts, min(n_probes, len(group_centers)))

    def label(self, backend: Backend, block: Block, prepared: PreparedCenters, labels: Array) -> None:
        """Write each row's nearest centre among those that it sees. Ties go to the nearer group."""
        device, kernels = backend
        xp, n_probes = device.xp, self.n_probes
        prepared_groups = self.group_centers.prepared(backend)
        members = device.to_device(self.members)
        step = min(MAX_PROBED_VALUES // block.values.shape[1], MAX_PAIRS) // n_probes
        for span in spans(block.n_rows, step):
            rows = block if step >= block.n_rows else kernels.pick(block, xp.arange(span.start, span.stop))
            # A pair is a row and one of its groups. Kernels want the pairs in order of group.
            pair_groups = kernels.nearest(rows, prepared_groups, n_probes).ravel().astype(np.uint16)
            order = xp.argsort(pair_groups, kind="stable")
            sizes = device.to_host(ticks_by_label(1.0, pair_groups, len(self.group_centers), xp)).astype(int)
            groups = Groups(np.concatenate([[0], sizes.cumsum()]), self.starts, members)
            winners = xp.empty(len(order), np.int32)
            winners[order] = kernels.nearest(
                kernels.pick(rows, order // n_probes), prepared, 1, groups=groups
            )[:, 0]
            squared = kernels.distances(rows, prepared, winners, xp.arange(len(order)) // n_probes)
            best = squared.reshape(-1, n_probes).argmin(axis=1)
            labels[span] = winners[xp.arange(rows.n_rows) * n_probes + best]
