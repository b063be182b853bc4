"""Lloyd on a file in the page cache, beside the same rows in memory."""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np

from benchmarks.libraries import lloyd_fit, random_rows
from benchmarks.measure import alternate, median_seconds, timed
from benchmarks.report import figure, print_header, print_row
from benchmarks.workloads import WORKLOADS, load


def run(args: argparse.Namespace) -> None:
    print(f"Seconds for 20 iterations, median of {args.repeats}:\n")
    print_header("Workload", "In memory", "Memory map", "Ratio", "HDF5", "Ratio", "Same bits")
    for workload in args.workloads:
        X = load(workload)
        start = random_rows(X, WORKLOADS[workload].k)
        with TemporaryDirectory() as folder, h5py.File(Path(folder, "rows.h5"), "w") as file:
            np.save(Path(folder, "rows.npy"), X)
            stores = {
                "memory": X,
                "map": np.load(Path(folder, "rows.npy"), "r"),
                "hdf5": file.create_dataset("X", data=X),
            }
            fits = {name: lloyd_fit("gpukm", rows, start) for name, rows in stores.items()}
            fits["memory"]()
            runs = alternate(
                {name: partial(lambda fit, _: timed(fit), fit) for name, fit in fits.items()}, args.repeats
            )
        resident, *streamed = map(median_seconds, runs.values())
        cells = [cell for seconds in streamed for cell in (figure(seconds), f"{figure(seconds / resident)}x")]
        same = all(np.array_equal(own[0].result, runs["memory"][0].result) for own in runs.values())
        print_row(workload, figure(resident), *cells, "yes" if same else "NO")
