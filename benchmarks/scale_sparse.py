"""TF-IDF rows with 100,000 columns, beside scikit-learn. The text is generated from a mixture of topics."""

import argparse
import importlib
from functools import lru_cache, partial
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks.libraries import ITERATIONS, MODULES, random_rows
from benchmarks.measure import Timed, alternate, median_seconds, timed, workers
from benchmarks.options import add_seeds
from benchmarks.report import figure, percent_change, print_header, print_row

N_WORDS, N_TOPICS = 100_000, 200
FITS = ("lloyd", "defaults", "mini-batch")


class Corpus(NamedTuple):
    n_documents: int
    mean_length: int
    k: int


CORPORA = {
    "articles": Corpus(20_000, 200, 20),
    "abstracts": Corpus(50_000, 60, 100),
    "titles": Corpus(200_000, 10, 50),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workloads", nargs="+", choices=CORPORA, default=list(CORPORA))
    parser.add_argument("--fits", nargs="+", choices=FITS, default=FITS)
    parser.set_defaults(libraries=list(MODULES))
    add_seeds(parser, default=3)


@lru_cache(maxsize=1)
def tf_idf(name: str) -> Any:
    """Words follow Zipf's law. A third of a document's words are ranked by its topic, the rest by all."""
    rng, (n_documents, mean_length, _) = np.random.default_rng(0), CORPORA[name]
    documents = np.arange(n_documents).repeat(1 + rng.poisson(mean_length - 1, n_documents))
    ranks = (np.power(N_WORDS / 10, rng.random(len(documents))) * 10).astype(int) - 10
    shifts = rng.integers(N_WORDS, size=N_TOPICS)[rng.integers(N_TOPICS, size=n_documents)]
    words = rng.permutation(N_WORDS)[(ranks + shifts[documents] * (rng.random(len(ranks)) < 1 / 3)) % N_WORDS]
    counts = sparse.csr_matrix((np.ones(len(words)), (documents, words)), (n_documents, N_WORDS))
    return TfidfTransformer().fit_transform(counts)


def _time_fit(library: str, corpus: str, fit: str, seed: int) -> Timed:
    """The result is the inertia, and the iterations or steps."""
    X, k, module = tf_idf(corpus), CORPORA[corpus].k, importlib.import_module(MODULES[library])
    if fit == "lloyd":
        start = X[random_rows(np.arange(X.shape[0]), k)].toarray()
        model = module.KMeans(k, init=start, n_init=1, max_iter=ITERATIONS, tol=0)
    else:
        model = (module.KMeans if fit == "defaults" else module.MiniBatchKMeans)(k, random_state=seed)
    return timed(lambda: (model.fit(X).inertia_, getattr(model, "n_steps_", model.n_iter_)))


def run(args: argparse.Namespace) -> None:
    print(f"Median seconds, mean iterations and mean inertia over {args.seeds} runs:\n")
    print_header(
        "Corpus",
        "Rows",
        "Non-zeros a row",
        "k",
        "Fit",
        *(f"{name}, s (iterations)" for name in MODULES),
        "Speed-up",
        "Inertia difference",
    )
    with workers(MODULES) as pool:
        for corpus in args.workloads:
            X = tf_idf(corpus)
            pool["gpukm"].call(_time_fit, "gpukm", corpus, "lloyd", 0)  # loads the kernels
            for fit in args.fits:
                calls = {name: partial(pool[name].call, _time_fit, name, corpus, fit) for name in pool}
                both = alternate(calls, args.seeds).values()
                ours, theirs = map(median_seconds, both)
                cells = [
                    f"{figure(median_seconds(runs))} ({mean(run.result[1] for run in runs):.0f})"
                    for runs in both
                ]
                inertias = (mean(run.result[0] for run in runs) for runs in both)
                size = f"{X.shape[0]:,}", X.nnz // X.shape[0], CORPORA[corpus].k
                print_row(corpus, *size, fit, *cells, f"{figure(theirs / ours)}x", percent_change(*inertias))
