"""BalancedKMeans keeps its limits, at the least cost for its centres."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linprog
from sklearn.utils import estimator_checks

import gpukm
from gpukm import BalancedKMeans, KMeans
from gpukm.backend.transport import Workspace
from tests.api.test_scikit_learn import EXPECTED_FAILURES
from tests.support import judge
from tests.support.code_paths import cpu_path

RNG = np.random.default_rng(0)
SKEWED = RNG.lognormal(size=(203, 2))
WEIGHTS = RNG.lognormal(size=203) * (RNG.random(203) < 0.9)
CASES = {
    "equal": (SKEWED, None, 6, {}),
    "least": (SKEWED, None, 6, {"size_min": 25}),
    "most": (SKEWED, None, 6, {"size_max": 45}),
    "both": (SKEWED, None, 20, {"size_min": 8, "size_max": 12}),
    "weighted": (SKEWED, WEIGHTS, 50, {"max_iter": 2}),
    "cosine": (np.vstack([SKEWED[1:] - 0.5, [0, 0]]), None, 5, {"metric": "cosine"}),
    "repeats": ((SKEWED // 2).astype(np.uint8), None, 9, {}),
    "weighted repeats": (SKEWED // 2, 1.0 + (WEIGHTS > 1), 7, {"size_min": 20, "size_max": 40}),
    "one row repeated": (np.ones((50, 12)), None, 7, {}),
    "outlier": (np.vstack([SKEWED, [1e3, 0]]), None, 4, {"tol": 0}),
}


def least_cost(costs, size_min, size_max):
    """The linear programme, whose optimum is a labelling."""
    n, k = costs.shape
    per_row, per_cluster = sparse.kron(sparse.eye(n), np.ones(k)), sparse.kron(np.ones(n), sparse.eye(k))
    limits = sparse.vstack([per_cluster, -per_cluster]), np.repeat([size_max, -size_min], k)
    return linprog(costs.ravel(), *limits, per_row, np.ones(n)).fun


def assert_cheapest(model, X, weights=None):
    n, k = len(X), model.n_clusters
    limits = model.size_min or 0, model.size_max or n
    if model.size_min is None and model.size_max is None:
        limits = n // k, -(-n // k)
    sizes = np.bincount(model.labels_, minlength=k)
    assert limits[0] <= sizes.min() and sizes.max() <= limits[1]
    costs = judge.squared_distances(X, model.cluster_centers_, model.metric)
    if model.metric == "cosine":
        costs *= X.any(axis=1)[:, None] / 2
    costs *= 1 if weights is None else weights[:, None]
    assert_allclose(
        [costs[np.arange(n), model.labels_].sum(), least_cost(costs, *limits)], model.inertia_, 1e-9
    )


@pytest.mark.parametrize("case", CASES)
def test_labels_are_the_cheapest_within_the_limits(case, cpu):
    X, weights, k, options = CASES[case]
    assert_cheapest(BalancedKMeans(k, random_state=0, **options).fit(X, sample_weight=weights), X, weights)


@pytest.mark.parametrize("case", ["both", "cosine", "weighted repeats"])
def test_every_path_gives_the_same_bits(case, device):
    X, weights, k, options = CASES[case]
    options = options | {"init": X[:k] + np.arange(k)[:, None] / 8, "max_iter": 2, "random_state": 0}
    model = BalancedKMeans(k, device=device, **options).fit(X, sample_weight=weights)
    predicted = model.predict(X)
    with cpu_path("off"):
        expected = BalancedKMeans(k, device="cpu", **options).fit(X, sample_weight=weights)
        assert_array_equal(predicted, expected.predict(X))
    for name in ("cluster_centers_", "labels_", "prices_", "inertia_"):
        assert_array_equal(getattr(model, name), getattr(expected, name))


def test_rows_may_be_in_files_in_dask_sparse_or_incomplete(array_code, tmp_path):
    np.save(tmp_path / "rows.npy", SKEWED)
    expected = BalancedKMeans(5, random_state=0).fit(SKEWED)
    for X in (gpukm.read(tmp_path / "rows.npy"), da.from_array(SKEWED, (120, 2)), [SKEWED[:9], SKEWED[9:]]):
        model = BalancedKMeans(5, random_state=0).fit(X)
        assert_array_equal(model.labels_, expected.labels_)
        assert_array_equal(np.asarray(model.predict(X)), expected.predict(SKEWED))
    assert_cheapest(BalancedKMeans(5, random_state=0).fit(sparse.csr_array(SKEWED)), SKEWED)
    model = BalancedKMeans(5, random_state=0, missing="skip").fit(np.vstack([[np.nan, 1], SKEWED]))
    assert_array_equal(model.labels_, [-1, *expected.labels_])


@pytest.mark.parametrize("case", ["equal", "most", "weighted repeats"])
def test_the_start_for_many_clusters_in_few_columns(case, array_code, monkeypatch):
    monkeypatch.setattr("gpukm.algorithm.limits.MIN_HALVED_CLUSTERS", 2)
    X, weights, k, options = CASES[case]
    assert_cheapest(BalancedKMeans(k, random_state=0, **options).fit(X, sample_weight=weights), X, weights)


def test_a_full_workspace_is_replaced(array_code, monkeypatch):
    new, sizes = Workspace.new, []
    monkeypatch.setattr(
        Workspace, "new", lambda k, n_entries: sizes.append(n_entries) or new(k, n_entries // 4)
    )
    assert_cheapest(BalancedKMeans(6, random_state=0).fit(SKEWED), SKEWED)
    assert 2 * sizes[0] in sizes


def test_prices_label_new_rows_and_survive_saving_and_aligning(array_code, tmp_path):
    model = BalancedKMeans(6, random_state=0).fit(SKEWED)
    new_rows = RNG.lognormal(size=(3000, 2))
    labels = (judge.squared_distances(new_rows, model.cluster_centers_) + model.prices_).argmin(axis=1)
    assert_array_equal(model.predict(new_rows), labels)
    assert np.count_nonzero(model.predict(SKEWED) != model.labels_) < 6
    model.save(tmp_path / "model.npz")
    assert_array_equal(gpukm.load(tmp_path / "model.npz").predict(new_rows), labels)
    aligned = gpukm.align(model, KMeans.from_centers(model.cluster_centers_[::-1]))
    assert_array_equal(aligned.predict(new_rows), 5 - labels)
    with pytest.raises(TypeError, match="no k-means with size limits"):
        model.to_sklearn()


def test_limits_that_do_not_bind_give_the_plain_fit(array_code):
    model = BalancedKMeans(4, size_min=1, random_state=0).fit(SKEWED)
    assert_array_equal(model.cluster_centers_, KMeans(4, random_state=0).fit(SKEWED).cluster_centers_)
    assert not model.prices_.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size_min": 26}, "can be at most 25"),
        ({"size_max": 25}, "must be at least 26"),
        ({"size_min": 9, "size_max": 8}, "is above size_max"),
        ({"size_max": 0.5}, "'size_max' parameter"),
        ({"n_clusters": 9000}, "at most 8,192"),
    ],
)
def test_impossible_limits_are_refused_before_any_row_is_read(options, message):
    with pytest.raises(ValueError, match=message):
        BalancedKMeans(**options).fit(np.full((203, 2), np.nan))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@estimator_checks.parametrize_with_checks(
    [BalancedKMeans(3)], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_estimator_checks(estimator, check, array_code):
    check(estimator)
