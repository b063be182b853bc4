"""Timed fits of a named workload, made to be called in a worker process."""

import statistics
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from benchmarks.libraries import estimator, lloyd_fit, random_rows
from benchmarks.measure import Timed, Worker, alternate, inertia, median_seconds, peak_memory, timed
from benchmarks.workloads import WORKLOADS, load

# A title for each fit to compare, with its library and parameters.
Entries = dict[str, tuple[str, dict[str, object]]]

_rows = lru_cache(maxsize=1)(load)


def _warm_up_rows(library: str, workload: str) -> np.ndarray:
    # gpukm picks its kernels by the size of the job, so a slice could leave some uncompiled.
    X = _rows(workload)
    step = 1 if library == "gpukm" else max(1, len(X) // (4 * WORKLOADS[workload].k))
    return np.ascontiguousarray(X[::step])


def _lloyd(library: str, workload: str, X: np.ndarray) -> Callable[[], np.ndarray]:
    return lloyd_fit(library, X, random_rows(X, WORKLOADS[workload].k))


def warm_up_lloyd(library: str, workload: str) -> None:
    _lloyd(library, workload, _warm_up_rows(library, workload))()


def time_lloyd(library: str, workload: str) -> Timed:
    """Time Lloyd from the workload's random rows. The result is the centres."""
    return timed(_lloyd(library, workload, _rows(workload)))


def lloyd_memory(library: str, workload: str) -> float:
    return peak_memory(_lloyd(library, workload, _rows(workload)))


def warm_up_seeded(library: str, workload: str, **parameters: object) -> None:
    model = estimator(library, WORKLOADS[workload].k, random_state=0, **parameters)
    model.fit(_warm_up_rows(library, workload))


def time_seeded(library: str, workload: str, seed: int, **parameters: object) -> Timed:
    """Time a fit from the library's own seeding. The result is the centres."""
    X = _rows(workload)
    model = estimator(library, WORKLOADS[workload].k, random_state=seed, **parameters)
    return timed(lambda: model.fit(X).cluster_centers_)


class Summary(NamedTuple):
    median_seconds: float
    mean_inertia: float


def compare_seeded(
    pool: Mapping[str, Worker], entries: Entries, workload: str, seeds: int
) -> dict[str, Summary]:
    """Warm up, then alternate the entries over the same seeds."""
    X = load(workload)
    calls = {}
    for title, (library, parameters) in entries.items():
        pool[library].call(warm_up_seeded, library, workload, **parameters)
        calls[title] = partial(pool[library].call, time_seeded, library, workload, **parameters)
    return {
        title: Summary(median_seconds(runs), statistics.mean(inertia(X, run.result) for run in runs))
        for title, runs in alternate(calls, seeds).items()
    }
