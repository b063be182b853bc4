"""Sparse rows give the result of their dense copy."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import gpukm
from gpukm import KMeans, MiniBatchKMeans
from tests import ROOT
from tests.support import judge
from tests.support.code_paths import cpu_path


def documents(n_rows=300, n_features=400, n_words=12, dtype=np.float64, seed=0):
    """Unit rows, many of which share no column, so that distances tie but for rounding."""
    rng = np.random.default_rng(seed)
    columns = rng.integers(n_features, size=(n_rows, n_words))
    X = sparse.csr_array(
        (rng.random(columns.size), columns.ravel(), np.arange(n_rows + 1) * n_words), (n_rows, n_features)
    )
    X.sum_duplicates()
    return sparse.csr_array(X / sparse.linalg.norm(X, axis=1)[:, None]).astype(dtype)


def fit_dense(model, X, weights=None):
    with cpu_path("off"):
        return type(model)(**model.get_params()).fit(X.toarray(), sample_weight=weights)


def assert_same_fit(model, expected):
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
    np.testing.assert_array_equal(model.labels_, expected.labels_, strict=True)
    assert model.n_iter_ == expected.n_iter_
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("dtype", "n_features", "weighted"),
    [(np.float64, 400, False), (np.float32, 403, True), (np.float64, 3001, True), (np.float64, 5, False)],
)
def test_fit_from_the_same_start_gives_the_dense_bits(cpu, metric, dtype, n_features, weighted):
    X = documents(n_features=n_features, n_words=30 if n_features > 1000 else 4, dtype=dtype)
    weights = np.random.default_rng(1).exponential(size=300) * (np.arange(300) % 7 > 0) if weighted else None
    model = KMeans(5, init=X[:5], metric=metric, device=cpu).fit(X, sample_weight=weights)
    assert_same_fit(model, fit_dense(model, X, weights))
    judge.assert_consistent(model, X.toarray(), weights)


@pytest.mark.parametrize("estimator", [KMeans(6), MiniBatchKMeans(6, batch_size=50, max_iter=3)], ids=type)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_seeded_fit_matches_dense(cpu, estimator, metric):
    X = documents()
    model = type(estimator)(**estimator.get_params() | {"random_state": 3, "metric": metric}).fit(X)
    assert_same_fit(model, fit_dense(model, X))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("centers", ["sparse", "dense"])
def test_queries_match_brute_force(cpu, metric, centers):
    X = sparse.vstack([documents(60, 2000), sparse.csr_array((2, 2000))])
    rows = X[:11].toarray()
    if centers == "dense":
        rows += np.random.default_rng(0).random(rows.shape) / 1e3
        rows[7] = rows[2]
    model = KMeans.from_centers(rows, metric=metric)
    squared = judge.squared_distances(X.toarray(), model.cluster_centers_, metric)
    distances = judge.distances(X.toarray(), model.cluster_centers_, metric)
    order = squared.argsort(axis=1, kind="stable")
    np.testing.assert_array_equal(model.predict(X), order[:, 0])
    labels, nearest = model.nearest(X, 4)
    np.testing.assert_array_equal(labels, order[:, :4])
    rtol = 0 if centers == "sparse" else 1e-13
    np.testing.assert_allclose(nearest, np.take_along_axis(distances, labels, 1), rtol=rtol)
    np.testing.assert_allclose(model.transform(X), distances, rtol=1e-9)
    expected = judge.inertia(X.toarray(), model.cluster_centers_, None, metric)
    assert model.score(X) == pytest.approx(-expected, rel=1e-13)


def test_a_column_far_from_zero_costs_no_digits(cpu):
    years = np.full((200, 1), 2000.0)
    X = sparse.hstack([years, documents(200, 3000, 40)], format="csr")
    model = KMeans(2, init=X[:2]).fit(X)
    assert np.count_nonzero(model.cluster_centers_, axis=1).max() > 1024
    judge.assert_consistent(model, X.toarray())


def test_empty_clusters_take_the_rows_that_dense_ones_take(cpu):
    X = documents(150, 4000, 40)
    # Unit rows are all equally far from this centre, but for rounding.
    start = np.zeros((4, 4001))
    start[:, -1] = [1, 50, 60, 70]
    start[0, :-1] = 1e-30
    X.resize(150, 4001)
    model = KMeans(4, init=start, max_iter=1).fit(X)
    assert_same_fit(model, fit_dense(model, X))


def test_array_code_and_kernels_agree_on_wide_rows():
    X, fits = documents(400, 6000, 40, np.float32), []
    for kernels in ("off", "on"):
        with cpu_path(kernels):
            model = KMeans(3, random_state=0).fit(X)
            fits.append((model.inertia_, model.cluster_centers_, *model.nearest(X.astype(float), 2)))
    np.testing.assert_equal(*fits)


def shuffled_with_duplicates(X):
    """The same matrix, with each value stored as two halves and the columns of a row in any order."""
    coo = X.tocoo()
    rows, columns, halves = np.tile(coo.row, 2), np.tile(coo.col, 2), np.tile(coo.data / 2, 2)
    order = np.lexsort([np.random.default_rng(0).random(len(rows)), rows])
    return sparse.csr_matrix((halves[order], columns[order], 2 * X.indptr), X.shape)


def with_int64_indices(X):
    return sparse.csr_array((X.data, X.indices.astype(np.int64), X.indptr.astype(np.int64)), X.shape)


FORMS = {
    "messy": shuffled_with_duplicates,
    "int64": with_int64_indices,
    "csc": sparse.csc_matrix,
    "coo": sparse.coo_array,
    "lil": sparse.lil_array,
    "shards": lambda X: [X[:0], X[:100], X[100:101].toarray(), X[101:].tocsc()],
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_matrix_changes_nothing(cpu, form):
    X = documents()
    model = KMeans(4, random_state=0)
    assert_same_fit(model.fit(FORMS[form](X)), fit_dense(model, X))


def test_the_callers_matrix_is_left_as_it_was(cpu):
    X = shuffled_with_duplicates(documents())
    before = [part.copy() for part in (X.data, X.indices, X.indptr)]
    KMeans(4, random_state=0, metric="cosine").fit(X).transform(X)
    np.testing.assert_equal([X.data, X.indices, X.indptr], before)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_counts_with_exact_ties(cpu, dtype):
    X = (documents(n_words=3) * 9).ceil().astype(dtype)
    model = KMeans(8, init=X[:8]).fit(X)
    assert_same_fit(model, fit_dense(model, X))


def test_a_matrix_with_no_values(cpu):
    model = KMeans(1).fit(sparse.csr_array((5, 9)))
    assert model.inertia_ == 0
    assert not model.cluster_centers_.any()


def test_memory_limit_changes_no_bit(cpu):
    X = documents(20_000, 50, 3)
    whole = KMeans(3, init=X[:3], max_iter=4).fit(X)
    model = KMeans(3, init=X[:3], max_iter=4, memory_limit="12MB").fit(X)
    assert_same_fit(model, whole)


def test_wide_rows_are_never_made_dense(cpu):
    X = documents(3000, 100_000, 10)
    KMeans(2, random_state=0, max_iter=2).fit(X[:50])  # loads the kernels
    tracemalloc.start()
    KMeans(4, random_state=0, max_iter=3, refine=False).fit(X).nearest(X, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(X.shape) / 20


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_bad_value_is_named_by_row_and_column(cpu, metric):
    X = documents()
    model = KMeans(2, metric=metric).fit(X)
    X.data[-1] = np.nan
    for call in (model.fit, model.predict, model.transform):
        with pytest.raises(ValueError, match=f"NaN at row 299, column {X.indices[-1]}"):
            call(X)


def test_a_column_index_out_of_range_is_refused():
    X = documents()
    X.indices[-1] = 400
    with pytest.raises(ValueError, match="damaged sparse matrix"):
        KMeans(2).fit(X)


def test_a_cuda_device_is_refused():
    with pytest.raises(ValueError, match="Sparse input runs on the CPU only"):
        KMeans(2, device="cuda:0").fit(documents())


def test_steps_and_kmeans_plusplus_take_sparse_rows(array_code):
    X = documents()
    centers, rows = gpukm.kmeans_plusplus(X, 4, random_state=0)
    np.testing.assert_array_equal(centers, X[rows].toarray())
    *_, last = gpukm.steps(X, centers)
    np.testing.assert_array_equal(last.labels, judge.labels(X.toarray(), last.centers))


def test_a_small_job_compiles_nothing(monkeypatch):
    monkeypatch.delenv("GPUKM_KERNELS", raising=False)
    script = (
        "import sys, gpukm, scipy.sparse\n"
        "X = scipy.sparse.random_array((500, 5000), density=0.005, random_state=0)\n"
        "gpukm.KMeans(8).fit(X).predict(X)\n"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
