"""Twenty iterations of spherical k-means from the same rows, beside faiss's spherical mode."""

import argparse
from functools import partial

import numpy as np
from sklearn.preprocessing import normalize

from benchmarks.libraries import ITERATIONS, estimator, faiss_fit, random_rows
from benchmarks.measure import Timed, alternate, inertia, median_seconds, timed, workers
from benchmarks.report import figure, print_header, print_row
from benchmarks.workloads import WORKLOADS, load

LIBRARIES = ("gpukm", "faiss")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(libraries=LIBRARIES, workloads=["tokens"])


def _time_fit(library: str, workload: str, _: int, iterations: int = ITERATIONS) -> Timed:
    """faiss needs a normalised copy of the rows, which is made outside its time."""
    X = load(workload)
    start = normalize(random_rows(X, WORKLOADS[workload].k))
    if library == "faiss":
        return timed(faiss_fit(normalize(X).astype(np.float32), start.astype(np.float32), spherical=True))
    model = estimator(library, len(start), init=start, max_iter=iterations, tol=0, metric="cosine")
    return timed(lambda: model.fit(X).cluster_centers_)


def run(args: argparse.Namespace) -> None:
    print(f"Seconds, median of {args.repeats}, and the summed 1 - cosine of the returned centres:\n")
    titles = [f"{library}, {quantity}" for quantity in ("s", "inertia") for library in LIBRARIES]
    print_header("Workload", *titles, "Speed-up")
    with workers(LIBRARIES) as pool:
        for workload in args.workloads:
            pool["gpukm"].call(_time_fit, "gpukm", workload, 0, iterations=2)  # loads the kernels
            calls = {name: partial(pool[name].call, _time_fit, name, workload) for name in pool}
            both = alternate(calls, args.repeats).values()
            ours, theirs = map(median_seconds, both)
            unit_rows = normalize(load(workload))
            inertias = [f"{inertia(unit_rows, runs[0].result) / 2:.7g}" for runs in both]
            print_row(workload, figure(ours), figure(theirs), *inertias, f"{figure(theirs / ours)}x")
