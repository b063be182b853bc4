"""The GPU tests, the card's limits, and twenty Lloyd iterations beside other libraries. Needs a GPU."""

import argparse
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

from benchmarks.gpu_data import KINDS, SHAPES, Limits, Shape, measure_limits
from benchmarks.gpu_libraries import JUDGED_ROWS, LIBRARIES, Figures, empty_caches, measure
from benchmarks.measure import workers
from benchmarks.options import add_libraries, positive_int
from benchmarks.report import figure, mebibytes, print_header, print_row
from gpukm.api.info import describe
from gpukm.backend.cuda.discovery import probe

MATRIX_SIZE = 8192
PYTEST = (sys.executable, "-m", "pytest", "-q", "-k", "real or (triton and not interpreted)")
TESTS = (
    "tests/backend/cuda/test_screens.py",
    "tests/backend/cuda/test_sums.py",
    "tests/backend/cuda/test_interop.py",
    "tests/algorithm/test_known_answers.py",
    "tests/backend/test_near_ties.py",
)
TEST_SHARE = 0.4  # of the time limit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_libraries(parser, list(LIBRARIES))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument(
        "--shape",
        nargs=3,
        type=positive_int,
        action="append",
        metavar=("ROWS", "FEATURES", "K"),
        help="repeatable",
    )
    parser.add_argument("--minutes", type=float, default=7, help="start no measurement after this long")
    parser.add_argument("--no-tests", action="store_true")


def _run_tests(seconds: float) -> str:
    """Run each file in a process of its own, as most of their time goes to compiling."""

    def run_file(path: str) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return subprocess.run([*PYTEST, path], cwd=Path(__file__).parents[1], timeout=seconds).returncode
        return None

    with ThreadPoolExecutor(len(TESTS)) as pool:
        statuses = list(pool.map(run_file, TESTS))
    return "failed" if any(statuses) else "ran out of time" if None in statuses else "passed"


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


def run(args: argparse.Namespace) -> None:
    deadline = time.monotonic() + 60 * args.minutes
    if fault := probe().fault:
        sys.exit(f"This suite needs a GPU: {fault}")
    print(*describe(), sep="\n", end="\n\n", flush=True)
    tests = "were skipped" if args.no_tests else _run_tests(TEST_SHARE * 60 * args.minutes)
    names = [name for name in dict.fromkeys(args.libraries) if find_spec(LIBRARIES[name].module)]
    print(
        f"The GPU tests {tests}. Not installed: {', '.join(sorted({*args.libraries} - {*names})) or 'none'}."
    )
    limits = measure_limits(MATRIX_SIZE)
    empty_caches()  # the workers need the memory
    print(f"Copies run at {figure(limits.bytes_per_second / 1e9)} GB/s.")
    print(f"Products of fp16 matrices run at {figure(limits.flops / 1e12)} TFLOP/s.")
    print(f"Wrong labels are counted in the first {JUDGED_ROWS:,} rows.\n")

    titles = "Rows", "Iterations", "ms / iteration", "Of roofline", "Fit from device, s", "Fit from host, s"
    print_header("Case", "Library", *titles, "Peak MiB", "Wrong labels")
    results: list[dict[str, Figures]] = []
    has_failed = tests == "failed"
    with workers(names) as pool:
        for kind in args.kinds:
            for shape in map(Shape._make, args.shape or SHAPES):
                results.append({})
                for name in names:
                    try:
                        if time.monotonic() > deadline:
                            raise TimeoutError("not started")
                        figures = results[-1][name] = pool[name].call(
                            measure, name, shape, kind, args.repeats
                        )
                        cells = _cells(figures, shape, limits, LIBRARIES[name].uses_gpu)
                    except Exception as error:  # one library's failure must not cost the whole table
                        has_failed |= name == "gpukm" and not isinstance(error, TimeoutError)
                        cells = [f"{type(error).__name__}: {' '.join(str(error).split())[:100]}"]
                    print_row(f"{kind}, {shape}", name, *cells)
    _print_ratios(results, [name for name in names if name != "gpukm"])
    if has_failed or any(case["gpukm"].wrong_labels for case in results if "gpukm" in case):
        sys.exit("gpukm failed, or gave a wrong result, on this GPU.")
