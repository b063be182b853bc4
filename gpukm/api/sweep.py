"""Fits several numbers of clusters on data that is prepared once, and scores each."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from gpukm.algorithm import coreset
from gpukm.algorithm.sweep import Scorer, fit_each
from gpukm.api import display, parameters
from gpukm.api.display import Column
from gpukm.api.frames import column_names
from gpukm.api.inputs import header_of, read_rows
from gpukm.api.kmeans import KMeans
from gpukm.api.opening import center_array, fit_config, opened_for_fit, request_for
from gpukm.api.progress import observed_run

MAX_FITS = 10_000
NEAR_BEST = 0.75


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """Scores for each of `ks`, in rising order of k. It shows as a table."""

    ks: np.ndarray
    inertia: np.ndarray
    silhouette: np.ndarray
    calinski_harabasz: np.ndarray
    davies_bouldin: np.ndarray
    centers: dict[int, np.ndarray]
    _feature_names: np.ndarray | None = None
    _params: dict[str, Any] = field(default_factory=dict)

    @property
    def best_k(self) -> int:
        """Among the k whose silhouette is near the best, the one with most silhouette x Calinski-Harabasz.

        The silhouette alone merges clusters that lie close, and Calinski-Harabasz alone can rise without end.
        """
        silhouette = np.nan_to_num(self.silhouette).clip(0)
        silhouette[silhouette < NEAR_BEST * silhouette.max()] = 0
        return int(self.ks[np.argmax(silhouette * np.nan_to_num(self.calinski_harabasz))])

    @property
    def table(self) -> dict[str, np.ndarray]:
        """The columns of the table, as `pandas.DataFrame` takes them."""
        names = "inertia", "silhouette", "calinski_harabasz", "davies_bouldin"
        return {"k": self.ks} | {name: getattr(self, name) for name in names}

    def model(self, k: int | None = None) -> KMeans:
        """The model for one k, ready to predict, with the sweep's column names, metric and device.

        Parameters
        ----------
        k : int, optional
            One of `ks`. By default, `best_k`.

        Returns
        -------
        KMeans
            As from `KMeans.from_centers`, it has no `labels_`.

        Examples
        --------
        >>> import gpukm
        >>> gpukm.sweep([[0.0], [1.0], [8.0], [9.0]], [2, 3]).model().n_clusters
        2
        """
        k = self.best_k if k is None else parameters.whole_number("k", k, alternative="None or ")
        if k not in self.centers:
            raise parameters.reject("k", "one of the sweep's `ks`", k)
        model = KMeans.from_centers(self.centers[k], **self._params)
        if self._feature_names is not None:
            model.feature_names_in_ = self._feature_names.copy()
        return model

    def _shown(self) -> list[Column]:
        styles = "d", ".7g", ".3f", ".1f", ".3f"
        columns = list(map(Column, self.table, self.table.values(), styles))
        return [*columns, Column("", np.where(self.ks == self.best_k, "<- suggested", ""))]

    def __repr__(self) -> str:
        return display.as_text(self._shown(), max_rows=MAX_FITS)

    def _repr_html_(self) -> str:
        return display.as_html(self._shown(), f"Suggested: k = {self.best_k}.")


def sweep(
    X: Any,
    ks: Iterable[int],
    *,
    sample_weight: Any = None,
    silhouette_rows: int | None = None,
    n_init: int | str = "auto",
    refine: int | str = "auto",
    max_iter: int = 300,
    tol: float = 1e-4,
    verbose: int = 0,
    random_state: int | np.random.RandomState | None = None,
    device: str | Sequence[str] = "auto",
    metric: str = "euclidean",
    memory_limit: int | str | None = None,
    missing: str = "raise",
) -> Sweep:
    """Fit each k in `ks` on all rows, score it, and suggest one.

    The silhouette is taken on one sample of about `silhouette_rows` rows: by default 10 for each cluster
    of the largest k, from 2,000 to 20,000. The other scores use all rows. The other parameters are those
    of `KMeans`. On large data, the starts for every k are found and compared on one shared sample.
    """
    counts = _cluster_counts(ks)
    config = fit_config(counts[-1], "k-means++", n_init, max_iter, tol, refine)
    if silhouette_rows is None:
        silhouette_rows = min(max(10 * counts[-1], 2000), 20_000)
    sample_size = parameters.whole_number("silhouette_rows", silhouette_rows, 3, "None or ")
    with observed_run(random_state, verbose) as run:
        rows = read_rows(X)
        request = request_for(
            counts[-1], len(counts) * config.n_passes, device, metric, memory_limit, missing
        )
        request = request._replace(
            n_sampled=coreset.sample_size(rows.shape[1], counts[-1], max(config.effort, 1))
        )
        with opened_for_fit(rows, sample_weight, request) as data:
            scorer = Scorer(data, sample_size, run)
            centers = {}
            table = []
            for assignment in fit_each(data, config, counts, run):
                centers[len(assignment.centers)] = center_array(assignment.centers, data)
                table.append(scorer.score(assignment))
            silhouettes = scorer.silhouettes()
    inertia, calinski_harabasz, davies_bouldin = np.array(table).T
    scores = inertia, silhouettes, calinski_harabasz, davies_bouldin
    params = {"device": device, "metric": metric, "memory_limit": memory_limit, "missing": missing}
    return Sweep(np.array(counts), *scores, centers, _feature_names(X, rows.shape[1]), params)


def _feature_names(X: Any, n_features: int) -> np.ndarray | None:
    """The names that a fit on X would record."""
    blank = KMeans()
    if all(isinstance(name, str) for name in column_names(X) or ()):  # scikit-learn refuses a mixture
        validate_data(blank, header_of(X, n_features), skip_check_array=True)
    return getattr(blank, "feature_names_in_", None)


def _cluster_counts(ks: Any) -> list[int]:
    is_listed = isinstance(ks, Iterable) and not isinstance(ks, str)
    counts = [k for k, _ in zip(ks, range(MAX_FITS + 1), strict=False)] if is_listed else []
    if not 0 < len(counts) <= MAX_FITS:
        raise parameters.reject("ks", f"from 1 to {MAX_FITS:,} numbers of clusters, such as range(2, 13)", ks)
    return sorted(set(map(parameters.cluster_count, counts)))
