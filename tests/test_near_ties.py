"""Rows that each screen's arithmetic alone would label wrongly."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpukm
from gpukm import KMeans
from tests import judge
from tests.trial import assert_answers

WIDTHS = [2, 16, 64, pytest.param(384, marks=pytest.mark.heavy)]
DTYPES = [np.float32, np.float64]


def assert_exact_labels(X, centers, device):
    """Through `predict` and `nearest`, and through the assignment that a fit uses."""
    assert_answers(KMeans.from_centers(centers, device=device), X, 2)
    for step in gpukm.steps(X, centers, max_iter=1, device=device):
        assert_array_equal(step.labels, judge.labels(X, step.centers))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", WIDTHS)
def test_gaps_of_every_size(device, width, dtype):
    rng = np.random.default_rng(width)
    centers = rng.standard_normal((70, width)).astype(dtype)
    own = centers[rng.integers(70, size=220)].astype(float)
    rival = centers[judge.squared_distances(own, centers).argsort(axis=1)[:, 1]]
    gaps = np.outer([-1, 1], 2.0 ** -np.linspace(2, 56, 110)).reshape(-1, 1)
    assert_exact_labels(((own + rival) / 2 + gaps * (own - rival)).astype(dtype), centers, device)


@pytest.mark.parametrize("step", [1 / 127, 2.0**-11, 2.0**-24], ids=["int8", "float16", "float32"])
@pytest.mark.parametrize("width", WIDTHS[1:])
def test_rounding_errors_that_all_point_one_way(device, width, step):
    """Random errors mostly cancel, and would pass under a bound that is several times too small."""
    rng = np.random.default_rng(width)
    axis = rng.choice([-1.0, 1.0], width)
    # Far centres with one coordinate each keep the median of all centres at the origin.
    far = np.eye(width)[np.arange(68) % width] * np.linspace(4, 5, 68)[:, None] * np.sqrt(width)
    centers = np.concatenate([[axis, -axis], far])
    half = np.rint(rng.uniform(0.55, 0.9, (120, width // 2)) / step)
    half[:, 0] = np.floor(0.9999 / step + 0.5) if step > 1e-3 else half[:, 0]
    whole_steps = np.concatenate([half, -half], axis=1)
    # Rounding puts each row on the side of -axis, though the lost fractions put it on that of axis.
    whole_steps[:, 1:] -= np.arange(1, width) <= rng.integers(1, 0.42 * width, (120, 1))
    fractions = np.full(width, 0.49)
    fractions[[0, width // 2]] = 0
    X = (whole_steps + fractions) * step * axis
    assert not judge.labels(X, centers).any()
    assert judge.labels(whole_steps * step * axis, centers).all()
    assert_exact_labels(np.concatenate([X, -X]), centers, device)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("width", WIDTHS)
def test_exact_ties_among_many_centres(device, width, dtype):
    rng = np.random.default_rng(width)
    X = rng.integers(2, size=(200, width)).astype(dtype)
    assert_exact_labels(X, np.concatenate([X[:35], X[:35]]), device)


@pytest.mark.parametrize("width", WIDTHS[1:])
def test_ties_that_only_the_order_of_summing_breaks(device, width):
    rng = np.random.default_rng(width)
    centers = rng.permuted(np.tile(rng.standard_normal(width), (40, 1)), axis=1)
    X = rng.standard_normal((100, 1)).repeat(width, axis=1)
    assert len(set(judge.labels(X, centers))) > 3
    assert_exact_labels(X, centers, device)


@pytest.mark.parametrize("width", WIDTHS)
def test_rows_far_outside_and_deep_inside_the_centres_scale(device, width):
    rng = np.random.default_rng(width)
    centers = rng.standard_normal((40, width))
    centers[:8] *= 10.0 ** np.array([-160, -100, -45, -20, 6, 20, 45, 100])[:, None]
    X = rng.standard_normal((150, width)) * 10.0 ** np.linspace(-170, 138, 150)[:, None]
    assert_exact_labels(X, centers, device)


@pytest.mark.parametrize("width", WIDTHS[:3])
def test_the_order_of_centres_too_far_out_for_float32(device, width):
    rng = np.random.default_rng(width)
    centers = rng.standard_normal((41, width))
    centers[:20] *= 2.0 ** np.linspace(70, 36, 20)[:, None]
    model = KMeans.from_centers(centers, device=device)
    for count in (23, 25, 26, 27, 28, 41):
        assert_answers(model, centers[20:24], count)


@pytest.mark.parametrize("exponent", range(42, 47))
def test_every_centre_leaves_the_scale_of_the_start(device, exponent):
    X = np.array([[0.25], [-1.5 * 2.0**exponent], [2.0**70]])
    for step in gpukm.steps(X, [[-1], [1]], sample_weight=[0, 1, 1], device=device):
        assert_array_equal(step.labels, judge.labels(X, step.centers))
