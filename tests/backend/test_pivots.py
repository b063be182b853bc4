"""With many centres and no earlier pass, the CPU kernels skip those far from each row's pivot."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukm import KMeans
from gpukm.backend.cpu import search
from tests.support import judge
from tests.support.code_paths import cpu_path


@pytest.fixture
def searches(monkeypatch):
    """Whether each search by pivots went through."""
    outcomes, run = [], search._search_near_pivots

    def recording(*args):
        outcome = run(*args)
        outcomes.append(outcome is not None)
        return outcome

    monkeypatch.setattr(search, "_search_near_pivots", recording)
    with cpu_path("on"):
        yield outcomes


def flat_rows(n_rows, n_features):
    """Points of a grid in a plane, so that many distances tie."""
    rng = np.random.default_rng(n_features)
    return (rng.integers(300, size=(n_rows, 2)) @ rng.integers(-2, 3, (2, n_features))).astype(np.float32)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_features", [3, 10, 40])
def test_pivots_change_no_label(searches, n_features, metric):
    X = flat_rows(40_000, n_features) + 1
    model = KMeans.from_centers(X[:4500], metric=metric)
    order = judge.squared_distances(X[::200], model.cluster_centers_, metric).argsort(axis=1, kind="stable")
    assert_array_equal(model.predict(X)[::200], order[:, 0])
    assert_array_equal(model.nearest(X, 3)[0][::200], order[:, :3])
    assert searches == [True, True]


def test_the_bounds_from_pivots_serve_later_passes(searches):
    X = flat_rows(40_000, 3)
    model = KMeans(4200, init=X[:4200] + 0.25, max_iter=4).fit(X)
    assert searches[0]
    assert_array_equal(model.labels_[::40], judge.labels(X[::40], model.cluster_centers_))


def test_pivots_are_not_used_where_they_would_skip_little(searches):
    X = np.random.default_rng(0).standard_normal((33_000, 32), np.float32)
    KMeans.from_centers(X[:4096]).predict(X)
    assert searches == [False]


@pytest.mark.parametrize("row", [0, 33_333])
def test_a_nan_is_still_named(searches, row):
    X = flat_rows(40_000, 3)
    model = KMeans.from_centers(X[:4500])
    X[row, 1] = np.nan
    with pytest.raises(ValueError, match=f"NaN at row {row}, column 1"):
        model.predict(X)
