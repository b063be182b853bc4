"""MiniBatchKMeans at its defaults, and one `partial_fit` call, beside scikit-learn."""

import argparse
import importlib
import os
import statistics
from functools import partial

import numpy as np

from benchmarks.libraries import MODULES
from benchmarks.measure import Timed, alternate, inertia, median_seconds, timed, workers
from benchmarks.options import add_seeds
from benchmarks.report import figure, percent_change, print_header, print_row
from benchmarks.workloads import WORKLOADS, load

BATCH_ROWS, N_BATCHES = 1024, 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(libraries=list(MODULES))
    add_seeds(parser, default=3)


def _model(library: str, workload: str, seed: int) -> object:
    return importlib.import_module(MODULES[library]).MiniBatchKMeans(WORKLOADS[workload].k, random_state=seed)


def _time_fit(library: str, workload: str, seed: int) -> Timed:
    X, model = load(workload), _model(library, workload, seed)
    return timed(lambda: model.fit(X).cluster_centers_)


def _partial_fit_seconds(library: str, workload: str) -> float:
    X, model = load(workload), _model(library, workload, 0)
    batches = X[np.random.default_rng(0).integers(len(X), size=(N_BATCHES, BATCH_ROWS))]
    return statistics.median(timed(partial(model.partial_fit, batch)).seconds for batch in batches)


def run(args: argparse.Namespace) -> None:
    print(f"Median seconds and mean inertia over {args.seeds} seeds; partial_fit of {BATCH_ROWS} rows:\n")
    fit_titles, step_titles = (
        [f"{name}, {what}" for name in MODULES] for what in ("fit, s", "partial_fit, ms")
    )
    print_header("Workload", *fit_titles, "Speed-up", "Inertia difference", *step_titles)
    os.environ.setdefault("GPUKM_KERNELS", "on")  # one short fit would not be enough to load them
    with workers(MODULES) as pool:
        for workload in args.workloads:
            X = load(workload)
            pool["gpukm"].call(_time_fit, "gpukm", workload, 0)  # loads the kernels
            calls = {name: partial(pool[name].call, _time_fit, name, workload) for name in pool}
            both = alternate(calls, args.seeds).values()
            ours, theirs = map(median_seconds, both)
            inertias = (statistics.mean(inertia(X, run.result) for run in runs) for runs in both)
            steps = [figure(1000 * pool[name].call(_partial_fit_seconds, name, workload)) for name in pool]
            print_row(
                workload,
                figure(ours),
                figure(theirs),
                f"{figure(theirs / ours)}x",
                percent_change(*inertias),
                *steps,
            )
