"""`BisectingKMeans(k, random_state=seed).fit(X)` in gpukm and scikit-learn."""

import argparse
import importlib
import time
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.defaults import compare, workload
from benchmarks.libraries import MODULES
from benchmarks.measure import Timed
from benchmarks.options import add_libraries, add_seeds
from gpukm.utils.spans import spans

BLOCK_ROWS = 4096


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_libraries(parser, tuple(MODULES))
    add_seeds(parser, default=3)
    parser.add_argument(
        "--one-thread",
        action="store_true",
        help="take CPU time on one thread, which other programs disturb less",
    )


def time_fit(library: str, X: np.ndarray, k: int, seed: int, one_thread: bool) -> Timed:
    """The result is the inertia in float64, by the model's labels and not by the nearest centres."""
    options = {"device": "cpu"} if library == "gpukm" else {}
    model = importlib.import_module(MODULES[library]).BisectingKMeans(k, random_state=seed, **options)
    clock = time.process_time if one_thread else time.perf_counter
    with threadpool_limits(1 if one_thread else None):
        start = clock()
        model.fit(X)
        seconds = clock() - start
    centers, labels = model.cluster_centers_.astype(np.float64), model.labels_
    costs = (np.square(X[rows] - centers[labels[rows]]).sum() for rows in spans(len(X), BLOCK_ROWS))
    return Timed(seconds, float(sum(costs)))


def run(args: argparse.Namespace) -> None:
    jobs = {name: partial(workload, name) for name in args.workloads}
    compare(jobs, args.libraries, args.seeds, partial(time_fit, one_thread=args.one_thread))
