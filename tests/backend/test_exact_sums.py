"""Means and inertia are right to the last bit, out to the limits of the values that are accepted."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukm import KMeans
from tests.support import judge

pytestmark = pytest.mark.filterwarnings("error")


def mean_of(X, device, weights=None):
    model = KMeans(1, init=X[:1], max_iter=1, tol=0, device=device)
    return model.fit(X, sample_weight=weights).cluster_centers_[0]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("weighted", [False, True])
def test_large_values_that_cancel_leave_the_small_ones_whole(device, dtype, weighted):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    large = rng.random((20, 9)) * 2.0 ** rng.integers(0, min(limits.maxexp, 400), (20, 9))
    small = rng.standard_normal((20, 9)) * 2.0 ** max(limits.minexp, -400)
    order = rng.permutation(60)
    X = np.concatenate([large, small, -large]).astype(dtype)[order]
    weights = np.tile(10 ** rng.uniform(-15, 15, 20), 3)[order] if weighted else None
    center = mean_of(X, device, weights)
    assert_array_equal(center, judge.mean(X, weights).astype(center.dtype))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.int64, np.uint64])
def test_the_ends_of_each_integer_type(device, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    X = np.array([[low, high, low], [low, high, high], [low, high, 1]], dtype)
    center = mean_of(X, device)
    assert_array_equal(center, judge.mean(X).astype(center.dtype))


def test_values_at_every_place_in_a_limb(device):
    for exponent in range(12, 48, 5):
        edge = 2.0**exponent
        X = np.array([[np.nextafter(edge, 0), -edge / 2, 1 / edge], [np.nextafter(edge, 0), 3 / edge, 1]] * 3)
        assert_array_equal(mean_of(X, device), judge.mean(X))


def test_a_row_that_leaves_a_cluster_leaves_no_trace(device):
    X, weights = np.array([[0.1], [0.2], [0.7], [4e20], [9e20]]), np.array([1e-15, 3e-15, 1e-14, 1e15, 1e15])
    model = KMeans(3, init=[[3e20], [6e20], [9e20]], tol=0, device=device).fit(X, sample_weight=weights)
    assert model.labels_.tolist() != [0, 0, 0, 0, 2]
    small = model.labels_[0]
    assert_array_equal(model.cluster_centers_[small], judge.mean(X[:3], weights[:3]))


@pytest.mark.parametrize(("scale", "weight"), [(1e140, 1e11), (1e-140, 1e140), (1, 1e-140), (1e70, 1e140)])
def test_the_limits_of_values_and_weights(device, scale, weight):
    X, weights = scale * np.array([[-1], [0.3], [1]]), np.full(3, weight)
    model = KMeans(1, random_state=0, device=device).fit(X, sample_weight=weights)
    assert_array_equal(model.cluster_centers_, [judge.mean(X, weights)])
    judge.assert_consistent(model, X, weights)


@pytest.mark.parametrize("weight", [1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e140])
def test_a_huge_inertia_is_right_or_refused(array_code, weight):
    model = KMeans.from_centers([[-1e140]], device=array_code)
    try:
        score = model.score([[1e140]], sample_weight=[weight])
    except ValueError as error:
        assert weight > 1e11 and "inertia overflows" in str(error)
    else:
        assert score == -(2e140**2) * weight


def test_inertia_is_rounded_once(device):
    X = np.random.default_rng(0).random((200, 1)) ** 8
    X[100] = 2.0**24
    exact = sum(map(Fraction, (X[:, 0] ** 2).tolist()))
    assert KMeans.from_centers([[0.0]], device=device).score(X) == -float(exact)
