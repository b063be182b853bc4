"""Default fits with thousands to a million centres, beside e-means and hierarchical SuperKMeans."""

import argparse
from functools import partial

import numpy as np

from benchmarks.defaults import compare, workload
from benchmarks.measure import peak_memory, timed
from benchmarks.options import add_libraries, add_seeds
from benchmarks.report import figure, mebibytes

MILLION = "million"


def blobs(n_rows: int, n_features: int, k: int) -> tuple[np.ndarray, int]:
    """A thousand overlapping blobs, each of which gets many centres."""
    rng = np.random.default_rng(0)
    means = rng.standard_normal((1000, n_features), np.float32)
    X = rng.standard_normal((n_rows, n_features), np.float32)
    for part in np.array_split(X, n_rows // 2**16 + 1):
        part += means[rng.integers(len(means), size=len(part))]
    return X, k


JOBS = {
    "tokens-8192": partial(workload, "tokens", 8192),
    "patches-16384": partial(workload, "patches", 16384),
    "blobs-65536": partial(blobs, 4_000_000, 128, 65536),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workloads", nargs="+", choices=[*JOBS, MILLION], default=list(JOBS))
    add_libraries(parser, ["gpukm", "e-means", "SuperKMeans"])
    add_seeds(parser, default=1)


def _fit_a_million() -> None:
    from gpukm import KMeans

    X, k = blobs(8_000_000, 8, 1_000_000)
    model = KMeans(k, random_state=0, device="cpu")
    seconds, peak = timed(lambda: peak_memory(lambda: model.fit(X)))
    n_empty = k - len(np.unique(model.labels_))
    print(
        f"k={k:,} on {len(X):,} x {X.shape[1]}: {figure(seconds)} s, {model.n_iter_} iterations, "
        f"{n_empty} empty clusters, and a peak of {mebibytes(peak)} MiB "
        f"beyond the {mebibytes(X.nbytes)} MiB of X."
    )


def run(args: argparse.Namespace) -> None:
    if jobs := {name: JOBS[name] for name in args.workloads if name in JOBS}:
        compare(jobs, args.libraries, args.seeds)
    if MILLION in args.workloads:
        _fit_a_million()
