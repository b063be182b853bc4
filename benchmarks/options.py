"""Command-line options that several suites share."""

import argparse
from collections.abc import Sequence


def positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def add_libraries(parser: argparse.ArgumentParser, names: Sequence[str]) -> None:
    parser.add_argument("--libraries", nargs="+", choices=names, default=list(names))


def add_seeds(parser: argparse.ArgumentParser, default: int) -> None:
    parser.add_argument(
        "--seeds",
        "--repeats",
        type=positive_int,
        default=default,
        help="fit once with each seed from 0 to SEEDS - 1",
    )


def add_clock(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clock",
        choices=["perf_counter", "process_time"],
        default="perf_counter",
        help="process_time, with OMP_NUM_THREADS=1, suits a machine that is busy with other work",
    )
