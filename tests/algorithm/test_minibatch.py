"""MiniBatchKMeans: its parameters, its running means and `partial_fit`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import cluster
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpukm
from gpukm import KMeans, MiniBatchKMeans
from tests.support import judge
from tests.support.code_paths import cpu_path

RNG = np.random.default_rng(0)
CORNERS = np.array([[10.0, 0, 0], [0, 10, 0], [0, 0, 10], [-7, -7, -7]])
X = (CORNERS[RNG.integers(4, size=1200)] + RNG.normal(size=(1200, 3))).astype(np.float32)
WEIGHTS = RNG.exponential(size=1200) * (RNG.random(1200) < 0.9)
UNEQUAL_TO_REPEATS = "a weight of 2 and a repeated row lead to different random draws"


def column(*values):
    return np.array(values, float)[:, None]


def state(model):
    return {name: value for name, value in vars(model).items() if name.endswith("_") and name != "device_"}


@parametrize_with_checks(
    [MiniBatchKMeans(3, batch_size=16, max_iter=3)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": UNEQUAL_TO_REPEATS for kind in ("dense", "sparse")
    },
)
def test_estimator_checks(estimator, check, array_code):
    check(estimator)


def test_it_has_scikit_learns_parameters_and_attributes(array_code):
    theirs = cluster.MiniBatchKMeans()
    assert MiniBatchKMeans().get_params().items() >= theirs.get_params().items()
    public = {name for name in state(theirs.fit(X)) if not name.startswith("_")}
    assert state(MiniBatchKMeans().fit(X)).keys() >= public


@pytest.mark.parametrize(
    ("metric", "weights"),
    [("euclidean", None), ("euclidean", WEIGHTS), ("cosine", WEIGHTS)],
    ids=["plain", "weighted", "cosine"],
)
def test_every_path_gives_the_same_bits(device, metric, weights):
    model = MiniBatchKMeans(
        6, batch_size=200, max_iter=1, metric=metric, random_state=0, reassignment_ratio=0.9
    )
    with cpu_path("off"):
        expected = clone(model).set_params(device="cpu").fit(X, sample_weight=weights).partial_fit(X[:70])
    model.set_params(device=device).fit(X, sample_weight=weights)
    judge.assert_consistent(model, X, weights)
    np.testing.assert_equal(state(model.partial_fit(X[:70])), state(expected))


@pytest.mark.parametrize("init", ["k-means++", "random", CORNERS + 2, lambda X, k, random_state: CORNERS])
def test_it_comes_close_to_the_full_fit(cpu, init):
    n_init = 20 if isinstance(init, str) else 1
    model = MiniBatchKMeans(4, init=init, n_init=n_init, batch_size=100, random_state=0).fit(X)
    assert model.inertia_ < 1.01 * KMeans(4, init=CORNERS).fit(X).inertia_


@pytest.mark.parametrize("batch_size", [256, 1024])
def test_weights_count(cpu, batch_size):
    rows, weights = np.repeat(column(0, 10), [990, 10], axis=0), np.repeat([1, 99], [990, 10])
    model = MiniBatchKMeans(1, batch_size=batch_size, random_state=0).fit(rows, sample_weight=weights)
    assert model.cluster_centers_.item() == pytest.approx(5, abs=0.4)


def test_rows_without_weight_are_never_drawn(array_code):
    rows, weights = np.repeat(column(0, 4, 1000), 50, axis=0), np.repeat([1, 1, 0], 50)
    model = MiniBatchKMeans(2, batch_size=10, random_state=0).fit(rows, sample_weight=weights)
    assert sorted(model.cluster_centers_.ravel()) == [0, 4]


def test_weights_of_one_change_nothing(array_code):
    model = MiniBatchKMeans(5, batch_size=50, init_size=200, random_state=0)
    np.testing.assert_equal(state(clone(model).fit(X, sample_weight=np.ones(1200))), state(model.fit(X)))


def test_a_batch_of_all_rows_is_lloyd(array_code):
    model, full = MiniBatchKMeans(5, init=X[:5], batch_size=1200).fit(X), KMeans(5, init=X[:5], tol=0).fit(X)
    np.testing.assert_array_equal(model.cluster_centers_, full.cluster_centers_)
    np.testing.assert_array_equal(model.cluster_weights_, np.bincount(full.labels_))
    assert model.n_iter_ == model.n_steps_ == full.n_iter_


def test_each_stopping_rule(array_code):
    def steps(**parameters):
        model = MiniBatchKMeans(4, batch_size=100, max_iter=10, random_state=0, **parameters).fit(X)
        assert model.n_iter_ == -(-model.n_steps_ // 12)
        return model.n_steps_

    assert steps(max_no_improvement=None) == 120
    assert steps(max_no_improvement=None, tol=1e-3) < 120
    assert steps(max_no_improvement=1) < steps(max_no_improvement=10) < 120


def test_a_chance_pause_in_the_cost_does_not_end_a_fit_that_has_seen_few_rows():
    rows = np.random.default_rng(0).lognormal(size=(50_000, 4))
    for seed in range(5):
        model = MiniBatchKMeans(20, batch_size=500, max_no_improvement=1, random_state=seed).fit(rows)
        assert model.n_samples_seen_ >= 20 * 1000


def test_without_labels_the_inertia_is_estimated(array_code):
    model = MiniBatchKMeans(4, batch_size=100, random_state=0).fit(X, sample_weight=WEIGHTS)
    labels, inertia = model.labels_, model.inertia_
    np.testing.assert_array_equal(
        model.set_params(compute_labels=False).fit_predict(X, None, WEIGHTS), labels
    )
    assert not hasattr(model, "labels_")
    assert model.inertia_ == pytest.approx(inertia, rel=0.15)


@pytest.mark.parametrize(("ratio", "n_used"), [(0, 3), (0.01, 4)])
def test_a_starved_centre_is_reassigned(cpu, ratio, n_used):
    start = np.vstack([CORNERS[:3], [500, 500, 500]])
    model = MiniBatchKMeans(4, init=start, batch_size=100, reassignment_ratio=ratio, random_state=0)
    assert len(set(clone(model).fit(X).labels_)) == n_used
    for batch in np.split(X, 12):
        model.partial_fit(batch)
    assert len(set(model.labels_)) == n_used


def test_a_reassigned_centre_wins_rows_among_many_columns(array_code):
    rows = np.random.default_rng(0).standard_normal((3000, 200))
    start = np.vstack([np.zeros(200), rows[:4]])
    model = MiniBatchKMeans(5, init=start, batch_size=300, random_state=0).fit(rows)
    assert np.bincount(model.labels_).min() > 10


def test_a_light_centre_that_serves_far_rows_stays(array_code):
    rows = np.vstack([X, np.full((2, 3), 1000, np.float32)])
    model = MiniBatchKMeans(5, init=np.vstack([CORNERS, rows[-1]]), random_state=0).partial_fit(rows)
    assert model.cluster_weights_[4] < model.reassignment_ratio * model.cluster_weights_.max()
    np.testing.assert_array_equal(model.cluster_centers_[4], rows[-1])


def test_partial_fit_keeps_weighted_running_means(device):
    model = MiniBatchKMeans(2, init=column(0, 100), device=device)
    model.partial_fit(column(1, 3, 90), sample_weight=[3, 1, 2])
    np.testing.assert_array_equal(model.cluster_centers_, column(1.5, 90))
    model.partial_fit(column(9), sample_weight=[12])  # fewer rows than centres
    np.testing.assert_array_equal(model.cluster_centers_, column(7.125, 90))
    np.testing.assert_array_equal(model.cluster_weights_, [16, 2])
    assert (model.n_steps_, model.n_samples_seen_, model.inertia_) == (2, 4, 12 * 1.875**2)


def test_a_far_start_costs_the_first_mean_no_digits(cpu):
    model = MiniBatchKMeans(1, init=column(-3.4e38)).partial_fit(column(1, 2))
    assert model.cluster_centers_.item() == 1.5


def test_cosine_centre_is_the_direction_of_all_its_unit_rows(cpu):
    model, rows = MiniBatchKMeans(1, metric="cosine"), X.astype(np.float64)
    for batch in (rows[:5], np.zeros((3, 3)), rows[5:]):
        model.partial_fit(batch)
    direction = judge.points(judge.points(rows, "cosine").sum(axis=0, keepdims=True), "cosine")
    np.testing.assert_allclose(model.cluster_centers_, direction, rtol=1e-12)


def test_partial_fit_after_fit_weighs_a_batch_against_the_rows_seen(array_code):
    model = MiniBatchKMeans(1, batch_size=10, random_state=0).fit(np.zeros((100, 1)), sample_weight=3)
    assert model.cluster_weights_.item() == pytest.approx(3 * model.n_samples_seen_)
    model.partial_fit(column(8), sample_weight=[3 * model.n_samples_seen_])
    assert model.cluster_centers_.item() == pytest.approx(4)


def test_saved_and_pickled_models_go_on_like_the_original(array_code, tmp_path):
    model = MiniBatchKMeans(9, random_state=0, reassignment_ratio=0.9).partial_fit(X[:300])
    model.save(tmp_path / "model.npz")
    copies = gpukm.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))
    expected = state(model.partial_fit(X[300:]))
    for copy in copies:
        np.testing.assert_equal(state(copy.partial_fit(X[300:])), expected)


def test_a_model_from_centers_goes_on_as_from_that_start(array_code):
    start = X[:4]
    model = MiniBatchKMeans.from_centers(start, random_state=0).partial_fit(X)
    np.testing.assert_equal(
        state(model), state(MiniBatchKMeans(4, init=start, random_state=0).partial_fit(X))
    )


def test_a_wider_batch_widens_the_centres(array_code):
    model = MiniBatchKMeans(1).partial_fit(X[:1]).partial_fit(np.full((1, 3), 1e100))
    np.testing.assert_array_equal(model.cluster_centers_, np.full((1, 3), 5e99), strict=True)
    assert model.partial_fit(X[:1]).cluster_centers_.dtype == np.float64


def test_a_refused_batch_leaves_the_model_as_it_was(array_code):
    table = pd.DataFrame(X, columns=list("abc"))
    model = MiniBatchKMeans(4, random_state=0).partial_fit(table)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="NaN at row 0, column 'c'"):
        model.partial_fit(table.assign(c=np.nan))
    with pytest.raises(ValueError, match="feature names should match"):
        model.partial_fit(table[list("cba")])
    assert pickle.dumps(model) == before
    with pytest.raises(ValueError, match="4, the number of fitted centres"):
        model.set_params(n_clusters=5).partial_fit(table)


def test_the_first_batch_needs_a_row_for_each_centre():
    with pytest.raises(ValueError, match="n_samples=3 should be >= n_clusters=4"):
        MiniBatchKMeans(4).partial_fit(X[:3])


def test_too_small_an_init_size_warns(array_code):
    with pytest.warns(RuntimeWarning, match="init_size=2 should be larger than n_clusters=4"):
        assert len(set(MiniBatchKMeans(4, init_size=2, random_state=0).fit(X).labels_)) == 4


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "name", ["batch_size", "compute_labels", "max_no_improvement", "init_size", "reassignment_ratio", "tol"]
)
def test_bad_parameters_are_named(method, name):
    with pytest.raises(ValueError, match=f"'{name}' parameter must be"):
        getattr(MiniBatchKMeans(**{name: -1}), method)(X)


def test_a_narrow_numpy_int_counts_the_clusters(cpu):
    model = MiniBatchKMeans(np.uint8(100), random_state=0, memory_limit="1GB").partial_fit(X)
    assert len(model.partial_fit(X).cluster_centers_) == 100
