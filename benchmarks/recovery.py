"""How often the default fit finds every true cluster of a generated 2-D set."""

import argparse

from benchmarks.libraries import estimator
from benchmarks.measure import workers
from benchmarks.options import add_libraries, add_seeds
from benchmarks.report import print_header, print_row
from benchmarks.synthetic import SETS, centroid_index


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workloads", nargs="+", choices=SETS, default=list(SETS))
    add_libraries(parser, ["gpukm", "scikit-learn", "bkmeans"])
    add_seeds(parser, default=50)
    parser.set_defaults(libraries=["gpukm", "scikit-learn"])


def count_recoveries(library: str, workload: str, seeds: int) -> int:
    X, centers = SETS[workload]()
    models = (estimator(library, len(centers), random_state=seed).fit(X) for seed in range(seeds))
    return sum(centroid_index(model.cluster_centers_, centers) == 0 for model in models)


def run(args: argparse.Namespace) -> None:
    totals = dict.fromkeys(args.libraries, 0)
    print(f"Share of seeds 0 to {args.seeds - 1} with every cluster found (centroid index 0):\n")
    print_header("Set", "Rows", *totals)
    with workers(totals) as pool:
        for workload in args.workloads:
            counts = {name: pool[name].call(count_recoveries, name, workload, args.seeds) for name in pool}
            totals = {name: totals[name] + counts[name] for name in pool}
            shares = [f"{count / args.seeds:.0%}" for count in counts.values()]
            print_row(workload, f"{len(SETS[workload]().X):,}", *shares)
    runs = args.seeds * len(args.workloads)
    print_row("All", "", *(f"{total / runs:.1%}" for total in totals.values()))
