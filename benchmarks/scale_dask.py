"""Lloyd on a local Dask cluster of two workers, beside dask-ml, with the bytes that an iteration moves.

Bytes are read from the loopback interface's counters (Linux), so they hold all traffic between the client,
the scheduler and the workers, with its headers and heartbeats. Anything else on loopback adds to them.
"""

import argparse
from functools import partial
from typing import Any

import dask.array as da
import dask_ml.cluster
import numpy as np
import psutil
from distributed import Client, LocalCluster, wait

from benchmarks.libraries import ITERATIONS, estimator, random_rows
from benchmarks.measure import Timed, alternate, inertia, median_seconds, timed
from benchmarks.options import positive_int
from benchmarks.report import figure, print_header, print_row
from benchmarks.workloads import CACHE, WORKLOADS, load

LIBRARIES = ("gpukm", "dask-ml")
FEW_ITERATIONS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--chunks", type=positive_int, default=16)
    parser.set_defaults(libraries=[*LIBRARIES, "distributed"], workloads=["fashion", "noise"])


def _read_chunk(workload: str, n_chunks: int, block_id: tuple[int, int]) -> np.ndarray:
    return np.array(np.array_split(np.load(CACHE / f"{workload}.npy", "r"), n_chunks)[block_id[0]])


def _fit(library: str, rows: da.Array, start: np.ndarray, iterations: int) -> tuple[Any, int]:
    """The model, with its labels computed, and the bytes sent meanwhile."""
    make = dask_ml.cluster.KMeans if library == "dask-ml" else partial(estimator, library)
    before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    model = make(len(start), init=start, max_iter=iterations, tol=0).fit(rows)
    np.asarray(model.labels_)
    return model, psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before


def _time_fit(library: str, rows: da.Array, start: np.ndarray, _: int) -> Timed:
    return timed(lambda: _fit(library, rows, start, ITERATIONS))


def run(args: argparse.Namespace) -> None:
    print(f"{ITERATIONS} iterations on {args.chunks} chunks, median of {args.repeats}:\n")
    print_header("Workload", "Library", "Seconds", "kB an iteration", "Inertia")
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
    ):
        for workload in args.workloads:
            X = load(workload)
            start, chunks = (
                random_rows(X, WORKLOADS[workload].k),
                (tuple(map(len, np.array_split(X, args.chunks))), X.shape[1:]),
            )
            rows = da.map_blocks(_read_chunk, workload, args.chunks, chunks=chunks, meta=X[:0]).persist()
            wait(rows)
            for library in LIBRARIES:  # loads the kernels
                _fit(library, rows, start, FEW_ITERATIONS)
            calls = {name: partial(_time_fit, name, rows, start) for name in LIBRARIES}
            for library, runs in alternate(calls, args.repeats).items():
                # The difference from a short fit leaves out what is sent once, such as the labels.
                (model, sent), (_, sent_by_few) = runs[-1].result, _fit(library, rows, start, FEW_ITERATIONS)
                per_iteration = (sent - sent_by_few) / (model.n_iter_ - FEW_ITERATIONS)
                cost = inertia(X, model.cluster_centers_)
                print_row(
                    workload,
                    library,
                    figure(median_seconds(runs)),
                    f"{per_iteration / 1000:,.0f}",
                    f"{cost:.7g}",
                )
