"""The first cases of the stress run, on every path."""

import pytest

from tests.support.checks import check_given_start, check_seeded
from tests.support.random_cases import random_case


def cases(n_tiny, n_small, n_large):
    larger = [(seed, "small") for seed in range(n_small)] + [(seed, "large") for seed in range(n_large)]
    return [(seed, "tiny") for seed in range(n_tiny)] + [
        pytest.param(*case, marks=pytest.mark.heavy) for case in larger
    ]


@pytest.mark.parametrize(("seed", "size"), cases(10, 40, 10))
def test_given_start(device, seed, size):
    check_given_start(random_case(seed, size), device)


@pytest.mark.parametrize(("seed", "size"), cases(1, 20, 3))
def test_seeded_default_fit(device, seed, size):
    check_seeded(random_case(seed, size), device)
