"""Fits several numbers of clusters on data that is prepared once, and scores each."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukm.algorithm.sweep import Scorer, fit_each
from gpukm.api import parameters
from gpukm.api.inputs import read_rows
from gpukm.api.opening import center_array, fit_config, opened_for_fit, request_for
from gpukm.api.progress import observed_run

MAX_FITS = 10_000
NEAR_BEST = 0.75


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """Scores for each of `ks`, in rising order of k. Printing it shows them as a table."""

    ks: np.ndarray
    inertia: np.ndarray
    silhouette: np.ndarray
    calinski_harabasz: np.ndarray
    davies_bouldin: np.ndarray
    centers: dict[int, np.ndarray]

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

    def __repr__(self) -> str:
        lines = ["{:>6} {:>13} {:>11} {:>18} {:>15}".format(*self.table)]
        for row in zip(*self.table.values(), strict=True):
            mark = "  <- suggested" if row[0] == self.best_k else ""
            lines.append("{:>6} {:>13.7g} {:>11.3f} {:>18.1f} {:>15.3f}".format(*row) + mark)
        return "\n".join(lines)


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
        request = request_for(counts[-1], len(counts) * config.n_passes, device, metric, memory_limit)
        request = request._replace(n_sampled=config.n_sampled(rows.shape[1]))
        with opened_for_fit(rows, sample_weight, request) as data:
            scorer = Scorer(data, sample_size, run)
            centers = {}
            table = []
            for assignment in fit_each(data, config, counts, run):
                centers[len(assignment.centers)] = center_array(assignment.centers, data)
                table.append(scorer.score(assignment))
            silhouettes = scorer.silhouettes()
    inertia, calinski_harabasz, davies_bouldin = np.array(table).T
    return Sweep(np.array(counts), inertia, silhouettes, calinski_harabasz, davies_bouldin, centers)


def _cluster_counts(ks: Any) -> list[int]:
    is_listed = isinstance(ks, Iterable) and not isinstance(ks, str)
    counts = [k for k, _ in zip(ks, range(MAX_FITS + 1), strict=False)] if is_listed else []
    if not 0 < len(counts) <= MAX_FITS:
        raise parameters.reject("ks", f"from 1 to {MAX_FITS:,} numbers of clusters, such as range(2, 13)", ks)
    return sorted(set(map(parameters.cluster_count, counts)))
