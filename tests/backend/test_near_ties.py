"""Rows that each screen's arithmetic alone would label wrongly."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpukm
from gpukm import KMeans
from tests.support import judge
from tests.support.checks import assert_answers

WIDTHS = [2, 16, 64, pytest.param(384, marks=pytest.mark.heavy)]
DTYPES = [np.float32, np.float64]
STEPS = {"int8": 1 / 127, "float16": 2.0**-11, "float32": 2.0**-24}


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


def lossy_points(width, step, rng):
    """Whole steps in pairs that cancel, the fractions that rounding loses, and centres that fix the frame.

    Random errors mostly cancel, and would pass under a bound that is several times too small. These all
    point one way.
    """
    whole = np.rint(rng.uniform(0.55, 0.9, (120, width // 2)) / step)
    whole[:, 0] = 1 / step  # the largest value sets the step of an int8 screen
    fractions = 0.49 * (np.arange(width) > 1)
    # With one coordinate each, these keep the median of all centres at the origin.
    far = np.eye(width)[np.arange(68) % width] * np.linspace(4, 5, 68)[:, None] * np.sqrt(width)
    return np.stack([whole, -whole], axis=2).reshape(-1, width), fractions, far


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
@pytest.mark.parametrize("width", WIDTHS[1:])
def test_rows_that_round_to_the_wrong_side(device, width, step):
    rng = np.random.default_rng(width)
    whole, fractions, far = lossy_points(width, step, rng)
    whole[:, 2:] -= np.arange(width - 2) < rng.integers(1, fractions.sum(), (120, 1))
    X, centers = (whole + fractions) * step, np.vstack([np.ones(width), -np.ones(width), far])
    assert (judge.labels(X, centers) == 0).all() and (judge.labels(whole * step, centers) == 1).all()
    assert_exact_labels(np.concatenate([X, -X]), centers, device)


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
@pytest.mark.parametrize("width", WIDTHS[1:])
def test_a_centre_that_rounds_to_behind_its_rival(device, width, step):
    whole, fractions, far = lossy_points(width, step, np.random.default_rng(width))
    lead = (np.arange(width) > 1) & (np.arange(width) < 2 * (fractions.sum() // 2) + 2)
    X = np.linspace(0.5, 1, 100)[:, None].repeat(width, axis=1)
    centers, rounded = (
        np.vstack([(whole[0] + [lead, lost]) * step, far]) for lost in (fractions, 0 * fractions)
    )
    assert (judge.labels(X, centers) == 1).all() and (judge.labels(X, rounded) == 0).all()
    assert_exact_labels(X, centers, device)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("spread", [2.0**-10, 2.0**-21])
def test_tight_groups_away_from_the_origin(device, width, spread):
    rng = np.random.default_rng(width)
    X = rng.standard_normal((5, width))[np.arange(260) % 5] + spread * rng.standard_normal((260, width))
    assert_exact_labels(X[60:], X[:60], device)


@pytest.mark.parametrize("width", WIDTHS[:3])
@pytest.mark.parametrize("size", [2e-8, 3e-23, 3e-162], ids=["float16", "float32", "float64"])
def test_a_group_so_small_that_it_underflows(device, width, size):
    rng = np.random.default_rng(width)
    small, large = size * rng.standard_normal((204, width)), rng.standard_normal((20, width))
    assert_exact_labels(np.vstack([small[4:], large]), np.vstack([small[:4], large, -large]), device)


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


@pytest.mark.parametrize("width", [75, 384, 4001])
def test_near_ties_among_a_few_wide_centres(cpu, width):
    """A large term swallows the small ones that are added after it, but not those before it."""
    small = np.full(width - 1, 0.999 * 2.0**-12)
    centers = np.vstack([np.r_[1, small], np.r_[small * 0.99, 1], np.full((3, width), 9)]).astype(np.float32)
    X = np.zeros((300, width), np.float32)
    X[:, 0] = np.linspace(-1, 1, 300) * width * 2.0**-28
    assert set(judge.labels(X, centers)) == {0, 1}
    centers[2:4] *= -1  # so that the frame's origin is near the rows
    assert_exact_labels(X, centers, cpu)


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
