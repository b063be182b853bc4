"""What more refinement buys, beside scikit-learn and breathing k-means."""

import argparse

from benchmarks.fits import Entries, compare_seeded
from benchmarks.measure import workers
from benchmarks.options import add_libraries, add_seeds, positive_int
from benchmarks.report import figure, percent_change, print_header, print_row

PEERS = ("scikit-learn", "bkmeans")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_libraries(parser, [*PEERS, "gpukm"])
    add_seeds(parser, default=3)
    parser.add_argument(
        "--efforts", nargs="*", type=positive_int, default=[4, 16], help='values of `refine` beside "auto"'
    )
    parser.set_defaults(workloads=["cities", "flights"])


def run(args: argparse.Namespace) -> None:
    entries: Entries = {peer: (peer, {}) for peer in PEERS if peer in args.libraries}
    if "gpukm" in args.libraries:
        for effort in ["auto", *args.efforts]:
            entries[f"gpukm, `refine={effort!r}`"] = ("gpukm", {"refine": effort})
    baseline = next(iter(entries))

    print(f"Median seconds and mean inertia over seeds 0 to {args.seeds - 1}:\n")
    print_header("Workload", "Fit", "Seconds", "Inertia", f"Against {baseline}")
    with workers(args.libraries) as pool:
        for workload in args.workloads:
            results = compare_seeded(pool, entries, workload, args.seeds)
            for title, (seconds, inertia) in results.items():
                change = percent_change(inertia, results[baseline].mean_inertia)
                print_row(workload, title, figure(seconds), f"{inertia:.7g}", change)
