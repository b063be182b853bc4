"""Defaults against defaults: `KMeans(k, random_state=seed).fit(X)` in gpukm and scikit-learn."""

import argparse
from statistics import geometric_mean

from benchmarks.fits import Entries, compare_seeded
from benchmarks.measure import workers
from benchmarks.options import add_libraries, add_seeds
from benchmarks.report import figure, percent_change, print_header, print_row

LIBRARIES = ("gpukm", "scikit-learn")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_libraries(parser, LIBRARIES)
    add_seeds(parser, default=3)


def run(args: argparse.Namespace) -> None:
    entries: Entries = {library: (library, {}) for library in LIBRARIES if library in args.libraries}
    compared = len(entries) == len(LIBRARIES)
    speedups, inertia_ratios = [], []

    print(f"Median seconds and mean inertia over seeds 0 to {args.seeds - 1}:\n")
    titles = [f"{library}, {quantity}" for quantity in ("s", "inertia") for library in entries]
    print_header("Workload", *titles, *["Speed-up", "Inertia difference"] * compared)
    with workers(entries) as pool:
        for workload in args.workloads:
            results = compare_seeded(pool, entries, workload, args.seeds).values()
            cells = [figure(result.median_seconds) for result in results]
            cells += [f"{result.mean_inertia:.7g}" for result in results]
            if compared:
                ours, theirs = results
                speedups.append(theirs.median_seconds / ours.median_seconds)
                inertia_ratios.append(ours.mean_inertia / theirs.mean_inertia)
                cells += [f"{figure(speedups[-1])}x", percent_change(inertia_ratios[-1], 1)]
            print_row(workload, *cells)
    if compared:
        overall = f"{figure(geometric_mean(speedups))}x", percent_change(geometric_mean(inertia_ratios), 1)
        print_row("Geometric mean", *[""] * len(titles), *overall)
