"""What compiling and loading kernels add to gpukm's first fit in a process."""

import argparse
import os
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.fits import time_lloyd
from benchmarks.measure import Timed, Worker, median_seconds
from benchmarks.options import add_libraries
from benchmarks.report import figure, print_header, print_row


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_libraries(parser, ["gpukm"])
    parser.set_defaults(repeats=1)


def _empty_filled_warm(workload: str) -> list[Timed]:
    with TemporaryDirectory() as cache, patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        with Worker() as worker:
            empty = worker.call(time_lloyd, "gpukm", workload)
        with Worker() as worker:
            return [empty, *(worker.call(time_lloyd, "gpukm", workload) for _ in range(2))]


def run(args: argparse.Namespace) -> None:
    print(f"Seconds for the fit of the `lloyd` suite, after `import gpukm`, median of {args.repeats}:\n")
    print_header("Workload", "First fit, empty kernel cache", "First fit, filled cache", "Second fit")
    for workload in args.workloads:
        rounds = [_empty_filled_warm(workload) for _ in range(args.repeats)]
        print_row(workload, *(figure(median_seconds(runs)) for runs in zip(*rounds, strict=True)))
