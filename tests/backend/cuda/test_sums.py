"""The kernels for magnitudes, sums and moves give what the array code gives."""

from fractions import Fraction

import numpy as np
import pytest

from gpukm.backend.arithmetic import limbs
from gpukm.backend.array.kernels import HOST_ARRAYS
from gpukm.backend.types import Block, MagnitudeRange, Rounding, RowState
from tests.support.cuda.fits import assert_matches_cpu, blobs, fit

pytestmark = pytest.mark.parametrize("tuned", ["hopper", "real"], indirect=True)


def test_totals_are_exact_over_the_whole_range(tuned):
    rng = np.random.default_rng(0)
    edges = [0.0, 5e-324, 2.0**-1022, np.finfo(float).max, 2.0**31, 2.0**32 - 1]
    values = np.concatenate([np.ldexp(rng.random(1100), rng.integers(-1074, 1024, 1100)), edges])
    assert (
        tuned.kernels.total(tuned.device.to_device(values)) == sum(map(Fraction, values.tolist())) * 2**1074
    )


@pytest.mark.parametrize("last", [0.0, 1e-45, -3e38, np.inf, np.nan])
def test_magnitudes_reach_the_last_value(tuned, last):
    X = blobs(300, 5)
    X[-1, -1] = last
    found, expected = (
        tuned.kernels.magnitudes(Block(tuned.device.to_device(X))),
        HOST_ARRAYS.kernels.magnitudes(Block(X)),
    )
    np.testing.assert_array_equal(found.largest, expected.largest)
    assert found == expected or not np.isfinite(last)


def test_zeros_have_no_magnitude(tuned):
    assert tuned.kernels.magnitudes(Block(tuned.device.to_device(np.zeros((3, 2))))) == MagnitudeRange()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_rows_that_leave_take_every_digit_with_them(tuned, dtype):
    rng, is_float = np.random.default_rng(0), np.dtype(dtype).kind == "f"
    if is_float:
        X = np.ldexp(rng.uniform(-1, 1, (150, 40)), rng.integers(-149, 127, (150, 40))).astype(dtype)
    else:
        X = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (150, 40), dtype)
    grid = limbs.grid_for(HOST_ARRAYS.kernels.magnitudes(Block(X)), 53 * is_float, None)
    results = []
    for device, kernels in (tuned, HOST_ARRAYS):
        xp = device.xp
        block, state = Block(device.to_device(X)), RowState.new(len(X), xp)
        sums = limbs.LimbSums.zeros(4, 40, grid, xp)
        for n_used in (4, 3):
            state.labels[:] = xp.arange(len(X)) % n_used
            kernels.accumulate(block, state, sums)
        assert not device.to_host(sums.counts)[3].any()
        moved = kernels.move_centers(sums, xp.zeros((4, 40)), None, Rounding(np.dtype(np.float64), False))
        results.append([device.to_host(part) for part in moved])
    np.testing.assert_equal(*results)


def test_sums_spread_over_copies(tuned, monkeypatch):
    monkeypatch.setattr(tuned.kernels, "card", tuned.kernels.card._replace(rows_per_copy=100))
    X = blobs(1100, 3)
    weights = np.random.default_rng(0).exponential(size=len(X))
    assert_matches_cpu(fit(X, X[:3], "cuda", weights), X, weights)
