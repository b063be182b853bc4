"""Asks several starts where each row belongs, to show which rows the data leaves open."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpukm.algorithm.search import fits
from gpukm.api import parameters
from gpukm.api.functions import open_fittable
from gpukm.api.inputs import read_weights
from gpukm.api.kmeans import TYPICAL_PASSES, KMeans
from gpukm.api.progress import progress_for


class Consensus(NamedTuple):
    labels: np.ndarray  # each row's most common label
    agreement: np.ndarray  # the share of runs that gave the row that label
    centers: np.ndarray  # of the run that agrees most with `labels`, in the same numbering
    inertias: np.ndarray  # of each run, least first


def consensus(
    X: Any,
    n_clusters: int,
    *,
    n_runs: int = 10,
    sample_weight: Any = None,
    init: str = "k-means++",
    refine: int | str = "auto",
    max_iter: int = 300,
    tol: float = 1e-4,
    verbose: int = 0,
    random_state: int | np.random.RandomState | None = None,
    device: str | Sequence[str] = "auto",
    metric: str = "euclidean",
) -> Consensus:
    """Fit `n_runs` times, match the runs' cluster numbers, and let them vote on each row.

    The other parameters are those of `KMeans`. A tied vote goes to the run with the least inertia.
    """
    n_runs = parameters.whole_number("n_runs", n_runs)
    parameters.one_of("init", init, "k-means++", "random")
    model = KMeans(n_clusters, init=init, n_init=n_runs, max_iter=max_iter, tol=tol, refine=refine)
    recipe, rng = model._recipe()._replace(init=init), parameters.random_generator(random_state)
    k = recipe.n_clusters
    with (
        progress_for(parameters.verbosity(verbose)) as progress,
        closing(open_fittable(X, sample_weight, k, n_runs * TYPICAL_PASSES, device, metric)) as data,
    ):
        narrow = np.min_scalar_type(k - 1)
        runs = [(fit, data.labels(fit.centers).astype(narrow)) for fit in fits(data, recipe, rng, progress)]
    runs.sort(key=lambda run: run[0].inertia)
    ballots = [labels for _, labels in runs]
    weights = read_weights(sample_weight, data.n_rows)
    numberings = [match_clusters(labels, ballots[0], k, weights) for labels in ballots]
    for labels, numbering in zip(ballots, numberings, strict=True):
        labels[:] = numbering.astype(narrow)[labels]

    winners, votes = count_votes(ballots)
    typical = int(np.argmax([np.average(labels == winners, weights=weights) for labels in ballots]))
    centers = runs[typical][0].centers[np.argsort(numberings[typical])].astype(data.dtype)
    return Consensus(winners, votes / n_runs, centers, np.array([fit.inertia for fit, _ in runs]))


def match_clusters(
    labels: np.ndarray, reference: np.ndarray, k: int, weights: np.ndarray | None
) -> np.ndarray:
    """The new number of each cluster in `labels`, such that the most weight agrees with `reference`."""
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    weights = np.ones(len(labels)) if weights is None else weights / weights.max()
    if k * k <= len(labels):
        pairs = labels.astype(np.intp) * k + reference
        overlaps = sparse.csr_array(np.bincount(pairs, weights, k * k).reshape(k, k))
    else:
        overlaps = sparse.csr_array((weights, (labels, reference)), shape=(k, k))
    # The solver has to match every cluster, so each has a stand-in that any real overlap beats.
    overlaps.data += 1
    choices = sparse.hstack([overlaps, sparse.eye_array(k)], format="csr")
    numbering = min_weight_full_bipartite_matching(choices, maximize=True)[1]
    numbering[numbering >= k] = np.setdiff1d(np.arange(k), numbering)
    return numbering


def count_votes(ballots: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's most common label, the earliest ballot's in a tie, and how many ballots give it."""
    winners = ballots[0].astype(np.int32)
    votes = _support(ballots[0], ballots)
    # A label with half of the votes cannot be beaten.
    open_rows = np.flatnonzero(votes < len(ballots) / 2)
    open_ballots = [labels[open_rows] for labels in ballots]
    for labels in open_ballots[1:]:
        support = _support(labels, open_ballots)
        is_better = support > votes[open_rows]
        winners[open_rows[is_better]], votes[open_rows[is_better]] = labels[is_better], support[is_better]
    return winners, votes


def _support(labels: np.ndarray, ballots: list[np.ndarray]) -> np.ndarray:
    votes = np.zeros(len(labels), np.min_scalar_type(len(ballots)))
    for other in ballots:
        votes += other == labels
    return votes
