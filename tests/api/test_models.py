"""Watching a fit, and building and using a model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpukm
from gpukm import KMeans
from tests.support import judge
from tests.support.checks import assert_answers, assert_same_model

pytestmark = pytest.mark.usefixtures("array_code")

X = np.random.default_rng(0).standard_normal((200, 4))


def test_each_step_is_the_fit_with_that_many_iterations():
    steps = list(gpukm.steps(X, X[:5]))
    assert_array_equal(steps[0].centers, X[:5])
    assert (np.diff([step.inertia for step in steps]) < 0).all()
    for n_iter, step in enumerate(steps[1:], 1):
        model = KMeans(5, init=X[:5], tol=0, max_iter=n_iter).fit(X)
        np.testing.assert_equal(tuple(step), (model.cluster_centers_, model.labels_, model.inertia_))
    assert_array_equal(steps[-1].labels, steps[-2].labels)


def test_changing_a_step_does_not_change_the_next(device):
    expected = list(gpukm.steps(X, X[:5], max_iter=2))[-1]
    for step in gpukm.steps(X, X[:5], max_iter=2, device=device):
        inertia = step.inertia
        step.centers[:], step.labels[:] = 0, 0
    assert inertia == expected.inertia


def test_steps_checks_its_input_before_the_first_step():
    with pytest.raises(ValueError, match="number of features"):
        gpukm.steps(X, X[:5, :2])


def test_verbose_shows_progress_and_changes_nothing(capsys):
    quiet = KMeans(5, random_state=0).fit(X)
    assert capsys.readouterr() == ("", "")
    assert_same_model(KMeans(5, random_state=0, verbose=1).fit(X), quiet)
    assert "iterating" in capsys.readouterr().err


def test_device_is_reported(device):
    assert KMeans(2, init=X[:2], max_iter=1, device=device).fit(X).device_.startswith(device)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_from_centers_rebuilds_a_fitted_model(metric, dtype):
    fitted = KMeans(5, metric=metric, random_state=0).fit(X.astype(dtype))
    model = KMeans.from_centers(fitted.cluster_centers_, metric=metric)
    assert_array_equal(model.cluster_centers_, fitted.cluster_centers_, strict=True)
    assert not np.shares_memory(model.cluster_centers_, fitted.cluster_centers_)
    assert (model.n_clusters, model.n_features_in_) == (5, 4)
    assert model.score(X.astype(dtype)) == -fitted.inertia_


def test_from_centers_takes_names_and_directions():
    model = KMeans.from_centers(pd.DataFrame({"x": [3, 0], "y": [4, -2]}), metric="cosine")
    assert list(model.feature_names_in_) == ["x", "y"]
    assert_allclose(model.cluster_centers_, [[0.6, 0.8], [0, -1]])


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("n_rows", "count"), [(1, 1), (1, 70), (150, 1), (150, 8), (40, 70)])
def test_nearest(device, metric, n_rows, count):
    assert_answers(KMeans.from_centers(X[:70], metric=metric, device=device), X[50 : 50 + n_rows], count)


@pytest.mark.parametrize(
    ("fitted", "asked", "answer"),
    [("float32", "uint8", "float32"), ("float32", "float64", "float64"), ("float64", "float16", "float64")],
)
def test_distances_have_the_wider_type(device, fitted, asked, answer):
    model, rows = KMeans.from_centers(X[:5].astype(fitted), device=device), np.abs(X).astype(asked)
    assert model.transform(rows).dtype == model.nearest(rows)[1].dtype == answer


def test_centres_edited_in_place_are_used(device):
    model = KMeans.from_centers(X[:5], device=device)
    model.predict(X)
    model.cluster_centers_[:] = X[5:10]
    assert_array_equal(model.predict(X), judge.labels(X, X[5:10]))
