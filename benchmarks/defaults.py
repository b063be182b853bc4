"""Defaults against defaults: the time to centres and labels in gpukm, e-means and scikit-learn."""

import argparse
from collections.abc import Callable, Mapping
from functools import partial
from statistics import geometric_mean, mean

import numpy as np

from benchmarks.measure import Timed, alternate, median_seconds, workers
from benchmarks.options import add_libraries, add_seeds
from benchmarks.peers import time_default_fit
from benchmarks.report import figure, percent_change, print_header, print_row
from benchmarks.workloads import WORKLOADS, load

LIBRARIES = ("gpukm", "e-means", "scikit-learn")
WARM_UP_ROWS = 30_000

# Gives a job's rows and its number of clusters. It is called in each library's process.
Loader = Callable[[], tuple[np.ndarray, int]]
# Takes a library, X, k and a seed. Its result is the inertia.
TimedFit = Callable[[str, np.ndarray, int, int], Timed]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_libraries(parser, LIBRARIES)
    add_seeds(parser, default=3)


def workload(name: str, k: int | None = None) -> tuple[np.ndarray, int]:
    return load(name), k or WORKLOADS[name].k


def _time(fit: TimedFit, library: str, loader: Loader, seed: int) -> Timed:
    X, k = loader()
    fit(library, X[:WARM_UP_ROWS], min(k, 300), seed)
    return fit(library, X, k, seed)


def compare(
    jobs: Mapping[str, Loader], libraries: list[str], n_seeds: int, fit: TimedFit = time_default_fit
) -> None:
    """Print each library's time, and each peer's time and inertia beside gpukm's."""
    peers = [library for library in libraries if library != "gpukm"] if "gpukm" in libraries else []
    ratios = []
    print(f"Median seconds and mean inertia over seeds 0 to {n_seeds - 1}:\n")
    titles = [*(f"{library}, s" for library in libraries), f"{libraries[0]}, inertia"]
    print_header(
        "Workload",
        *titles,
        *(f"{what} {peer}" for peer in peers for what in ("Speed-up over", "Inertia against")),
    )
    with workers(libraries) as pool:
        for title, loader in jobs.items():
            runs = alternate(
                {name: partial(pool[name].call, _time, fit, name, loader) for name in pool}, n_seeds
            )
            seconds = {name: median_seconds(runs[name]) for name in pool}
            inertias = {name: mean(run.result for run in runs[name]) for name in pool}
            ratios.append(
                [(seconds[peer] / seconds["gpukm"], inertias["gpukm"] / inertias[peer]) for peer in peers]
            )
            print_row(
                title, *map(figure, seconds.values()), f"{inertias[libraries[0]]:.7g}", *_cells(ratios[-1])
            )
    if peers:
        means = [
            tuple(map(geometric_mean, zip(*column, strict=True))) for column in zip(*ratios, strict=True)
        ]
        print_row("Geometric mean", *[""] * len(titles), *_cells(means))


def _cells(ratios: list[tuple[float, ...]]) -> list[str]:
    return [
        cell for speedup, inertia in ratios for cell in (f"{figure(speedup)}x", percent_change(inertia, 1))
    ]


def run(args: argparse.Namespace) -> None:
    compare({name: partial(workload, name) for name in args.workloads}, args.libraries, args.seeds)
