"""Many problems at once: sub-spaces beside faiss's product quantiser, and weighted columns beside ckwrap."""

import argparse
from functools import partial

import numpy as np

from benchmarks.libraries import use_avx512_blas
from benchmarks.measure import Timed, alternate, median_seconds, timed, workers
from benchmarks.options import add_clock
from benchmarks.report import figure, percent_change, print_header, print_row
from benchmarks.workloads import load

N_SUBSPACES, N_BITS = 48, 8
N_COLUMNS, N_VALUES, N_LEVELS = 4096, 768, 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(libraries=["gpukm", "faiss", "ckwrap"])
    add_clock(parser)


def _error(X: np.ndarray, centers: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> float:
    """Of the codes that a library returned, in float64."""
    problems = zip(X, centers, labels, weights, strict=True)
    return sum(
        np.square(rows - own[codes].astype(np.float64)).sum(axis=1) @ w for rows, own, codes, w in problems
    )


def _subspaces(library: str, clock: str, seed: int) -> Timed:
    X = load("tokens")
    parts = X.reshape(len(X), N_SUBSPACES, -1).swapaxes(0, 1)
    if library == "gpukm":
        import gpukm

        gpukm.fit_many(parts[:2, :20_000], 2**N_BITS, device="cpu")  # loads the kernels
        seconds, fits = timed(
            lambda: gpukm.fit_many(parts, 2**N_BITS, random_state=seed, device="cpu"), clock
        )
        centers, labels = fits.centers, fits.labels
    else:
        use_avx512_blas()
        import faiss

        quantizer = faiss.ProductQuantizer(X.shape[1], N_SUBSPACES, N_BITS)
        seconds, codes = timed(lambda: (quantizer.train(X), quantizer.compute_codes(X))[1], clock)
        centers, labels = (
            faiss.vector_to_array(quantizer.centroids).reshape(N_SUBSPACES, 2**N_BITS, -1),
            codes.T,
        )
    return Timed(seconds, _error(parts, centers, labels, np.ones(labels.shape)))


def _columns(library: str, clock: str, seed: int) -> Timed:
    """Model weights from the tokens workload, each with a generated importance."""
    X = load("tokens").ravel()[: N_COLUMNS * N_VALUES].reshape(N_COLUMNS, N_VALUES, 1).astype(np.float64)
    weights = np.random.default_rng(seed).exponential(size=(N_COLUMNS, N_VALUES))
    if library == "gpukm":
        import gpukm

        gpukm.fit_many(X[:400], N_LEVELS, sample_weight=weights[:400], device="cpu")  # loads the kernels
        seconds, fits = timed(lambda: gpukm.fit_many(X, N_LEVELS, sample_weight=weights, device="cpu"), clock)
        return Timed(seconds, _error(X, fits.centers, fits.labels, weights))
    from ckwrap import ckmeans

    pairs = list(zip(X[:, :, 0], weights, strict=True))
    seconds, results = timed(lambda: [ckmeans(values, N_LEVELS, weights=w) for values, w in pairs], clock)
    centers = np.array([result.centers for result in results])[:, :, None]
    return Timed(seconds, _error(X, centers, np.array([result.labels for result in results]), weights))


def run(args: argparse.Namespace) -> None:
    print(
        f"Seconds to fit and label, median of {args.repeats}, and gpukm's squared error beside the peer's:\n"
    )
    print_header("Job", "Peer", "gpukm, s", "Peer, s", "Speed-up", "Error")
    jobs = [
        (f"tokens as {N_SUBSPACES} sub-spaces of {2**N_BITS} codes", "faiss", _subspaces),
        (f"{N_COLUMNS:,} weighted columns of {N_VALUES} values, k={N_LEVELS}", "ckwrap", _columns),
    ]
    for title, peer, job in jobs:
        if peer not in args.libraries:
            continue
        with workers(["gpukm", peer]) as pool:
            both = alternate(
                {name: partial(pool[name].call, job, name, args.clock) for name in pool}, args.repeats
            ).values()
        ours, theirs = map(median_seconds, both)
        errors = [np.mean([each.result for each in runs]) for runs in both]
        print_row(
            title, peer, figure(ours), figure(theirs), f"{figure(theirs / ours)}x", percent_change(*errors)
        )
