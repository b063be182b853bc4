"""Whole processes beside scikit-learn: a suite of small and medium fits, and scripts that fit once."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gpukm
from benchmarks.measure import Timed, alternate, median_seconds
from benchmarks.options import add_libraries
from benchmarks.report import figure, print_header, print_row

MODULES = {"gpukm": "gpukm", "scikit-learn": "sklearn.cluster"}

# Estimator, rows, columns and clusters.
Fit = tuple[str, int, int, int]
SHAPES = [
    (150, 4, 3),
    (500, 8, 8),
    (2000, 64, 10),
    (5000, 16, 20),
    (20_000, 32, 50),
    (50_000, 2, 100),
    (100_000, 8, 16),
]
SUITE: list[Fit] = [(name, *shape) for name in ["KMeans"] * 3 + ["MiniBatchKMeans"] for shape in SHAPES]

SCRIPT = """
import numpy as np
import {module} as library
for seed, (estimator, n, d, k) in enumerate({fits}):
    rng = np.random.default_rng(seed)
    X = 2 * rng.normal(size=(2 * k, d))[rng.integers(2 * k, size=n)] + rng.normal(size=(n, d))
    getattr(library, estimator)(k, random_state=seed).fit(X).predict(X)
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_libraries(parser, list(MODULES))
    parser.add_argument(
        "--cpu-time", action="store_true", help="processor time on one thread, which suits a busy machine"
    )


def _children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


class Installation:
    """A copy of gpukm with its bytecode, as pip leaves it, and an empty kernel cache."""

    def __init__(self, folder: str, cpu_time: bool) -> None:
        self.cpu_time = cpu_time
        self.folder, self.cache = Path(folder), Path(folder, "cache")
        leave_out = shutil.ignore_patterns("__pycache__", "precompiled")
        shutil.copytree(Path(gpukm.__file__).parent, self.folder / "gpukm", ignore=leave_out)
        self.python("-m", "compileall", "-q", "gpukm")

    def python(self, *arguments: str) -> Timed:
        environment = os.environ | {"NUMBA_CACHE_DIR": str(self.cache)}
        if self.cpu_time:
            environment["OMP_NUM_THREADS"] = "1"
        clock = _children_seconds if self.cpu_time else time.perf_counter
        start = clock()
        subprocess.run([sys.executable, *arguments], cwd=self.folder, env=environment, check=True)
        return Timed(clock() - start, None)

    def fit(self, library: str, fits: list[Fit], _round: int = 0) -> Timed:
        return self.python("-c", SCRIPT.format(module=MODULES[library], fits=fits))

    def wait_for_compiler(self) -> None:
        deadline = time.monotonic() + 120
        while any(self.cache.rglob("compiling")) and time.monotonic() < deadline:
            time.sleep(0.2)


def _print(title: str, ours: float, theirs: float) -> None:
    print_row(title, figure(ours), figure(theirs), f"{figure(theirs / ours)}x")


def run(args: argparse.Namespace) -> None:
    print(f"Seconds for a whole process, median of {args.repeats}:\n")
    print_header("Process", "gpukm", "scikit-learn", "Ratio")
    with TemporaryDirectory() as folder:
        installation = Installation(folder, args.cpu_time)
        without_kernels = installation.fit("gpukm", SUITE).seconds
        installation.wait_for_compiler()
        installation.python("-m", "gpukm.precompile")  # as installing does

        def compare(fits: list[Fit]) -> list[float]:
            runs = {library: partial(installation.fit, library, fits) for library in MODULES}
            return [median_seconds(times) for times in alternate(runs, args.repeats).values()]

        ours, theirs = compare(SUITE)
        _print(f"{len(SUITE)} fits", ours, theirs)
        _print(f"{len(SUITE)} fits, no stored kernels (one run)", without_kernels, theirs)
        for n, d, k in SHAPES:
            _print(f"One fit, {n:,} x {d}, k = {k}", *compare([("KMeans", n, d, k)]))
