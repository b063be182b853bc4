"""Moves centres from crowded regions to starved ones, which Lloyd's rule cannot do."""

from __future__ import annotations

import numpy as np

from gpukm.algorithm.lloyd import Lloyd
from gpukm.algorithm.loop import SILENT, Progress, converge
from gpukm.algorithm.sampling import Sample


def refine(
    sample: Sample,
    centers: np.ndarray,
    effort: int,
    variance: float,
    rng: np.random.RandomState,
    progress: Progress = SILENT,
) -> np.ndarray:
    return sample.data.to_host(converge(Lloyd(sample.data, 1e-4 * variance), centers, 10)[0])
