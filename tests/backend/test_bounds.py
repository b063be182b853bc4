"""What a data set remembers between passes only saves work, however the centres move."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpukm.data.assignment import Assignment
from gpukm.data.centers import Centers
from gpukm.data.source import on_host
from tests.support import judge
from tests.support.datasets import dataset


def moves(X, k, rng):
    """Centres that creep, stand still, jump onto each other's rows, swap places and leave for good."""
    centers = X[:k]
    for move in ["stay", "creep", "jump", "stay", "jump", "creep", "swap", "leave", "jump", "creep"]:
        centers, chosen = centers.copy(), rng.integers(k)
        if move == "creep":
            centers += rng.normal(0, 0.01, centers.shape)
        elif move == "jump":
            centers[chosen] = X[rng.integers(len(X))]
        elif move == "swap":
            centers[[chosen, chosen - 1]] = centers[[chosen - 1, chosen]]
        elif move == "leave":
            centers[chosen] = 1e30
        yield centers


@pytest.mark.parametrize(
    ("n_rows", "width", "k"),
    [
        (150, 3, 6),
        *(
            pytest.param(*shape, marks=pytest.mark.heavy)
            for shape in [(12_000, 2, 50), (8_000, 8, 50), (6_000, 24, 50), (3_000, 3, 300)]
        ),
    ],
)
def test_labels_and_sums_after_any_move(device, n_rows, width, k):
    rng = np.random.default_rng(width)
    X = 20 * rng.standard_normal((k, width))[np.arange(n_rows) % k] + rng.normal(0, 0.1, (n_rows, width))
    assignment = Assignment(dataset(X, k, device), Centers(X[:k].copy()))
    for values in moves(X, k, rng):
        centers = Centers(values.copy())
        assignment.update(centers)
        means = assignment.sums().means(centers).centers
        assert_array_equal(on_host(assignment.labels()), judge.labels(X, values))
    fresh = Assignment(dataset(X, k, device), centers).sums().means(centers).centers
    assert_array_equal(on_host(means.values), on_host(fresh.values))
