"""Scores that compare clusterings with different numbers of clusters. Each is NaN where it is undefined."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from gpukm.utils.spans import spans

PAIRS_AT_A_TIME = 1 << 18


def calinski_harabasz(within: float, total: float, n_rows: int, n_clusters: int) -> float:
    """The variance between clusters over the variance within them, from the two sums of squares."""
    if not 1 < n_clusters < n_rows:
        return np.nan
    return (total - within) / within * (n_rows - n_clusters) / (n_clusters - 1) if within else np.inf


def davies_bouldin(centers: np.ndarray, radii: np.ndarray) -> float:
    """The mean over clusters of the worst ratio of two radii to the distance between their centres."""
    from scipy.spatial.distance import cdist

    k = len(centers)
    if k < 2:
        return np.nan
    worst = []
    for span in spans(k, max(PAIRS_AT_A_TIME // k, 1)):
        apart = cdist(centers[span], centers)
        apart[apart == 0] = np.inf
        worst.append(((radii[span, None] + radii) / apart).max(axis=1))
    return float(np.concatenate(worst).mean())


def silhouettes(
    points: np.ndarray, weights: np.ndarray, labelings: list[np.ndarray], cosine: bool
) -> np.ndarray:
    """The weighted mean silhouette of each labelling. One pass over the distances serves them all."""
    m = len(points)
    clusters = [np.unique(labels, return_inverse=True)[1] for labels in labelings]
    members = [sparse.csr_array((weights, (labels, np.arange(m)))) for labels in clusters]
    masses = [np.bincount(labels, weights) for labels in clusters]
    totals = np.array([0.0 if 1 < len(mass) < m else np.nan for mass in masses])

    # The expanded square cancels far from the origin. Unlike the mean, the median ignores outliers.
    points = points - np.median(points, axis=0)
    lengths = np.einsum("ij,ij->i", points, points)
    for span in spans(m, max(PAIRS_AT_A_TIME // m, 64)):
        distances = points @ (-2 * points[span].T)
        distances += lengths[:, None]
        distances += lengths[span]
        np.maximum(distances, 0, out=distances)
        np.fill_diagonal(distances[span], 0)
        if not cosine:  # the squared distance is twice the cosine distance, and a silhouette has no scale
            np.sqrt(distances, out=distances)
        for i in np.flatnonzero(np.isfinite(totals)):
            scores = _row_silhouettes(members[i] @ distances, masses[i], clusters[i][span], weights[span])
            totals[i] += scores @ weights[span]
    return totals / weights.sum()


def _row_silhouettes(
    sums: np.ndarray, masses: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """`sums[cluster, row]` is the weighted sum of the distances from the row to the cluster's rows."""
    own = labels, np.arange(len(labels))
    company = masses[labels] - weights
    with np.errstate(invalid="ignore", divide="ignore"):
        inside = sums[own] / company
        sums[own] = np.inf
        outside = (sums / masses[:, None]).min(axis=0)
        # A row that is alone in its cluster scores 0.
        return np.nan_to_num((outside - inside) / np.maximum(outside, inside)) * (company > 0)
