"""Equal sizes, beside k-means-constrained, faiss's balanced e-means and the fit without limits."""

import argparse
from functools import partial

import numpy as np

from benchmarks.libraries import use_avx512_blas
from benchmarks.measure import Timed, alternate, median_seconds, timed, workers
from benchmarks.options import add_clock, add_libraries
from benchmarks.report import figure, print_header, print_row
from benchmarks.workloads import WORKLOADS, load

SMALL_JOB = "small"  # 20,000 x 3 standard normal rows in 50 groups


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_libraries(parser, ["gpukm", "unlimited", "k-means-constrained", "faiss"])
    add_clock(parser)
    jobs = [SMALL_JOB, *WORKLOADS]
    parser.add_argument(
        "--workloads", nargs="+", choices=jobs, default=[SMALL_JOB, "pixels", "cities", "tokens"]
    )


def _fitter(library: str, k: int, seed: int):
    """A function from rows to centres and labels."""
    if library == "faiss":
        use_avx512_blas()
        from faiss.contrib.e_means import NumpyEmeansBalanced

        def fit_faiss(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            model, rows = NumpyEmeansBalanced(X.shape[1], k, seed=seed), X.astype(np.float32, copy=False)
            return model.train(rows)[0], next(
                each for each in model.assign(rows) if each.dtype.kind == "i"
            ).ravel()

        return fit_faiss

    def fit(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if library == "k-means-constrained":
            from k_means_constrained import KMeansConstrained

            limits = {"size_min": len(X) // k, "size_max": -(-len(X) // k)}
            model = KMeansConstrained(k, n_init=1, random_state=seed, **limits)
        else:
            import gpukm

            kind = gpukm.BalancedKMeans if library == "gpukm" else gpukm.KMeans
            model = kind(k, random_state=seed, device="cpu")
        return model.fit(X).cluster_centers_, model.labels_

    return fit


def _measure(library: str, workload: str, clock: str, seed: int) -> Timed:
    if workload == SMALL_JOB:
        X, k = np.random.default_rng(0).normal(size=(20_000, 3)), 50
    else:
        X, k = load(workload), WORKLOADS[workload].k
    _fitter(library, 8, seed)(X[:: len(X) // 2000])  # imports the library, and loads its kernels
    seconds, (centers, labels) = timed(partial(_fitter(library, k, seed), X), clock)
    pieces = zip(np.array_split(X, 64), np.array_split(labels, 64), strict=True)
    inertia = sum(np.square(rows - centers[own].astype(np.float64)).sum() for rows, own in pieces)
    return Timed(seconds, (inertia, np.bincount(labels, minlength=k)))


def run(args: argparse.Namespace) -> None:
    print(
        f"Equal sizes. Seconds by {args.clock}, median of {args.repeats}; the rest is from the first seed:\n"
    )
    print_header("Workload", "Library", "Seconds", "Inertia", "Sizes")
    with workers(args.libraries) as pool:
        for workload in args.workloads:
            # k-means-constrained builds a flow with an arc for each row and centre.
            names = [name for name in pool if workload == SMALL_JOB or name != "k-means-constrained"]
            calls = {name: partial(pool[name].call, _measure, name, workload, args.clock) for name in names}
            for name, runs in alternate(calls, args.repeats).items():
                inertia, sizes = runs[0].result
                extremes = f"{sizes.min():,} to {sizes.max():,}"
                print_row(workload, name, figure(median_seconds(runs)), f"{inertia:.6g}", extremes)
