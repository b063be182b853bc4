"""Describes each cluster of a fitted model on a table."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gpukm.api import display
from gpukm.api.display import Column
from gpukm.api.frames import Frame, dense, host_array
from gpukm.api.kmeans import KMeans
from gpukm.api.pipelines import (
    fitted_centers,
    metric_of,
    model_input,
    original_centers,
    original_frame,
    split_pipeline,
)


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """What `summary` returns. Each array has an entry for each cluster. It shows as a table.

    Attributes
    ----------
    size, share : ndarray
        The cluster's rows, and their share of the rows that have a cluster.
    spread : ndarray
        The root mean square of its rows' distances to the centre, as the model measures them.
    typical_row, farthest_row : ndarray
        The positions in X of its rows nearest to and farthest from the centre, or -1 if it has no rows.
    centers : ndarray of shape (n_clusters, len(columns))
        In the units of X.
    columns : list of str
    n_skipped : int
        The rows with the label -1.
    """

    size: np.ndarray
    share: np.ndarray
    spread: np.ndarray
    typical_row: np.ndarray
    farthest_row: np.ndarray
    centers: np.ndarray
    columns: list[str]
    n_skipped: int

    @property
    def table(self) -> dict[str, np.ndarray]:
        """The columns of the table, as `pandas.DataFrame` takes them. The centres' start with "center_"."""
        names = "size", "share", "spread", "typical_row", "farthest_row"
        table = {"cluster": np.arange(len(self.size))} | {name: getattr(self, name) for name in names}
        return table | {f"center_{name}": self.centers[:, j] for j, name in enumerate(self.columns)}

    def _shown(self) -> tuple[list[Column], str]:
        columns = [
            Column(title, values, ".1%" if title == "share" else "") for title, values in self.table.items()
        ]
        return columns, f"Rows without a cluster, left out: {self.n_skipped:,}." if self.n_skipped else ""

    def __repr__(self) -> str:
        return display.as_text(*self._shown())

    def _repr_html_(self) -> str:
        return display.as_html(*self._shown())


def summary(X: Any, model: Any) -> Summary:
    """Describe each cluster: its size, share, centre, spread, most typical row and farthest row.

    Parameters
    ----------
    X : array, DataFrame or anything else that `model.predict` takes
        The rows to describe, which need not be those of the fit. Columns that the model does not know by
        name are ignored.
    model : fitted k-means model, or a Pipeline that ends in one
        A Pipeline's centres are taken back through its steps. If those cannot be undone, or the metric is
        cosine, a centre is the mean of the cluster's rows in each numeric column of X.

    Returns
    -------
    Summary

    Examples
    --------
    >>> import gpukm
    >>> X = [[0.0], [1.0], [5.0], [20.0]]
    >>> gpukm.summary(X, gpukm.KMeans.from_centers([[2.0], [20.0]]))
    cluster  size  share  spread  typical_row  farthest_row  center_column 0
          0     3  75.0%    2.16            1             2                2
          1     1  25.0%       0            3             3               20
    """
    k = len(fitted_centers(model))
    rows, estimator = model_input(X, model), split_pipeline(model)[1]
    labels = host_array(estimator.predict(rows))
    distances = own_distances(estimator, rows, labels).astype(np.float64)
    frame = original_frame(X, model)
    centers = None if metric_of(model) == "cosine" else original_centers(model)
    if centers is None or centers.shape[1] != frame.n_features:
        centers = cluster_means(frame, labels, k)

    # Rows with the label -1 fall into one more bin, which is then dropped.
    bins = np.where(labels < 0, k, labels)
    distances[labels < 0] = 0
    size = np.bincount(bins, minlength=k + 1)[:k]
    with np.errstate(invalid="ignore"):
        share = size / size.sum()
        spread = np.sqrt(np.bincount(bins, distances**2, k + 1)[:k] / size)
    return Summary(
        size,
        share,
        spread,
        typical_row=_row_of_least(distances, bins, k + 1)[:k],
        farthest_row=_row_of_least(-distances, bins, k + 1)[:k],
        centers=centers.copy(),
        columns=frame.names,
        n_skipped=len(labels) - int(size.sum()),
    )


def cluster_means(frame: Frame, labels: np.ndarray, k: int) -> np.ndarray:
    """The mean of each cluster's rows. Missing cells and rows with the label -1 do not count."""
    sums, counts = np.zeros((2, k, frame.n_features))
    counts += np.bincount(labels[labels >= 0], minlength=k)[:, None]
    for span, block in frame.blocks(keep_sparse=True):
        rows = np.flatnonzero(labels[span] >= 0)
        members = sparse.csr_array((np.ones(len(rows)), (labels[span][rows], rows)), (k, block.shape[0]))
        is_missing = block != block
        if is_missing.sum():
            block = block.copy()
            block[is_missing] = 0
            counts -= dense(members @ is_missing)
        sums += dense(members @ block)
    return np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)


def own_distances(estimator: Any, X: Any, labels: np.ndarray) -> np.ndarray:
    """Each row's distance to the centre of its label."""
    nearest, distances = np.full(len(labels), -1), np.zeros(len(labels))
    if hasattr(estimator, "nearest"):
        nearest, distances = (host_array(result)[:, 0] for result in estimator.nearest(X))
    # A model may label by a rule of its own, or have no `nearest`.
    unmeasured = np.flatnonzero((labels != nearest) & (labels >= 0))
    if len(unmeasured):
        frame = Frame(X)
        for label in np.unique(labels[unmeasured]):
            rows = unmeasured[labels[unmeasured] == label]
            center = KMeans.from_centers(estimator.cluster_centers_[[label]], metric=metric_of(estimator))
            distances[rows] = center.nearest(frame.take(rows))[1][:, 0]
    return distances


def _row_of_least(values: np.ndarray, bins: np.ndarray, n_bins: int) -> np.ndarray:
    """The first row that has each bin's least value, or -1 for an empty bin."""
    least = np.full(n_bins, np.inf)
    np.minimum.at(least, bins, values)
    candidates = np.flatnonzero(values == least[bins])
    filled, first = np.unique(bins[candidates], return_index=True)
    rows = np.full(n_bins, -1)
    rows[filled] = candidates[first]
    return rows
