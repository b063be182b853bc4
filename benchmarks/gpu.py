"""The GPU tests, the card's limits, default fits and Lloyd's iterations beside peers. Needs a GPU."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks import gpu_defaults
from benchmarks.gpu_data import KINDS, SHAPES, Limits, Shape, measure_limits
from benchmarks.gpu_defaults import FITTERS, measure_fit
from benchmarks.gpu_libraries import JUDGED_ROWS, LIBRARIES, Figures, empty_caches, measure
from benchmarks.measure import workers
from benchmarks.options import add_libraries, positive_int
from benchmarks.report import figure, mebibytes, print_header, print_row
from gpukm.api.info import describe
from gpukm.backend.cuda.discovery import probe

MATRIX_SIZE = 8192
PYTEST = (sys.executable, "-m", "pytest", "-q", "-m", "gpu and not slow", "--require-gpu")
MAX_TEST_PROCESSES = 12  # each takes about half a gigabyte of the card
# The shares of the time limit by which the tests, and then the default fits, must be over.
TEST_SHARE = 0.4
DEFAULT_FIT_SHARE = 0.6

# A library's figures, or the error that it met.
Outcomes = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_libraries(parser, list(LIBRARIES | FITTERS))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument(
        "--shape",
        nargs=3,
        type=positive_int,
        action="append",
        metavar=("ROWS", "FEATURES", "K"),
        help="repeatable",
    )
    parser.add_argument("--minutes", type=float, default=8, help="start no measurement after this long")
    parser.add_argument("--no-tests", action="store_true")


def _run_tests(seconds: float) -> str:
    """Most of their time goes to compiling, so they run in many processes."""
    command = [*PYTEST, "-n", str(min(os.cpu_count() or 1, MAX_TEST_PROCESSES))]
    try:
        status = subprocess.run(command, cwd=Path(__file__).parents[1], timeout=seconds).returncode
    except subprocess.TimeoutExpired:
        return "ran out of time"
    return "failed" if status else "passed"


def _race(
    measure_one: Callable[..., Any],
    names: Sequence[str],
    shapes: Sequence[Shape],
    args: argparse.Namespace,
    deadline: float,
) -> Iterator[tuple[str, Shape, Outcomes]]:
    """Yield each case with its outcomes. One library's failure must not cost the whole table."""
    with workers(names) as pool:
        for kind, shape in product(args.kinds, map(Shape._make, args.shape or shapes)):
            outcomes: Outcomes = {}
            for name in names:
                try:
                    if time.monotonic() > deadline:
                        raise TimeoutError("not started")
                    outcomes[name] = pool[name].call(measure_one, name, shape, kind, args.repeats)
                except Exception as error:
                    outcomes[name] = error
            yield f"{kind}, {shape}", shape, outcomes


def _error_cell(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:100]}"


def _is_wrong(outcomes: Outcomes) -> bool:
    own = outcomes.get("gpukm")
    if own is None or isinstance(own, TimeoutError):
        return False
    return isinstance(own, Exception) or own.wrong_labels > 0


def _default_fits(names: list[str], args: argparse.Namespace, deadline: float) -> list[Outcomes]:
    print("Whole fits from each library's own start, with one labelling of all rows:\n")
    print_header("Case", "Library", "Fit from device, s", "Inertia over the least", "Wrong labels")
    results = []
    for case, _, outcomes in _race(measure_fit, names, gpu_defaults.SHAPES, args, deadline):
        results.append(outcomes)
        least = min((fit.inertia for fit in outcomes.values() if not isinstance(fit, Exception)), default=0)
        for name, fit in outcomes.items():
            if isinstance(fit, Exception):
                print_row(case, name, _error_cell(fit))
            else:
                excess = fit.inertia / least - 1 if least else 0
                print_row(case, name, figure(fit.seconds), f"{excess:.2%}", f"{fit.wrong_labels:,}")
    return results


def _cells(figures: Figures, shape: Shape, limits: Limits, uses_gpu: bool) -> list[object]:
    least = limits.seconds(shape._replace(n_rows=figures.n_rows))
    return [
        f"{figures.n_rows:,}",
        figures.n_iter,
        figure(1000 * figures.iteration_seconds),
        f"{least / figures.iteration_seconds:.0%}" if uses_gpu and figures.iteration_seconds > 0 else "",
        figure(figures.device_seconds) if uses_gpu else "",
        figure(figures.host_seconds),
        mebibytes(figures.peak_bytes),
        f"{figures.wrong_labels:,}",
    ]


def _print_ratios(results: list[dict[str, Figures]], peers: list[str]) -> None:
    print("\nWhole-fit time from device memory, as a multiple of gpukm's on the same rows:\n")
    print_header("Library", "Cases", "Least", "Geometric mean")
    for peer in peers:
        ratios = [
            case[peer].device_seconds / case["gpukm"].device_seconds
            for case in results
            if peer in case and "gpukm" in case and case[peer].n_rows == case["gpukm"].n_rows
        ]
        if ratios:
            print_row(peer, len(ratios), f"{figure(min(ratios))}x", f"{figure(geometric_mean(ratios))}x")


def _lloyd(names: list[str], limits: Limits, args: argparse.Namespace, deadline: float) -> list[Outcomes]:
    print("\nLloyd's iterations from the same start:\n")
    titles = "Rows", "Iterations", "ms / iteration", "Of roofline", "Fit from device, s", "Fit from host, s"
    print_header("Case", "Library", *titles, "Peak MiB", "Wrong labels")
    results = []
    for case, shape, outcomes in _race(measure, names, SHAPES, args, deadline):
        results.append(outcomes)
        for name, figures in outcomes.items():
            if isinstance(figures, Exception):
                print_row(case, name, _error_cell(figures))
            else:
                print_row(case, name, *_cells(figures, shape, limits, LIBRARIES[name].uses_gpu))
    measured = [{name: it for name, it in case.items() if isinstance(it, Figures)} for case in results]
    _print_ratios(measured, [name for name in names if name != "gpukm"])
    return results


def run(args: argparse.Namespace) -> None:
    start, seconds = time.monotonic(), 60 * args.minutes
    if fault := probe().fault:
        sys.exit(f"This suite needs a GPU: {fault}")
    print(*describe(), sep="\n", end="\n\n", flush=True)
    tests = "were skipped" if args.no_tests else _run_tests(TEST_SHARE * seconds)
    known = LIBRARIES | FITTERS
    names = [name for name in dict.fromkeys(args.libraries) if find_spec(known[name].module)]
    missing = ", ".join(sorted({*args.libraries} - {*names})) or "none"
    print(f"The GPU tests {tests}. Not installed: {missing}.")
    limits = measure_limits(MATRIX_SIZE)
    empty_caches()  # the workers need the memory
    print(f"Copies run at {figure(limits.bytes_per_second / 1e9)} GB/s.")
    print(f"Products of fp16 matrices run at {figure(limits.flops / 1e12)} TFLOP/s.")
    print(f"Inertia and wrong labels are those of the first {JUDGED_ROWS:,} rows.\n")

    results = _default_fits(
        [name for name in names if name in FITTERS], args, start + DEFAULT_FIT_SHARE * seconds
    )
    results += _lloyd([name for name in names if name in LIBRARIES], limits, args, start + seconds)
    if tests == "failed" or any(map(_is_wrong, results)):
        sys.exit("gpukm failed, or gave a wrong result, on this GPU.")
    if tests == "ran out of time":
        sys.exit(
            "Not every GPU test was run. Raise --minutes, or run again now that the kernels are compiled."
        )
