"""Limits on the clusters' sizes, and quick labellings that keep them without being the cheapest."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Limits(NamedTuple):
    """On the number of rows in each cluster."""

    least: int
    most: int

    def hold_for(self, labels: np.ndarray, k: int) -> bool:
        sizes = np.bincount(labels, minlength=k)
        return bool(self.least <= sizes.min() and sizes.max() <= self.most)

    def for_sample(self, n_sampled: int, n_rows: int) -> Limits:
        return Limits(self.least * n_sampled // n_rows, -(-self.most * n_sampled // n_rows))

    def quotas(self, sizes: np.ndarray) -> np.ndarray:
        """Sizes with the same total that keep the limits. Clusters make up for others as they have room."""
        quotas = sizes.clip(self.least, self.most)
        missing = int(sizes.sum() - quotas.sum())
        room = (self.most - quotas if missing > 0 else quotas - self.least).cumsum()
        return quotas + np.sign(missing) * np.diff(room * abs(missing) // max(room[-1], 1), prepend=0)


def deal_surplus(labels: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """Each cluster keeps the rows that it may, and the rest go to whichever lack some."""
    sizes = np.bincount(labels, minlength=len(quotas))
    order = labels.astype(np.uint16).argsort(kind="stable")
    is_surplus = np.arange(len(labels)) >= (sizes.cumsum() - sizes + quotas).repeat(sizes)
    labels = labels.copy()
    labels[order[is_surplus]] = np.arange(len(quotas)).repeat(np.maximum(quotas - sizes, 0))
    return labels


def deal_by_halves(points: np.ndarray, centers: np.ndarray, quotas: np.ndarray) -> np.ndarray:
    """Halve the centres and the rows together, as in a k-d tree, so that no row goes further than it must."""
    labels = np.empty(len(points), np.int32)
    cells = [(np.arange(len(points)), np.arange(len(centers)))]
    while cells:
        rows, clusters = cells.pop()
        if len(clusters) == 1 or not len(rows):
            labels[rows] = clusters[0]
            continue
        axis = np.ptp(points[rows[:: len(rows) // 256 + 1]], axis=0).argmax()
        rows = rows[points[rows, axis].argsort(kind="stable")]
        halves = np.array_split(clusters[centers[clusters, axis].argsort(kind="stable")], 2)
        cells += zip(np.split(rows, [quotas[halves[0]].sum()]), halves, strict=True)
    return labels
