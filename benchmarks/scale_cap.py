"""A default fit of a file over four times the memory that its process may allocate (Linux).

The cap is RLIMIT_DATA. It counts all that the process allocates, but not the system's file cache.
"""

import argparse
import resource
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np

from benchmarks.libraries import estimator
from benchmarks.measure import Worker, timed
from benchmarks.options import positive_int
from benchmarks.report import figure, mebibytes, print_header, print_row

N_FEATURES, N_CLUSTERS, BLOCK_ROWS = 256, 64, 1 << 15
FILE_TO_CAP = 4.25


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cap", type=positive_int, default=768, help="in MiB")
    parser.add_argument("--folder", help="where to write the file; the default is the temporary folder")


def _write_blobs(path: Path, n_blocks: int) -> None:
    rng = np.random.default_rng(0)
    centers = rng.random((N_CLUSTERS, N_FEATURES), np.float32)
    with path.open("wb") as file:
        for _ in range(n_blocks):
            noise = rng.random((BLOCK_ROWS, N_FEATURES), np.float32)
            file.write(noise + centers[rng.integers(N_CLUSTERS, size=BLOCK_ROWS)])


def _fit_under_cap(path: Path, shape: tuple[int, int], reader: str, cap: int) -> list[object]:
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    if reader == "HDF5":
        file = h5py.File(path.with_suffix(".h5"), "w")
        X = file.create_dataset("X", shape, np.float32, external=str(path))
    else:
        X = np.memmap(path, np.float32, "r", shape=shape)
    try:
        np.empty(cap, np.uint8)
    except MemoryError:
        seconds, model = timed(lambda: estimator("gpukm", N_CLUSTERS, random_state=0).fit(X))
        return [figure(seconds), model.n_iter_, repr(model.inertia_)]
    raise RuntimeError("this system does not enforce RLIMIT_DATA")


def run(args: argparse.Namespace) -> None:
    cap = args.cap << 20
    n_blocks = round(FILE_TO_CAP * cap / (4 * N_FEATURES * BLOCK_ROWS))
    shape = n_blocks * BLOCK_ROWS, N_FEATURES
    print(f"{shape[0]:,} x {N_FEATURES} float32 blobs, k={N_CLUSTERS}. Times include loading the kernels.\n")
    print_header("Reader", "File, MiB", "Cap, MiB", "Seconds", "Iterations", "Inertia")
    with TemporaryDirectory(dir=args.folder) as folder:
        path = Path(folder, "rows.float32")
        _write_blobs(path, n_blocks)
        for reader in ("Memory map", "HDF5"):
            with Worker() as worker:
                cells = worker.call(_fit_under_cap, path, shape, reader, cap)
            print_row(reader, mebibytes(path.stat().st_size), mebibytes(cap), *cells)
