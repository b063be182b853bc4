"""All that differs between Euclidean k-means and spherical k-means (Dhillon and Modha, 2001).

Under the cosine metric every row counts as its unit vector, and centres have length 1. Between unit vectors
the squared distance is twice 1 - cosine, so the same kernels serve both metrics.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpukm.backend.arithmetic.exact import squared_lengths, unit_scales
from gpukm.backend.types import Array


class Metric(NamedTuple):
    name: str
    normalizes: bool

    def points(self, vectors: Array, xp: ModuleType) -> Array:
        """Float64 vectors as the metric sees them. A zero vector stays zero."""
        if not self.normalizes:
            return vectors
        return vectors * unit_scales(squared_lengths(vectors, xp), xp)[:, None]

    def inertia(self, cost: float) -> float:
        """A sum of squared distances as users see it."""
        return cost / 2 if self.normalizes else cost

    def rounding_cost(self, dtype: np.dtype[Any]) -> float:
        """The most that a row can cost although a centre of this type was made from it alone."""
        return (4 * float(np.finfo(dtype).eps)) ** 2 if self.normalizes else 0.0

    def check_centers(self, centers: Array, name: str) -> None:
        if self.normalizes and not self.points(centers.astype(np.float64), np).any(axis=1).all():
            raise ValueError(f"{name} holds a zero row, which has no direction under metric='cosine'.")


EUCLIDEAN = Metric("euclidean", normalizes=False)
COSINE = Metric("cosine", normalizes=True)
METRICS = {metric.name: metric for metric in (EUCLIDEAN, COSINE)}


def reported_distances(squared: Array, scales: Array | None, xp: ModuleType) -> Array:
    """Turn squared distances (n, m) from rows with these `Block.scales` into the distances that users see."""
    if scales is None:
        return xp.sqrt(squared, out=squared)
    return xp.where(scales[:, None] > 0, squared / 2, 1.0)


def reported_labels(labels: Array, scales: Array | None, xp: ModuleType) -> Array:
    """A row with no direction is equally far from all unit centres, so the lowest of labels (n, m) win."""
    if scales is None:
        return labels
    return xp.where(scales[:, None] > 0, labels, xp.arange(labels.shape[1], dtype=np.int32))
