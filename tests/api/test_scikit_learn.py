"""KMeans stands in for scikit-learn's."""

import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from gpukm import BisectingKMeans, KMeans
from tests.support import judge
from tests.support.checks import assert_same_model

pytestmark = pytest.mark.usefixtures("array_code")

X, _ = make_blobs(300, 3, centers=4, random_state=0)
COLUMNS = ["height", "width", "depth"]

# Repeating rows changes the random draws. scikit-learn's own KMeans fails these two as well.
EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{kind}_data": "weights are not repeats"
    for kind in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@estimator_checks.parametrize_with_checks(
    [KMeans(), BisectingKMeans()], expected_failed_checks=lambda _: EXPECTED_FAILURES
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
    ],
)
def test_table_checks(check):
    getattr(estimator_checks, check)("KMeans", KMeans(3))


def test_parameters_and_defaults():
    theirs, ours = (list(inspect.signature(cls).parameters.values()) for cls in (cluster.KMeans, KMeans))
    assert [(p.name, p.kind, p.default) for p in theirs] == [
        (p.name, p.kind, p.default) for p in ours[: len(theirs)]
    ]


@pytest.mark.heavy
@pytest.mark.parametrize(("tol", "max_iter"), [(0, 300), (1e-4, 300), (1e-2, 300), (1e-4, 3)])
@pytest.mark.parametrize(("width", "k", "weighted"), [(2, 30, False), (5, 7, True), (40, 12, False)])
def test_same_path_from_the_same_start(device, width, k, weighted, tol, max_iter):
    rng = np.random.default_rng(width)
    rows = rng.standard_normal((1500, width)) * rng.uniform(1, 5, width) + 10
    weights = rng.uniform(0.1, 3, 1500) if weighted else None
    params = {"n_clusters": k, "init": rows[:k], "tol": tol, "max_iter": max_iter}
    ours = KMeans(device=device, **params).fit(rows, sample_weight=weights)
    theirs = cluster.KMeans(**params).fit(rows, sample_weight=weights)
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(ours.labels_, theirs.labels_)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, rtol=1e-12)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-12)


def test_same_refill_of_an_empty_cluster(device):
    start = np.vstack([X[:3], [500, 500, 500]])
    ours, theirs = KMeans(4, init=start, device=device).fit(X), cluster.KMeans(4, init=start).fit(X)
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(ours.labels_, theirs.labels_)


def test_algorithm_and_copy_x_change_nothing():
    model = KMeans(6, random_state=0, algorithm="elkan", copy_x=False).fit(X)
    assert_same_model(model, KMeans(6, random_state=0).fit(X))


def test_shorthands_pass_weights_on():
    weights = np.arange(len(X)) ** 4.0
    model = KMeans(6, random_state=0).fit(X, sample_weight=weights)
    assert_array_equal(clone(model).fit_predict(X, sample_weight=weights), model.labels_)
    assert_array_equal(clone(model).fit_transform(X, sample_weight=weights), model.transform(X))


def test_pipeline_with_routed_weights():
    weights = np.arange(len(X)) + 1.0
    with sklearn.config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        pipeline = make_pipeline(scaler, KMeans(4, random_state=0).set_fit_request(sample_weight=True))
        pipeline.fit(X, sample_weight=weights)
    judge.assert_consistent(pipeline[-1], scaler.transform(X), weights)
    assert_array_equal(pipeline.predict(X), pipeline[-1].labels_)


def test_grid_search():
    search = GridSearchCV(KMeans(random_state=0), {"n_clusters": [1, 4, 2]}, cv=2, error_score="raise")
    assert search.fit(X).best_params_ == {"n_clusters": 4}


@pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])
def test_data_frames(library):
    frame = library.DataFrame(dict(zip(COLUMNS, X.T, strict=True)))
    model = KMeans(2, random_state=0).set_output(transform=library.__name__).fit(frame)
    assert_same_model(model, clone(model).fit(X))
    assert list(model.feature_names_in_) == COLUMNS
    assert list(model.transform(frame).columns) == ["kmeans0", "kmeans1"]
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[COLUMNS[::-1]])
    assert not hasattr(model.fit(X), "feature_names_in_")


def test_columns_named_like_attributes_of_arrays():
    frame = pd.DataFrame(X, columns=["dtype", "detach", "get"])
    assert_same_model(KMeans(2, random_state=0).fit(frame), KMeans(2, random_state=0).fit(X))


def test_mixed_and_nullable_columns():
    frame = pd.DataFrame({"count": pd.array([1, 3], "Int64"), "flag": [True, False], "size": [0.5, 1.5]})
    assert KMeans(1).fit(frame).cluster_centers_.tolist() == [[2, 0.5, 1]]
    frame.loc[1, "count"] = pd.NA
    with pytest.raises(ValueError, match="NaN at row 1, column 'count'"):
        KMeans(1).fit(frame)


def test_pickle_holds_only_the_results(device):
    model = KMeans(4, init=X[:4], device=device).fit(X)
    pickled = pickle.dumps(model)
    assert len(pickled) < X.nbytes / 2
    assert b"cupy" not in pickled
    assert_same_model(pickle.loads(pickled), model)
    assert_array_equal(pickle.loads(pickled).predict(X), model.labels_)
