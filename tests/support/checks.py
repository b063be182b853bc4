"""Puts one random case through the public calls, and holds the results to the judge and the array code."""

import warnings

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal, assert_array_max_ulp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import gpukm
from tests.support import judge
from tests.support.code_paths import cpu_path


def assert_same_model(model, expected):
    assert model.cluster_centers_.dtype == expected.cluster_centers_.dtype
    assert_array_equal(*(fitted.cluster_centers_.view(np.uint8) for fitted in (model, expected)))
    assert_array_equal(model.labels_, expected.labels_)
    assert (model.n_iter_, model.inertia_) == (expected.n_iter_, expected.inertia_)


def assert_answers(model, X, count):
    """`predict`, `nearest` and `transform` agree with the judge on these rows."""
    squared = judge.squared_distances(X, model.cluster_centers_, model.metric)
    order = np.argsort(squared, axis=1, kind="stable")[:, :count]
    assert_array_equal(model.predict(X), order[:, 0])
    # A distance between the far ends of float32 does not fit in it.
    with np.errstate(over="ignore"):
        labels, distances = model.nearest(X, count)
        transformed = model.transform(X)
        expected = (np.sqrt(squared) if model.metric == "euclidean" else squared / 2).astype(distances.dtype)
    assert_array_equal(labels, order)
    assert_array_equal(distances, np.take_along_axis(expected, order, axis=1))
    limits = np.finfo(expected.dtype)
    underflow = max(float(limits.smallest_normal), 1e-155)  # below it, squares lose digits
    assert_allclose(transformed, expected, rtol=max(2 * limits.eps, 1e-9), atol=underflow)


def _assert_means(case, labels, centers):
    """A few centres are their rows' means, unless the repair of an empty cluster took rows away."""
    points = judge.points(case.X, case.metric)
    weights = np.ones(len(points)) if case.weights is None else case.weights
    is_cosine = case.metric == "cosine"
    if is_cosine:
        weights = weights * points.any(axis=1)
    if not np.bincount(labels, weights, len(centers)).all():
        return
    columns = slice(None, None, 1 if is_cosine else -(points.shape[1] // 4 + 1))
    for cluster in range(0, len(centers), len(centers) // 3 + 1):
        members = labels == cluster
        if is_cosine and members.sum() * points.shape[1] > 5000:
            continue
        mean = judge.mean(points[members, columns], weights[members])
        if not is_cosine:
            # Weights can put a mean within 2**-100 of halfway between two floats.
            slack = int(case.weights is not None)
            assert_array_max_ulp(centers[cluster, columns], mean.astype(centers.dtype), slack)
        elif (direction := judge.points([mean], "cosine")[0]).any():
            limits = np.finfo(centers.dtype)
            assert_allclose(centers[cluster], direction, rtol=4 * limits.eps, atol=limits.smallest_normal)


def _fit(case, X, device, **params):
    model = gpukm.KMeans(len(case.start), max_iter=case.max_iter, metric=case.metric, device=device, **params)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(X, sample_weight=case.weights)


def _steps(case, device):
    settings = {"sample_weight": case.weights, "max_iter": case.max_iter, "metric": case.metric}
    return list(gpukm.steps(case.X, case.start, device=device, **settings))


def check_given_start(case, device):
    steps = _steps(case, device)
    with cpu_path("off") as array_code:
        for step, expected in zip(steps, _steps(case, array_code), strict=True):
            assert_array_equal(step.labels, expected.labels)
            assert_array_equal(step.centers, expected.centers)
    assert_array_equal(steps[0].labels, judge.labels(case.X, steps[0].centers, case.metric))
    _assert_means(case, steps[-2].labels, steps[-1].centers)

    model = _fit(case, np.split(case.X, case.cuts), device, init=case.start, tol=0)
    assert_array_equal(model.cluster_centers_, steps[-1].centers)
    assert model.inertia_ == steps[-1].inertia
    judge.assert_consistent(model, case.X, case.weights)
    assert_answers(model, case.X[:300], min(len(case.start), 1 + len(case.X) % 9))


def check_seeded(case, device):
    model = _fit(case, np.split(case.X, case.cuts), device, random_state=len(case.X))
    judge.assert_consistent(model, case.X, case.weights)
    with cpu_path("off") as array_code:
        assert_same_model(model, _fit(case, case.X, array_code, random_state=len(case.X)))


def assert_skips(model, given, X, weights=None):
    """On `given`, which holds the rows X, skipping gives what the array code does on the complete rows."""
    is_complete = ~np.isnan(X).any(axis=1)
    complete, own_weights = X[is_complete], None if weights is None else weights[is_complete]

    def answers(fitted, rows):
        return fitted.labels_, fitted.predict(rows), fitted.transform(rows), *fitted.nearest(rows, 2)

    with cpu_path("off") as array_code:
        expected = clone(model).set_params(device=array_code).fit(complete, sample_weight=own_weights)
        expected_answers = answers(expected, complete)
        expected_score = expected.score(complete, sample_weight=own_weights)
    model = clone(model).set_params(missing="skip").fit(given, sample_weight=weights)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert model.n_iter_ == expected.n_iter_
    assert_allclose(model.inertia_, expected.inertia_, rtol=1e-12)
    assert_allclose(model.score(given, sample_weight=weights), expected_score, rtol=1e-12)
    for found, wanted in zip(map(np.asarray, answers(model, given)), expected_answers, strict=True):
        assert_allclose(found[is_complete], wanted, rtol=1e-6, atol=1e-12)
        assert_array_equal(found[~is_complete], -1 if found.dtype == np.int32 else np.nan)
