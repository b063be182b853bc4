"""One column is solved exactly."""

from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpukm import KMeans
from gpukm.algorithm import one_column
from gpukm.backend.column import optimal_centers
from tests.support import judge
from tests.support.code_paths import cpu_path


def least_cost(values, weights, k):
    """The plain quadratic programme, in fractions."""
    pairs = sorted((Fraction(x), Fraction(w)) for x, w in zip(values.tolist(), weights.tolist(), strict=True))
    sums = [np.cumsum([0] + [w * x**power for x, w in pairs]) for power in range(3)]

    @cache
    def cost(start, stop):
        weight, total, squares = (column[stop] - column[start] for column in sums)
        return float(squares - total * total / weight) if weight else 0.0

    best = [cost(0, stop) for stop in range(len(pairs) + 1)]
    for _ in range(k - 1):
        best = [
            min(best[start] + cost(start, stop) for start in range(stop + 1)) for stop in range(len(best))
        ]
    return best[-1]


def columns():
    rng = np.random.default_rng(0)
    normal, ones = rng.normal(size=60), np.ones(60)
    return {
        "normal": (normal, ones),
        "weighted": (rng.standard_t(2, 60), rng.exponential(size=60) * (rng.random(60) < 0.8)),
        "repeats": (rng.integers(20, size=60).astype(float), rng.random(60)),
        "offset": (normal + 1e9, ones),
        "far groups": (normal + 1e9 * (np.arange(60) % 2), ones),
        "outlier": (np.append(normal[1:], -1e11), ones),
        "uneven weights": (normal, 10.0 ** rng.uniform(-18, 0, 60)),
    }


@pytest.mark.parametrize("k", [1, 2, 7, 19])
@pytest.mark.parametrize("name", columns())
def test_the_default_fit_is_the_optimum(name, k, cpu):
    values, weights = columns()[name]
    model = KMeans(k, device=cpu).fit(values[:, None], sample_weight=weights)
    assert model.inertia_ == pytest.approx(least_cost(values, weights, k), rel=1e-8, abs=0)
    assert (np.diff(model.cluster_centers_[:, 0]) > 0).all()
    judge.assert_consistent(model, values[:, None], weights)


def test_every_path_and_layout_gives_the_same_bits(device):
    values, weights = columns()["repeats"]
    X = values[:, None]
    model = KMeans(5, device=device).fit(X, sample_weight=weights)
    with cpu_path("off"):
        for other in (X, [X[:7], X[7:]], sparse.csr_array(X)):
            expected = KMeans(5, device="cpu").fit(other, sample_weight=weights)
            assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


def test_the_kernel_breaks_ties_as_the_array_code_does():
    evenly_spaced = np.arange(500) * np.array([[1.0], [0.1]])
    values = np.vstack([evenly_spaced, evenly_spaced + 1e9 * (np.arange(500) % 2)])
    found = []
    for kernels in ("off", "on"):
        with cpu_path(kernels):
            found.append(optimal_centers(values, np.ones_like(values), 13))
    assert_array_equal(*found)


def test_past_the_limit_a_sample_is_solved(array_code, monkeypatch):
    X = np.random.default_rng(1).lognormal(size=(6000, 1))
    X[17] = 1e4
    optimum = KMeans(8).fit(X).inertia_
    monkeypatch.setattr(one_column, "MAX_VALUES", 2000)
    model = KMeans(8, random_state=0).fit(X)
    assert optimum <= model.inertia_ < 1.02 * optimum
    assert (np.diff(model.cluster_centers_[:, 0]) > 0).all()
    monkeypatch.setattr(one_column, "MAX_VALUES", 100)  # too few to stand for the rows
    judge.assert_consistent(KMeans(8, random_state=0).fit(X), X)
