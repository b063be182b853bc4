"""BisectingKMeans labels by its tree, exactly, and goes wherever KMeans goes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning

import gpukm
from gpukm import BisectingKMeans
from gpukm.api.patch import original
from tests.support import judge
from tests.support.checks import assert_same_model, assert_skips
from tests.support.code_paths import cpu_path
from tests.support.cuda.code_paths import simulated

RNG = np.random.default_rng(0)
X = RNG.integers(9, size=(5000, 3)).astype(np.float32)  # a grid, so that rows tie
WEIGHTS = RNG.integers(4, size=len(X)) / 3


def assert_follows_its_tree(model, rows, weights=None):
    nodes = np.zeros(len(rows), int)
    points = judge.points(rows, model.metric)
    centers = model.tree_centers_.astype(np.float64)
    for node in np.flatnonzero(model.tree_children_ >= 0):
        first, here = model.tree_children_[node], nodes == node
        to_first, to_second = (judge.squared_lengths(points[here] - centers[first + side]) for side in (0, 1))
        has_side = points[here].any(axis=1) | (model.metric == "euclidean")
        nodes[here] = first + ((to_second < to_first) & has_side)
    assert_array_equal(model.tree_leaves_[model.labels_], nodes)
    assert_array_equal(model.predict(rows), model.labels_)
    if model.metric == "euclidean":
        costs = judge.squared_lengths(points - model.cluster_centers_[model.labels_])
        assert_allclose(model.inertia_, np.sum(costs if weights is None else costs * weights), rtol=1e-12)


@pytest.mark.parametrize(("metric", "weighted"), [("euclidean", False), ("cosine", True)])
def test_every_device_grows_the_same_tree(device, metric, weighted):
    rows, weights = X[:200], WEIGHTS[:200] if weighted else None
    model = BisectingKMeans(4, max_iter=3, metric=metric, random_state=0, device=device)
    assert_follows_its_tree(model.fit(rows, sample_weight=weights), rows, weights)
    with cpu_path("off") as array_code:
        expected = clone(model).set_params(device=array_code).fit(rows, sample_weight=weights)
    assert_same_model(model, expected)
    assert_array_equal(model.tree_centers_, expected.tree_centers_)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_place_of_the_rows_changes_nothing(cpu, metric, weights):
    model = BisectingKMeans(11, n_init=2, metric=metric, random_state=0)
    expected = clone(model).fit(X, sample_weight=weights)
    assert_follows_its_tree(expected, X, weights)
    hidden = np.ma.array(np.vstack([X, X[:1]]), mask=np.arange(3 * len(X) + 3).reshape(-1, 3) == 3 * len(X))
    for rows in (sparse.csr_array(X), [X[:999], X[999:]], hidden):
        own = weights if weights is None or rows is not hidden else np.append(weights, 1)
        model.set_params(missing="skip").fit(rows, sample_weight=own)
        assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
        assert_array_equal(model.predict(rows)[: len(X)], expected.labels_)


def test_two_gpus_and_missing_cells():
    rows = np.where(X[:300] == 8, np.nan, X[:300])
    with simulated(kernels=False):
        assert_skips(BisectingKMeans(5, random_state=0, device=["cuda:0", "cuda:1"]), rows, rows)


def test_centres_are_the_exact_means(array_code):
    rows = RNG.normal(size=(300, 2))
    model = BisectingKMeans(5, tol=0).fit(rows)
    assert_array_equal(model.cluster_centers_, [judge.mean(rows[model.labels_ == j]) for j in range(5)])
    assert_array_equal(model.cluster_centers_, model.tree_centers_[model.tree_leaves_])


@pytest.mark.parametrize("strategy", ["biggest_inertia", "largest_cluster"])
def test_no_leaf_outscores_a_node_that_was_split(array_code, strategy):
    rows = RNG.lognormal(size=(1500, 2))
    model = BisectingKMeans(40, tol=0, bisecting_strategy=strategy).fit(rows)
    members = {leaf: rows[model.labels_ == j] for j, leaf in enumerate(model.tree_leaves_)}
    inner = np.flatnonzero(model.tree_children_ >= 0)
    for node in inner[::-1]:
        members[node] = np.vstack([members[model.tree_children_[node] + side] for side in (0, 1)])
    scores = {
        node: len(own) * (own.var(axis=0).sum() if strategy == "biggest_inertia" else 1)
        for node, own in members.items()
    }
    assert max(scores[leaf] for leaf in model.tree_leaves_) <= min(scores[node] for node in inner)


def test_it_is_about_as_good_as_scikit_learn(array_code):
    rows = make_blobs(3000, 8, centers=10, random_state=0)[0]
    ours, theirs = (
        np.mean([kind(30, random_state=seed).fit(rows).inertia_ for seed in range(3)])
        for kind in (BisectingKMeans, original("BisectingKMeans"))
    )
    assert ours < 1.03 * theirs


@pytest.mark.parametrize("strategy", ["biggest_inertia", "largest_cluster"])
def test_rare_rows_among_copies_get_the_clusters(array_code, strategy):
    rows = np.vstack([np.full((20_000, 1), 0.1), [[1], [2], [50]]])
    model = BisectingKMeans(4, bisecting_strategy=strategy, random_state=0).fit(rows)
    assert sorted(model.cluster_centers_.ravel()) == [0.1, 1, 2, 50]
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(4\)"):
        model.set_params(n_clusters=7).fit(rows)
    assert model.cluster_centers_.shape == (7, 1)
    assert_follows_its_tree(model, rows)


def test_a_callable_starts_each_split_and_may_fail(array_code):
    sizes = []

    def far_away(rows, n_clusters, random_state):
        sizes.append(len(rows))
        return np.full((n_clusters, 3), 99.0)

    model = BisectingKMeans(3, init=far_away).fit(X[:100])
    assert sizes[0] == 100 and len(sizes) > 1
    assert len(set(model.labels_)) == 3


def test_saving_aligning_and_exporting_keep_the_tree(array_code, tmp_path):
    rows = RNG.normal(size=(500, 3))
    model = BisectingKMeans(9, random_state=0).fit(rows)
    assert (model.labels_ != model.nearest(rows)[0][:, 0]).any()
    assert_array_equal(gpukm.summary(rows, model).size, np.bincount(model.labels_))

    aligned = gpukm.align(model, gpukm.KMeans.from_centers(model.cluster_centers_[::-1]))
    assert_array_equal(aligned.labels_, 8 - model.labels_)
    aligned.save(tmp_path / "model.npz")
    loaded = gpukm.load(tmp_path / "model.npz")
    assert_follows_its_tree(loaded, rows)

    plain = loaded.to_sklearn()
    assert type(plain) is original("BisectingKMeans")
    assert_array_equal(plain.predict(rows), aligned.labels_)
    assert_allclose(plain.score(rows), model.score(rows))


@pytest.mark.parametrize("child", [0, 99, -1])
def test_a_damaged_tree_is_refused(array_code, child, tmp_path):
    model = BisectingKMeans(3).fit(X[:50])
    model.tree_children_[0] = child
    model.save(tmp_path / "model.npz")
    for use in (lambda: model.predict(X), lambda: gpukm.load(tmp_path / "model.npz")):
        with pytest.raises(ValueError, match="not a tree of 3 leaves"):
            use()


@pytest.mark.parametrize("params", [{"init": X[:8]}, {"n_init": "auto"}, {"bisecting_strategy": "widest"}])
def test_bad_parameters_are_named(params):
    with pytest.raises(ValueError, match=f"The '{next(iter(params))}' parameter"):
        BisectingKMeans(**params).fit(X)


def test_centres_alone_make_no_model():
    with pytest.raises(TypeError, match="needs its tree"):
        BisectingKMeans.from_centers(X[:2])
