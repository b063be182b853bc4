"""Seeding, restarts and refinement. No test here pins what a given seed draws."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import cluster

from gpukm import KMeans, kmeans_plusplus
from tests.support import judge
from tests.support.checks import assert_same_model
from tests.support.code_paths import cpu_path

pytestmark = pytest.mark.usefixtures("array_code")

X = np.random.default_rng(0).standard_normal((200, 4))


def blobs(n_rows, n_blobs, spread):
    rng = np.random.default_rng(n_blobs)
    return rng.random((n_blobs, 2))[rng.integers(n_blobs, size=n_rows)] + rng.normal(0, spread, (n_rows, 2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_plusplus_returns_distinct_rows_and_their_numbers(device, dtype):
    rows = X.astype(dtype)
    centers, numbers = kmeans_plusplus(rows, 4, random_state=1, device=device)
    assert_array_equal(centers, rows[numbers], strict=True)
    assert len(set(numbers)) == 4
    with cpu_path("off") as array_code:
        assert_array_equal(numbers, kmeans_plusplus(rows, 4, random_state=1, device=array_code)[1])


@pytest.mark.parametrize("n_local_trials", [None, 1, 500])
def test_plusplus_can_choose_every_row(n_local_trials):
    _, numbers = kmeans_plusplus(X, len(X), random_state=0, n_local_trials=n_local_trials)
    assert sorted(numbers) == list(range(len(X)))


def test_plusplus_numbers_rows_of_a_large_set_and_honours_weights():
    rows, weights = blobs(60_000, 5, 0.1), np.arange(60_000) % 7 == 3
    centers, numbers = kmeans_plusplus(rows, 20, sample_weight=weights, random_state=0)
    assert_array_equal(centers, rows[numbers])
    assert weights[numbers].all()


def test_plusplus_is_as_good_as_scikit_learns():
    rows = blobs(12_000, 40, 0.02)
    ours, theirs = (
        np.mean([judge.inertia(rows, seeder(rows, 40, random_state=seed)[0]) for seed in range(8)])
        for seeder in (kmeans_plusplus, cluster.kmeans_plusplus)
    )
    assert ours < 1.1 * theirs


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_seeds_differ(init):
    models = [KMeans(20, init=init, n_init=1, random_state=seed).fit(X) for seed in (1, 2)]
    assert models[0].inertia_ != models[1].inertia_


def test_random_start_draws_distinct_rows():
    assert KMeans(len(X), init="random", n_init=1, max_iter=1, random_state=0).fit(X).inertia_ == 0


def test_a_seed_leaves_the_global_generator_alone():
    np.random.seed(0)
    KMeans(20, random_state=3).fit(X)
    assert np.random.random() == np.random.RandomState(0).random()


def test_no_seed_means_the_global_generator():
    np.random.seed(0)
    assert_same_model(KMeans(20).fit(X), KMeans(20, random_state=np.random.RandomState(0)).fit(X))


def test_callable_start_is_called_ten_times_and_the_best_is_kept():
    starts = []

    def init(rows, n_clusters, random_state):
        starts.append(rows[random_state.choice(len(rows), n_clusters, replace=False)])
        return starts[-1]

    model = KMeans(6, init=init, random_state=0).fit(X.tolist())
    assert len(starts) == 10
    fits = [KMeans(6, init=start).fit(X) for start in starts]
    assert_same_model(model, min(fits, key=lambda fit: fit.inertia_))


def test_the_first_of_tied_restarts_is_kept():
    starts = iter([X[:3], X[:3][::-1]])
    model = KMeans(3, init=lambda *_, random_state: next(starts), n_init=2).fit(X)
    assert_same_model(model, KMeans(3, init=X[:3]).fit(X))


def test_restarts_of_a_given_start_warn_at_the_callers_line():
    with pytest.warns(RuntimeWarning, match="one start") as caught:
        KMeans(3, init=X[:3], n_init=5).fit(X)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("init", "meaning"), [("k-means++", True), ("random", False), (X[:9], False)])
def test_what_refine_auto_means(init, meaning):
    auto, explicit = (
        KMeans(9, init=init, n_init=1, refine=r, random_state=0).fit(X) for r in ("auto", meaning)
    )
    assert_same_model(auto, explicit)


def test_without_refinement_a_fit_is_lloyd_from_plusplus():
    model = KMeans(9, refine=False, random_state=5).fit(X)
    assert_same_model(model, KMeans(9, init=kmeans_plusplus(X, 9, random_state=5)[0]).fit(X))


@pytest.mark.heavy
def test_refinement_moves_a_centre_that_lloyd_cannot(device):
    rows = np.repeat([0, 100, 200, 300], 50)[:, None] + X[:, :1]
    stuck = [[-1], [1], [150], [300]]
    plain, refined = (
        KMeans(4, init=stuck, refine=refine, random_state=0, device=device).fit(rows)
        for refine in (False, True)
    )
    assert plain.inertia_ > 200_000
    assert sorted(np.rint(refined.cluster_centers_[:, 0] / 10)) == [0, 10, 20, 30]


def test_more_refinement_gives_less_inertia():
    rows = blobs(3000, 60, 0.015)
    none, some, more = (
        np.mean([KMeans(60, refine=refine, random_state=seed).fit(rows).inertia_ for seed in range(3)])
        for refine in (0, 1, 4)
    )
    assert some < none
    assert more <= 1.002 * some
