"""Fits several numbers of clusters on data that is prepared once, and scores each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpukm.algorithm import seeding
from gpukm.algorithm.lloyd import Lloyd
from gpukm.algorithm.loop import converge
from gpukm.algorithm.search import FitConfig, best_of, fits
from gpukm.api import parameters, scores
from gpukm.api.functions import open_fittable
from gpukm.api.kmeans import TYPICAL_PASSES, KMeans
from gpukm.api.progress import progress_for
from gpukm.data.dataset import Dataset
from gpukm.data.shard import Lottery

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
) -> Sweep:
    """Fit each k in `ks` on all rows, score it, and suggest one.

    The silhouette is taken on one sample of about `silhouette_rows` rows: by default 10 for each cluster
    of the largest k, from 2,000 to 20,000. The other scores use all rows. The other parameters are those
    of `KMeans`. On large data, the starts for every k are found and compared on one shared sample.
    """
    counts = _cluster_counts(ks)
    recipe = KMeans(n_init=n_init, max_iter=max_iter, tol=tol, refine=refine)._recipe()
    if silhouette_rows is None:
        silhouette_rows = min(max(10 * counts[-1], 2000), 20_000)
    sample_size = parameters.whole_number("silhouette_rows", silhouette_rows, 3, "None or ")
    n_passes = len(counts) * recipe.n_init * TYPICAL_PASSES
    with (
        progress_for(parameters.verbosity(verbose)) as progress,
        closing(open_fittable(X, sample_weight, counts[-1], n_passes, device, metric)) as data,
    ):
        judge = _Judge(data, sample_size, parameters.random_generator(random_state))
        centers, table = {}, []
        progress.begin("fitting each k", len(counts))
        for fitted in _fit_each(data, recipe, counts, random_state):
            centers[len(fitted)] = fitted.astype(data.dtype)
            table.append(judge.score(fitted))
            progress.advance()
        inertia, calinski_harabasz, davies_bouldin = np.array(table).T
        return Sweep(
            np.array(counts), inertia, judge.silhouettes(), calinski_harabasz, davies_bouldin, centers
        )


def _cluster_counts(ks: Any) -> list[int]:
    is_listed = isinstance(ks, Iterable) and not isinstance(ks, str)
    counts = [k for k, _ in zip(ks, range(MAX_FITS + 1), strict=False)] if is_listed else []
    if not 0 < len(counts) <= MAX_FITS:
        raise parameters.reject("ks", f"from 1 to {MAX_FITS:,} numbers of clusters, such as range(2, 13)", ks)
    return sorted(set(map(parameters.cluster_count, counts)))


def _fit_each(data: Dataset, recipe: FitConfig, counts: list[int], random_state: Any) -> Iterator[np.ndarray]:
    """Drawing a seeding sample takes several passes over all rows, so every k starts from the same one."""
    size = seeding.sample_size(data.n_features, counts[-1], max(recipe.effort, 1))
    trial = data
    if data.survey.n_weighted_rows > size:
        trial = seeding.seeding_sample(data, counts[-1], size, parameters.random_generator(random_state)).data
    for k in counts:
        fit = best_of(fits(trial, recipe._replace(n_clusters=k), parameters.random_generator(random_state)))
        centers = fit.centers
        if trial is not data:
            centers, _ = converge(Lloyd(data, recipe.tol * data.variance), centers, recipe.max_iter)
        yield data.to_host(centers)


class _Judge:
    """Scores sets of centres on one data set. Holds what does not depend on the centres."""

    def __init__(self, data: Dataset, sample_size: int, rng: np.random.RandomState) -> None:
        self.data, self.n_rows = data, data.survey.n_weighted_rows
        middle, _ = Lloyd(data, 0.0)(data.as_centers(data.take(np.arange(1))))
        self.total_cost = data.cost(middle)

        everyone = Lottery(0, 1.0, 0.0, 0.0)
        self.rows: slice | np.ndarray = slice(None)
        self.weights: np.ndarray | None = None
        if data.survey.weights:
            self.rows, self.weights = data.draw(None, everyone)
        # Half of the sample is drawn evenly, and half by weight.
        seed, half = int(rng.randint(2**62, dtype=np.int64)), sample_size / 2
        some = Lottery(seed, half / self.n_rows, half / data.total_weight, 0.0)
        self.sample_rows, self.sample_weights = data.draw(
            None, everyone if self.n_rows <= sample_size else some
        )
        self.sample_labels: list[np.ndarray] = []

    def score(self, centers: np.ndarray) -> tuple[float, float, float]:
        """Inertia, Calinski-Harabasz and Davies-Bouldin. The silhouette waits for `silhouettes`."""
        labels, costs = self.data.closest(centers)
        self.sample_labels.append(labels[self.sample_rows])
        labels, costs = labels[self.rows].astype(np.intp), costs[self.rows]
        weights = 1.0 if self.weights is None else self.weights
        masses = np.bincount(labels, self.weights, len(centers))
        is_used = masses > 0
        radii = np.bincount(labels, weights * np.sqrt(costs), len(centers))[is_used] / masses[is_used]
        within = float((weights * costs).sum())
        return (
            within / 2 if self.data.unit else within,
            scores.calinski_harabasz(within, self.total_cost, self.n_rows, len(radii)),
            scores.davies_bouldin(centers[is_used], radii),
        )

    def silhouettes(self) -> np.ndarray:
        points = self.data.points(self.data.take(self.sample_rows))
        return scores.silhouettes(points, self.sample_weights, self.sample_labels, self.data.unit)
