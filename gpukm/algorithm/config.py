"""What a fit is asked to do."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpukm.backend.costs import TYPICAL_PASSES
from gpukm.data.centers import Centers

# "k-means++", "random", given centres, or a function that draws some.
Init = str | Centers | Callable[[np.random.RandomState], Centers]


class FitConfig(NamedTuple):
    n_clusters: int
    init: Init = "k-means++"
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    effort: int = 1  # of refinement; 0 for none

    @property
    def n_passes(self) -> int:
        """About how often the fit reads all rows."""
        return self.n_init * min(self.max_iter + 2, TYPICAL_PASSES)
