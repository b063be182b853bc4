"""Small cases whose answers can be worked by hand. Data is one column unless it is written as rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

import gpukm
from gpukm import KMeans
from tests.support import judge

pytestmark = pytest.mark.filterwarnings("error")

EXAMPLE = np.transpose(
    [
        [12, 20, 28, 18, 29, 33, 24, 45, 45, 52, 51, 52, 55, 53, 55, 61, 64, 69, 72],
        [39, 36, 30, 52, 54, 46, 55, 59, 63, 70, 66, 63, 58, 23, 14, 8, 19, 7, 24],
    ]
)
EXAMPLE_START = [(26, 16), (68, 42), (55, 76)]
EXAMPLE_STEPS = [
    (EXAMPLE_START, "0000202222222101111"),
    ([(27.6667, 36.1667), (63.8, 16.2), (44.125, 61)], "0000200222222111111"),
    ([(22.5, 43), (62.3333, 15.8333), (47, 61.8571)], "0000000222222111111"),
    ([(23.4286, 44.5714), (62.3333, 15.8333), (50, 63.1667)], "0000000222222111111"),
]


def column(values, dtype=np.float64):
    return np.asarray(values, dtype)[:, None]


def fit_from(start, X, device, weights=None, **params):
    return KMeans(len(start), init=column(start), device=device, **params).fit(X, sample_weight=weights)


def centers_of(model):
    return model.cluster_centers_.ravel().tolist()


def test_worked_example_step_by_step(device):
    steps = list(gpukm.steps(EXAMPLE, EXAMPLE_START, device=device))
    for step, (centers, labels) in zip(steps, EXAMPLE_STEPS, strict=True):
        assert_allclose(step.centers, centers, atol=5e-5)
        assert "".join(map(str, step.labels)) == labels
    assert steps[-1].inertia == pytest.approx(1624.428571)


def test_worked_example_fit(device):
    model = KMeans(3, init=EXAMPLE_START, device=device).fit(EXAMPLE)
    assert_allclose(model.cluster_centers_, EXAMPLE_STEPS[-1][0], atol=5e-5)
    assert (model.n_iter_, model.inertia_) == (4, pytest.approx(1624.428571))


def test_worked_example_distances(device):
    distances = KMeans.from_centers(EXAMPLE_START, device=device).transform(EXAMPLE[[0, 4]])
    assert_allclose(distances, [[26.925824, 56.080300, 56.727418], [38.118237, 40.804412, 34.058773]])


def test_cancellation(device):
    half = np.array([50000, 50000.25, 50002, 50002.25])
    X = column([*half, *-half], np.float32)
    assert fit_from(X[::2, 0], X, device).inertia_ == 0.125


@pytest.mark.heavy
@pytest.mark.parametrize("n_rows", [300_000, pytest.param(20_000_000, marks=pytest.mark.slow)])
def test_long_sums(device, n_rows):
    X = column(np.repeat([3, 9], [n_rows, 1000]), np.float32)
    assert sorted(centers_of(KMeans(2, random_state=0, device=device).fit(X))) == [3, 9]
    assert centers_of(fit_from([0, 1], X / 10, device)) == (X[[0, -1], 0] / 10).tolist()


def test_no_data_value(device):
    model = fit_from([1, 11, -3.4e38], column([1, 2, 11, 12, -3.4e38], np.float32), device)
    assert centers_of(model) == [1.5, 11.5, np.float32(-3.4e38)]
    assert model.inertia_ == 1


@pytest.mark.heavy
def test_half_precision_sums_do_not_overflow(device):
    model = KMeans(2, random_state=0, device=device).fit(column(np.repeat([300, 400], 70_000), np.float16))
    assert sorted(centers_of(model)) == [300, 400]


def test_values_whose_squares_overflow_are_refused(device):
    with pytest.raises(ValueError, match=r"2e\+200 at row 1, column 0, too large"):
        KMeans(2, device=device).fit(column([1, 2e200, 3e200]))


@pytest.mark.slow
@pytest.mark.heavy
def test_more_values_than_an_int32_counts(device):
    X = np.zeros((8_400_000, 256), np.uint8)
    X[-1000:] = 200
    model = KMeans(2, init=X[[0, -1]] // 2, device=device).fit(X)
    assert_array_equal(np.flatnonzero(model.labels_), np.arange(len(X) - 1000, len(X)))
    assert_array_equal(model.cluster_centers_, X[[0, -1]])


@pytest.mark.slow
@pytest.mark.heavy
def test_more_pairs_than_an_int32_counts(device):
    values = np.arange(70_000) % 32768
    model = fit_from(np.arange(32768), column(values, np.float32), device, memory_limit="500MB")
    assert_array_equal(model.labels_, values)


@pytest.mark.parametrize(
    "width", [1, 3, 15, 17, 129, *(pytest.param(d, marks=pytest.mark.heavy) for d in (1537, 4096))]
)
def test_odd_widths(device, width):
    groups = np.arange(21) % 3
    X = (100 * groups[:, None] + np.random.default_rng(0).random((21, width))).astype(np.float32)
    model = KMeans(3, init=X[:3], device=device).fit(X)
    assert_array_equal(model.labels_, groups)
    assert_allclose(model.cluster_centers_, X.reshape(7, 3, width).mean(axis=0, dtype=float), rtol=1e-7)


def test_one_cluster(device):
    model = KMeans(1, random_state=0, device=device).fit(EXAMPLE)
    assert_array_equal(model.cluster_centers_, [judge.mean(EXAMPLE)])


@pytest.mark.parametrize("n_rows", [1, 2, pytest.param(19, marks=pytest.mark.heavy)])
def test_a_cluster_for_every_row(device, n_rows):
    model = KMeans(n_rows, random_state=0, device=device).fit(EXAMPLE[:n_rows])
    assert_array_equal(model.cluster_centers_[model.labels_], EXAMPLE[:n_rows])


def test_labels_do_not_lag_behind_centres(device):
    model = fit_from([0, 2], column([0, 2, 3, 10]), device, max_iter=1)
    assert (centers_of(model), model.labels_.tolist(), model.inertia_) == ([0, 5], [0, 0, 1, 1], 33)


def test_empty_cluster_is_refilled(device):
    model = fit_from([0.5, 10.5, 500], column([0, 1, 10, 11]), device)
    assert (set(model.labels_), model.inertia_) == ({0, 1, 2}, 0.5)


@pytest.mark.parametrize("max_iter", range(1, 7))
def test_labels_are_fresh_after_a_refill(device, max_iter):
    X = column([0, 0, 4, 4, 9])
    with pytest.warns(ConvergenceWarning):
        model = fit_from([100] * 4, X, device, max_iter=max_iter)
    judge.assert_consistent(model, X)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_too_few_distinct_rows(device, init):
    model = KMeans(5, init=init, n_init=1, tol=0, max_iter=10**9, random_state=0, device=device)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(3\)") as caught:
        model.fit(column([1, 5, 9] * 40))
    assert (len(caught), model.inertia_) == (1, 0)
    assert model.n_iter_ <= 3


def test_weighted_inertia(device):
    X, weights = column([0, 4]), [3, 1]
    model = KMeans(1, random_state=0, device=device).fit(X, sample_weight=weights)
    assert (centers_of(model), model.inertia_, model.score(X, sample_weight=weights)) == ([1], 12, -12)


def test_weighted_refill(device):
    assert centers_of(fit_from([2, 90], column([2, 6]), device, [5, 0.25])) == [2, 6]


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("seed", range(3))
def test_rows_without_weight_are_never_seeds(device, init, seed):
    model = KMeans(2, init=init, n_init=1, random_state=seed, device=device)
    assert sorted(centers_of(model.fit(column([0, 4, 1000]), sample_weight=[1, 1, 0]))) == [0, 4]


@pytest.mark.heavy
def test_rare_far_rows(device):
    X = column(np.repeat([0, 1000], [1_000_000, 5]))
    assert sorted(centers_of(KMeans(2, random_state=0, device=device).fit(X))) == [0, 1000]


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(5))
def test_no_cluster_is_missed(device, seed):
    grid = 100 * np.indices((5, 5)).reshape(2, -1).T
    X = grid.repeat(40, axis=0) + np.random.default_rng(seed).standard_normal((1000, 2))
    centers = KMeans(25, random_state=seed, device=device).fit(X).cluster_centers_
    assert judge.distances(grid, centers).min(axis=1).max() < 1


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(3))
def test_best_restart_is_kept(device, seed):
    X = np.array([(0, 0), (0, 1), (10, 0), (10, 1)])
    model = KMeans(2, init="random", n_init=30, random_state=seed, device=device).fit(X)
    assert (model.inertia_, model.score(X)) == (1, -1)
    assert_array_equal(model.predict(X), model.labels_)


def test_tie_goes_to_the_lowest_index(device):
    model = KMeans.from_centers([(0, 0), (6, 8)], device=device)
    assert (model.transform([(3, 4)]).tolist(), model.predict([(3, 4)]).tolist()) == ([[5, 5]], [0])


def test_empty_blocks(device):
    X = np.random.default_rng(0).random((20, 2))
    blocks, whole = (
        KMeans(3, init=X[:3], device=device).fit(rows) for rows in (np.split(X, [0, 7, 7, 8]), X)
    )
    assert_array_equal(blocks.cluster_centers_, whole.cluster_centers_)
    assert_array_equal(blocks.labels_, whole.labels_)


def test_cosine(device):
    rows = [[1.0, 0], [50, 0], [0, 2], [0, 70]]
    X = np.array(rows)
    model = KMeans(2, metric="cosine", random_state=0, device=device).fit(X)
    assert (sorted(model.cluster_centers_.tolist()), model.inertia_) == ([[0, 1], [1, 0]], 0)
    assert X.tolist() == rows


def test_cosine_ignores_rows_without_direction(device):
    X = np.array([[0.0, 0], [3, 4], [0, 0], [-2, 0]])
    model = KMeans(2, init=[[-1, 0], [0, 1]], metric="cosine", device=device).fit(X)
    assert_allclose(model.cluster_centers_, [[-1, 0], [0.6, 0.8]])
    assert model.labels_.tolist() == model.predict(X).tolist() == [0, 1, 0, 0]
    assert model.transform(X[:1]).tolist() == [[1, 1]]


def test_cosine_centre_stays_where_its_rows_cancel(device):
    model = KMeans(1, init=[[0, 1]], metric="cosine", device=device).fit([[2, 0], [-5, 0]])
    assert (centers_of(model), model.inertia_) == ([0, 1], 2)
