"""`BisectingKMeans(k, random_state=seed).fit(X)` in gpukm and scikit-learn."""

import argparse
import importlib
from functools import partial

import numpy as np

from benchmarks.defaults import compare, workload
from benchmarks.libraries import MODULES
from benchmarks.measure import Timed, timed
from benchmarks.options import add_libraries, add_seeds
from gpukm.utils.spans import spans

BLOCK_ROWS = 4096


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_libraries(parser, tuple(MODULES))
    add_seeds(parser, default=3)


def time_fit(library: str, X: np.ndarray, k: int, seed: int) -> Timed:
    """The result is the inertia in float64, by the model's labels and not by the nearest centres."""
    options = {"device": "cpu"} if library == "gpukm" else {}
    model = importlib.import_module(MODULES[library]).BisectingKMeans(k, random_state=seed, **options)
    seconds = timed(lambda: model.fit(X)).seconds
    centers, labels = model.cluster_centers_.astype(np.float64), model.labels_
    costs = (np.square(X[rows] - centers[labels[rows]]).sum() for rows in spans(len(X), BLOCK_ROWS))
    return Timed(seconds, float(sum(costs)))


def run(args: argparse.Namespace) -> None:
    compare({name: partial(workload, name) for name in args.workloads}, args.libraries, args.seeds, time_fit)
