"""`Kernels.nearest` by groups, for kernels that have no quicker way than a call for each."""

from __future__ import annotations

from types import ModuleType

import numpy as np

from gpukm.backend.protocols import Kernels
from gpukm.backend.types import Array, Block, Groups, PreparedCenters


def nearest_by_group(
    kernels: Kernels, block: Block, prepared: PreparedCenters, count: int, groups: Groups, xp: ModuleType
) -> Array:
    labels = xp.empty((block.n_rows, count), np.int32)
    for rows, members in groups.pairs():
        own_centers = kernels.prepare_centers(prepared.centers[members])
        own_rows = kernels.pick(block, xp.arange(rows.start, rows.stop))
        labels[rows] = members[kernels.nearest(own_rows, own_centers, count)]
    return labels
