"""Exact labels for poor centres are still wrong, so these tests judge the centres beside scikit-learn's."""

import functools
from statistics import median

import numpy as np
import pytest
from sklearn import cluster
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import adjusted_rand_score

import gpukm
from benchmarks.awkward_data import MAKERS, cost, problem
from gpukm import KMeans, MiniBatchKMeans
from gpukm.algorithm.coreset import sample_size
from tests.support.checks import assert_same_model
from tests.support.code_paths import cpu_path

N_ROWS = 70_000
SEEDS = range(3)


@pytest.fixture(autouse=True)
def kernels():
    with cpu_path("on"):
        yield


@functools.cache
def case_of(name):
    """Another draw than the benchmark's, and too large to be sampled whole."""
    case = problem(name, N_ROWS, seed=1)
    assert len(case.X) > 2 * sample_size(case.X.shape[1], case.k)
    return case


def fitted_costs(kind, case):
    models = (kind(case.k, random_state=seed).fit(case.X, sample_weight=case.weights) for seed in SEEDS)
    return [cost(case, model.cluster_centers_) for model in models]


@functools.cache
def their_median(name):
    return median(fitted_costs(cluster.KMeans, case_of(name)))


@pytest.mark.parametrize("name", MAKERS)
def test_the_worst_default_fit(name):
    assert max(fitted_costs(KMeans, case_of(name))) < 1.1 * their_median(name)


@pytest.mark.parametrize("name", MAKERS)
def test_the_worst_mini_batch_fit(name):
    assert max(fitted_costs(MiniBatchKMeans, case_of(name))) < 1.15 * their_median(name)


@pytest.mark.parametrize("name", MAKERS)
def test_the_median_seeding(name):
    case = case_of(name)
    ours, theirs = (
        median(
            cost(case, seeder(case.X, case.k, sample_weight=case.weights, random_state=seed)[0])
            for seed in SEEDS
        )
        for seeder in (gpukm.kmeans_plusplus, cluster.kmeans_plusplus)
    )
    assert ours < 1.25 * theirs


@pytest.mark.parametrize("seed", SEEDS)
def test_sweep_and_consensus_give_a_bad_cell_its_own_centre(seed):
    X = case_of("one-bad-cell").X
    for centers in (
        gpukm.sweep(X, [5, 11], random_state=seed).centers[11],
        gpukm.consensus(X, 11, n_runs=3, random_state=seed).centers,
    ):
        assert X[X[:, 3].argmax()].tolist() in centers.tolist()


@pytest.mark.parametrize("seed", SEEDS)
def test_mini_batches_leave_no_cluster_empty(seed):
    case = case_of("cauchy")
    start = np.vstack([case.X[: case.k - 1], np.full(8, 1e9)])
    for model in (MiniBatchKMeans(case.k), MiniBatchKMeans(case.k, init=start, batch_size=50, tol=1.0)):
        assert len(set(model.set_params(random_state=seed).fit(case.X).labels_)) == case.k


@pytest.mark.parametrize("tol", [1e-4, 1e-2])
def test_rows_of_weight_zero_do_not_loosen_the_tolerance(device, tol):
    X = np.random.default_rng(0).random((200, 2))
    padded, weights = np.vstack([X, np.full((20, 2), -9999)]), np.repeat([1, 0], [200, 20])
    model = KMeans(5, init=X[:5], tol=tol, device=device).fit(padded, sample_weight=weights)
    model.labels_ = model.labels_[:200]
    assert model.n_iter_ > 2
    assert_same_model(model, KMeans(5, init=X[:5], tol=tol).fit(X))


def short_texts(rng, n_topics=5, n_each=1200, n_empty=200):
    """TF-IDF of texts of a dozen words, a third of them common to all topics."""
    topics = np.repeat(np.arange(n_topics), n_each)
    words = np.minimum(rng.zipf(1.3, (len(topics), 12)), 300) - 1
    words += 300 * (1 + topics[:, None]) * (rng.random(words.shape) > 1 / 3)
    counts = np.zeros((len(topics) + n_empty, 300 * (n_topics + 1)))
    np.add.at(counts, (np.arange(len(topics))[:, None], words), 1)
    return TfidfTransformer().fit_transform(counts), topics


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_empty_texts_do_not_swallow_the_topics(kind):
    X, topics = short_texts(np.random.default_rng(0))
    for seed in range(6):
        assert adjusted_rand_score(topics, kind(5, random_state=seed).fit(X).labels_[: len(topics)]) > 0.9


@pytest.mark.parametrize(("n_features", "batch_size"), [(2, 500), (8, 500), (8, 730), (100, 300)])
def test_a_sorted_stream_ends_with_a_centre_in_every_blob(n_features, batch_size):
    rng = np.random.default_rng(n_features)
    means = 12 * (np.arange(6)[:, None] + rng.random((6, n_features)) / 4)
    blobs = np.repeat(np.arange(6), 2000)
    X = means[blobs] + rng.standard_normal((len(blobs), n_features))
    model = MiniBatchKMeans(6, random_state=0)
    for start in 3 * list(range(0, len(X), batch_size)):
        model.partial_fit(X[start : start + batch_size])
    assert adjusted_rand_score(blobs, model.predict(X)) > 0.99
