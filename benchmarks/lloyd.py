"""Twenty Lloyd iterations from the same random rows, warm, beside the fastest CPU libraries."""

import argparse
from statistics import geometric_mean

from benchmarks.fits import lloyd_memory, time_lloyd, warm_up_lloyd
from benchmarks.libraries import LLOYD_LIBRARIES
from benchmarks.measure import Timed, Worker, alternate, inertia, median_seconds, workers
from benchmarks.options import add_libraries
from benchmarks.report import figure, mebibytes, print_header, print_row
from benchmarks.workloads import WORKLOADS, load

WORKSPACE_BYTES = 64 * 2**20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_libraries(parser, LLOYD_LIBRARIES)


def _time_all(pool: dict[str, Worker], workload: str, repeats: int) -> dict[str, list[Timed]]:
    for library, worker in pool.items():
        worker.call(warm_up_lloyd, library, workload)
    calls = {name: lambda _, name=name: pool[name].call(time_lloyd, name, workload) for name in pool}
    return alternate(calls, repeats)


def run(args: argparse.Namespace) -> None:
    libraries = list(dict.fromkeys(args.libraries))
    peers = [library for library in libraries if library != "gpukm"]
    compared = bool(peers) and "gpukm" in libraries
    ratios, inertia_rows, memory_rows = [], [], []

    print(f"Seconds for the whole fit, median of {args.repeats}:\n")
    print_header("Workload", "Shape", "k", *libraries, *["Fastest peer / gpukm"] * compared)
    with workers(libraries) as pool:
        for workload in args.workloads:
            X = load(workload)
            runs = _time_all(pool, workload, args.repeats)
            seconds = {library: median_seconds(runs[library]) for library in libraries}
            cells = [figure(value) for value in seconds.values()]
            if compared:
                ratios.append(min(seconds[peer] for peer in peers) / seconds["gpukm"])
                cells.append(f"{figure(ratios[-1])}x")
            print_row(workload, f"{len(X):,} x {X.shape[1]} {X.dtype}", WORKLOADS[workload].k, *cells)

            inertia_rows.append([workload, *(f"{inertia(X, runs[name][-1].result):.7g}" for name in runs)])
            if "gpukm" in pool:
                peak = pool["gpukm"].call(lloyd_memory, "gpukm", workload)
                allowance = 0.6 * X.nbytes + 48 * len(X) + WORKSPACE_BYTES
                memory_rows.append([workload, *map(mebibytes, (X.nbytes, peak, allowance))])
    if compared:
        print_row("Geometric mean", *[""] * (len(libraries) + 2), f"{figure(geometric_mean(ratios))}x")

    print("\nInertia of the returned centres, recomputed in float64:\n")
    print_header("Workload", *libraries)
    for row in inertia_rows:
        print_row(*row)
    if memory_rows:
        print(
            f"\ngpukm's memory in MiB, allowing 0.6 X + 48 bytes a row + {mebibytes(WORKSPACE_BYTES)} MiB:\n"
        )
        print_header("Workload", "X", "Peak beyond X", "Allowance")
        for row in memory_rows:
            print_row(*row)
