"""`fit_many` fits each problem as if it were alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpukm import KMeans, fit_many
from gpukm.algorithm import one_column
from gpukm.data import placement
from gpukm.data.shard import Shard
from tests.support import judge
from tests.support.code_paths import cpu_path


def problems(n_problems, n_rows, n_features):
    """A strided view, with problems of very different sizes, and weights of which some are zero."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_problems, n_features)) * 100.0 ** (np.arange(n_problems) % 4)[:, None]
    weights = rng.random((n_problems, n_rows))
    return X.astype(np.float32).swapaxes(0, 1), weights * (weights > 0.1)


def assert_same(fits, other, which=slice(None)):
    for name in ("centers", "labels", "inertia", "n_iter"):
        assert_array_equal(getattr(fits, name)[which], getattr(other, name))


@pytest.mark.parametrize(
    "shape", [(3, 40, 1), (3, 40, 3), pytest.param((3, 2100, 9), marks=pytest.mark.heavy)], ids=str
)
def test_results_are_exact_and_the_same_on_every_path(shape, device):
    X, weights = problems(*shape)
    fits = fit_many(X, 4, sample_weight=weights, random_state=0, device=device)
    new_rows = X[:, :9] + 1
    for b, (centers, predicted) in enumerate(zip(fits.centers, fits.predict(new_rows), strict=True)):
        assert_array_equal(fits.labels[b], judge.labels(X[b], centers))
        assert_array_equal(predicted, judge.labels(new_rows[b], centers))
        assert_allclose(fits.inertia[b], judge.inertia(X[b], centers, weights[b]), rtol=1e-12)
    with cpu_path("off"):
        assert_same(fits, fit_many(X, 4, sample_weight=weights, random_state=0, device="cpu"))


@pytest.mark.parametrize("shape", [(4, 100, 1), (4, 200, 2), (4, 2100, 2)], ids=str)
def test_a_problem_owes_nothing_to_the_others(shape, cpu, monkeypatch):
    X, weights = problems(*shape)
    X[2] = X[2].round(-4)  # fewer distinct rows than clusters
    with monkeypatch.context() as patch:
        patch.setattr(placement, "HOST_BLOCK_ROWS", 768)  # blocks end inside problems
        patch.setattr("gpukm.api.many.HOST_PART_ROWS", 3 * shape[1])
        together = fit_many(X, 40, sample_weight=weights, random_state=3)
        assert_array_equal(together.predict(X), together.labels)
    for b in range(len(X)):
        alone = fit_many(X[b : b + 1], 40, sample_weight=weights[b], random_state=3)
        assert_same(together, alone, slice(b, b + 1))


def test_each_problem_stops_by_itself_at_its_means(array_code):
    X, _ = problems(6, 300, 2)
    fits = fit_many(X, 5, tol=0, random_state=0)
    assert len(set(fits.n_iter.tolist())) > 1
    for rows, centers, labels in zip(X, fits.centers, fits.labels, strict=True):
        assert_array_equal(centers, np.float32([judge.mean(rows[labels == c]) for c in range(5)]))


def test_small_far_groups_and_lone_rows_get_centres(array_code):
    X = np.random.default_rng(0).normal(size=(4, 9000, 2))
    X[:, 1234] = 1e4
    assert (fit_many(X, 3, random_state=0).inertia < 20_000).all()
    distinct = np.arange(120.0).reshape(1, 60, 2) ** 3
    assert fit_many(distinct, 60, random_state=0).inertia == 0


def test_one_column_gets_the_optimum(array_code, monkeypatch):
    X, weights = problems(3, 700, 1)
    fits = fit_many(X, 6, sample_weight=weights)
    for b in range(3):
        assert_array_equal(fits.centers[b], KMeans(6).fit(X[b], sample_weight=weights[b]).cluster_centers_)
    monkeypatch.setattr(one_column, "MAX_VALUES", 400)
    sampled = fit_many(X, 6, sample_weight=weights, random_state=0)
    assert_allclose(sampled.inertia, fits.inertia, rtol=0.1)


def test_passes_do_not_grow_with_the_problems(array_code, monkeypatch):
    calls, blocks = [], Shard.blocks
    monkeypatch.setattr(Shard, "blocks", lambda *args, **options: calls.append(1) or blocks(*args, **options))
    counts = []
    for n_problems in (2, 50):
        calls.clear()
        fit_many(problems(1, 50, 2)[0].repeat(n_problems, axis=0), 4, random_state=0)
        counts.append(len(calls))
    assert counts[0] == counts[1] > 0


def test_bad_input_is_named(array_code):
    X, weights = problems(3, 10, 2)
    with pytest.raises(ValueError, match=r"X.reshape\(-1, 2\).*fit_many"):
        KMeans(2).fit(X)
    with pytest.raises(ValueError, match="problems, rows, columns"):
        fit_many(X[0], 2)
    with pytest.raises(ValueError, match="n_samples=10"):
        fit_many(X, 11)
    with pytest.raises(ValueError, match=r"must have shape \(3, 10\)"):
        fit_many(X, 2, sample_weight=weights.T)
    with pytest.raises(ValueError, match="all zero in problem 1"):
        fit_many(X, 2, sample_weight=weights * [[1], [0], [1]])
    fits = fit_many(X, 2)
    with pytest.raises(ValueError, match=r"shape \(3, rows, 2\)"):
        fits.predict(X[:2])
    X[1, 4, 0] = np.nan
    for call in (fits.predict, lambda X: fit_many(X, 2)):
        with pytest.raises(ValueError, match=r"(?s)NaN at row 14.*10 to each"):
            call(X)
