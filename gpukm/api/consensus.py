"""Asks several starts where each row belongs, to show which rows the data leaves open."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpukm.algorithm.fit import fits
from gpukm.algorithm.start import plan
from gpukm.algorithm.voting import count_votes, match_clusters
from gpukm.api import display, parameters
from gpukm.api.display import Column
from gpukm.api.inputs import read_rows
from gpukm.api.opening import center_array, fit_config, opened_for_fit, request_for
from gpukm.api.progress import observed_run
from gpukm.api.weights import read_weights
from gpukm.data.missing import complete_only, with_gaps
from gpukm.data.source import on_host


class _Ballot(NamedTuple):
    inertia: float
    centers: np.ndarray
    labels: np.ndarray


class Consensus(NamedTuple):
    """The outcome of the vote. In a notebook it shows as a table, with a row for each cluster."""

    labels: np.ndarray  # each row's most common label, or -1 if it was skipped
    agreement: np.ndarray  # the share of runs that gave the row that label, or NaN
    centers: np.ndarray  # of the run that agrees most with `labels`, in the same numbering
    inertias: np.ndarray  # of each run, least first

    @property
    def table(self) -> dict[str, np.ndarray]:
        """Each cluster's size, its rows' mean agreement, and the share of them on which all runs agree."""
        k = len(self.centers)
        has_cluster = self.labels >= 0
        labels, shares = self.labels[has_cluster], self.agreement[has_cluster]
        size = np.bincount(labels, minlength=k)
        with np.errstate(invalid="ignore"):  # a cluster may win no row
            agreement = np.bincount(labels, shares, k) / size
            unanimous = np.bincount(labels, shares == 1, k) / size
        return {"cluster": np.arange(k), "size": size, "agreement": agreement, "unanimous": unanimous}

    def _repr_html_(self) -> str:
        columns = list(map(Column, self.table, self.table.values(), ["d", ",", ".1%", ".1%"]))
        least, most = map(display.readable, self.inertias[[0, -1]])
        return display.as_html(columns, f"Runs: {len(self.inertias)}. Inertia: {least} to {most}.")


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
    memory_limit: int | str | None = None,
    missing: str = "raise",
) -> Consensus:
    """Fit `n_runs` times, match the runs' cluster numbers, and let them vote on each row.

    The other parameters are those of `KMeans`. A tied vote goes to the run with the least inertia.
    """
    n_runs = parameters.whole_number("n_runs", n_runs)
    parameters.one_of("init", init, "k-means++", "random")
    config = fit_config(n_clusters, init, n_runs, max_iter, tol, refine)
    k = config.n_clusters
    narrow = np.min_scalar_type(k - 1)
    with observed_run(random_state, verbose) as run:
        rows = read_rows(X)
        request = request_for(k, config.n_passes, device, metric, memory_limit, missing)
        request = request._replace(n_sampled=plan(config, *rows.shape).n_sampled)
        with opened_for_fit(rows, sample_weight, request) as data:
            runs = [
                _Ballot(fit.inertia(), center_array(fit.centers, data), on_host(fit.labels()).astype(narrow))
                for fit, _ in fits(data, config, run)
            ]
    runs.sort(key=lambda ballot: ballot.inertia)
    ballots = [ballot.labels for ballot in runs]
    weights = read_weights(sample_weight, rows.shape[0])
    weights = None if weights is None else complete_only(data, weights)
    numberings = [match_clusters(labels, ballots[0], k, weights) for labels in ballots]
    for labels, numbering in zip(ballots, numberings, strict=True):
        labels[:] = numbering.astype(narrow)[labels]

    winners, votes = count_votes(ballots)
    typical = int(np.argmax([np.average(labels == winners, weights=weights) for labels in ballots]))
    centers = runs[typical].centers[np.argsort(numberings[typical])]
    inertias = np.array([ballot.inertia for ballot in runs])
    return Consensus(with_gaps(data, winners), with_gaps(data, votes / n_runs), centers, inertias)
