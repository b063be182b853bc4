"""Each public call, on small and large inputs, warm and in a fresh process, beside scikit-learn's."""

import argparse
import importlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.libraries import MODULES
from benchmarks.measure import alternate, best_seconds, median_seconds, timed, workers
from benchmarks.options import add_libraries
from benchmarks.report import figure, percent_change, print_header, print_row

SMALL, MEDIUM, LARGE, WIDE = (150, 4, 3), (5_000, 16, 10), (1_000_000, 32, 64), (100, 384, 1024)
CALLS = [
    *[("fit", shape) for shape in (SMALL, (150, 4, 8), (500, 8, 8), MEDIUM, (50_000, 16, 10), LARGE)],
    *[("fit, `refine=False`", shape) for shape in ((150, 4, 8), (500, 8, 8), MEDIUM)],
    *[(call, shape) for call in ("fit from a start", "mini-batch fit") for shape in (SMALL, MEDIUM, LARGE)],
    *[("partial_fit", shape) for shape in (SMALL, MEDIUM)],
    *[("kmeans_plusplus", shape) for shape in (SMALL, MEDIUM, LARGE)],
    *[
        (call, shape)
        for call in ("predict", "transform", "score", "nearest")
        for shape in ((1, 4, 3), WIDE, LARGE)
    ],
    ("pickle and unpickle", MEDIUM),
]

FRESH_FIT = """
import numpy as np
from {module} import KMeans
KMeans(8, random_state=0).fit(np.random.default_rng(0).normal(size=(500, 8)))
"""


def _nearest(model: Any, X: np.ndarray) -> object:
    """The three nearest centres. scikit-learn's users take them from `transform`."""
    if hasattr(model, "nearest"):
        return model.nearest(X, 3)
    return np.argpartition(model.transform(X), 2, axis=1)[:, :3]


def _prepare(library: Any, call: str, X: np.ndarray, n: int, k: int) -> Callable[[int], Any]:
    """The call, as a function of a seed."""
    if call == "fit":
        return lambda seed: library.KMeans(k, random_state=seed).fit(X[:n])
    if call == "fit, `refine=False`":
        plain = {"refine": False} if library.__name__ == "gpukm" else {}
        return lambda seed: library.KMeans(k, random_state=seed, **plain).fit(X[:n])
    if call == "fit from a start":
        return lambda seed: library.KMeans(k, init=X[seed : seed + k]).fit(X[:n])
    if call == "mini-batch fit":
        return lambda seed: library.MiniBatchKMeans(k, random_state=seed).fit(X[:n])
    if call == "kmeans_plusplus":
        return lambda seed: library.kmeans_plusplus(X[:n], k, random_state=seed)
    if call == "partial_fit":
        online = library.MiniBatchKMeans(k, random_state=0).partial_fit(X)
        return lambda _: online.partial_fit(X[:n])
    model = library.KMeans(k, init=X[-k:], max_iter=1).fit(X)
    if call == "pickle and unpickle":
        return lambda _: pickle.loads(pickle.dumps(model))
    method = partial(_nearest, model) if call == "nearest" else getattr(model, call)
    return lambda _: method(X[:n])


def measure(library: str, call: str, shape: tuple[int, int, int]) -> tuple[float, float | None]:
    """Mean seconds, and inertia for a whole fit, over a few seeds: the number of iterations varies."""
    n, d, k = shape
    rng = np.random.default_rng(0)
    size = max(n, 3 * k)
    X = rng.normal(size=(2 * k, d))[rng.integers(2 * k, size=size)] * 2 + rng.normal(size=(size, d))
    run = _prepare(importlib.import_module(MODULES[library]), call, X.astype(np.float32), n, k)
    if library == "gpukm" or shape != LARGE:
        run(0)
    seeds = range(1 if shape == LARGE else 8)
    seconds = mean(best_seconds(partial(run, seed), 0.05) for seed in seeds)
    is_whole_fit = call.startswith(("fit", "mini-batch"))
    return seconds, mean(run(seed).inertia_ for seed in seeds) if is_whole_fit else None


def _fresh_process(library: str) -> None:
    with TemporaryDirectory() as cache:
        command = [sys.executable, "-c", FRESH_FIT.format(module=MODULES[library])]
        subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_libraries(parser, list(MODULES))
    parser.set_defaults(repeats=7)


def _print(title: str, shape: tuple[int, int, int], ours: float, theirs: float, inertia: str = "") -> None:
    n, d, k = shape
    times = figure(1e3 * ours), figure(1e3 * theirs), f"{figure(theirs / ours)}x"
    print_row(title, f"{n:,} x {d}", k, *times, inertia)


def run(args: argparse.Namespace) -> None:
    print_header("Call", "Rows", "k", "gpukm, ms", "scikit-learn, ms", "Ratio", "Inertia difference")
    with workers(MODULES) as pool:
        pool["gpukm"].call(measure, "gpukm", "fit", LARGE)  # which loads the kernels
        for call, shape in CALLS:
            results = [pool[library].call(measure, library, call, shape) for library in MODULES]
            seconds, inertias = zip(*results, strict=True)
            _print(call, shape, *seconds, percent_change(*inertias) if inertias[0] else "")
    runs = {name: lambda _, name=name: timed(partial(_fresh_process, name)) for name in MODULES}
    seconds = map(median_seconds, alternate(runs, args.repeats).values())
    _print("new process, empty cache: import and fit", (500, 8, 8), *seconds)
