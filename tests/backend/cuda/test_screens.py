"""The screens' labels and bounds are right, and each leaves little to the next."""

from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

from gpukm.backend.types import Block, Groups, RowState
from tests.support import judge
from tests.support.cuda.fits import blobs

# Just short of halfway between two fp16 numbers.
LOSSY = 1 + 0.99 * 2.0**-11

one_card = pytest.mark.parametrize("tuned", ["hopper", "real"], indirect=True)


class Pass(NamedTuple):
    queued: list  # how many rows reached each screen, and then the exact search
    upper: np.ndarray
    nearest: np.ndarray


def assign(backend, X, *center_sets):
    """Assign X to each set of centres in turn, and check every label and bound."""
    device, kernels = backend
    block, state, prepared = Block(device.to_device(X)), RowState.new(len(X), device.xp), None
    passes = []
    for centers in center_sets:
        prepared = kernels.prepare_centers(device.to_device(centers.astype(np.float64)), prepared)
        with mock.patch.object(kernels, "launch", wraps=kernels.launch) as launch:
            kernels.assign(block, prepared, state)
        counts = launch.call_args.args[2 + launch.call_args.args[0].arg_names.index("counts")]
        labels, upper, lower = map(device.to_host, (state.labels, state.upper, state.lower))
        squared = judge.squared_distances(X, centers)
        np.testing.assert_array_equal(labels, squared.argmin(axis=1))
        ranked = np.sqrt(np.sort(squared, axis=1)) * device.to_host(prepared.tables(block).frame.scale)
        assert (upper >= ranked[:, 0]).all()
        assert (lower <= ranked[:, 1]).all()
        passes.append(Pass(device.to_host(counts).tolist(), upper, ranked[:, 0]))
    return passes


@pytest.mark.parametrize("n_features", [12, 32, 50, 128, 130])
def test_the_first_screen_labels_most_rows_with_tight_bounds(tuned, n_features):
    X = blobs(131, n_features, spread=0)
    (first,) = assign(tuned, X, blobs(67, n_features, spread=0))
    assert first.queued[0] == len(X)
    assert first.queued[1] < 0.15 * len(X)
    assert first.queued[2] == 0
    assert (first.upper < 1.01 * first.nearest).all()


@one_card
@pytest.mark.parametrize("n_features", [1, 3, 8, 20, 200])
def test_several_tiles_of_rows_and_centres(tuned, n_features):
    assign(tuned, blobs(600 if n_features < 100 else 140, n_features), blobs(270, n_features))


@one_card
@pytest.mark.parametrize("n_features", [3, 20])
def test_rows_are_skipped_until_centres_move_far(tuned, n_features):
    X = blobs(1100, n_features, spread=50)
    centers = X[:40][np.unique(np.rint(X[:40, 0] / 10), return_index=True)[1]]
    _, nudged, swapped = assign(tuned, X, centers, centers + 1e-3, centers[::-1])
    assert nudged.queued[0] < 0.02 * len(X)
    assert swapped.queued[0] > 0.8 * len(X)


@one_card
@pytest.mark.parametrize("n_features", [2, 24])
def test_a_no_data_value_costs_other_rows_nothing(tuned, n_features):
    X = blobs(200, n_features, spread=0)
    X[::10] = -3.4e38
    centers = X[1:19]
    first, second = assign(tuned, X, centers, centers)
    assert 20 <= first.queued[1] < 35
    assert first.queued[2] == 0
    assert second.queued[0] == 0


@one_card
@pytest.mark.parametrize(("spacing", "last_stage"), [(30, 1), (3e3, 2), (1e12, 2)])
def test_tight_groups_far_apart_step_up_one_precision_at_a_time(tuned, spacing, last_stage):
    X = blobs(300, 16, n_blobs=20, spread=spacing, dtype=np.float64)
    (first,) = assign(tuned, X[260:], X[:260])
    assert not any(first.queued[last_stage + 1 :])
    assert first.queued[last_stage] >= 10


@one_card
@pytest.mark.parametrize("n_features", [16, 48, 600])
def test_split_products_bound_from_below_when_all_rounding_goes_one_way(tuned, n_features):
    """The accumulator's loss raises the scores. The lower bound of a tie would then pass its distance."""
    direction = np.random.default_rng(0).choice([-1.0, 1.0], n_features)
    X = np.outer([3.99 + 2.0**-7], direction).astype(np.float32)
    steps = [*[0] * 12, 3.99, 3.99, 3.99 + 2.0**-6]
    centers = np.outer(steps, direction).astype(np.float32)
    (first,) = assign(tuned, X, centers)
    assert first.queued[1] == 1


@one_card
@pytest.mark.parametrize(
    ("n_features", "k", "count"),
    [(3, 40, 2), (5, 7, 7), (20, 70, 3), (12, 260, 12), (140, 9, 2), (9, 20, 13)],
)
def test_several_nearest_centres_with_ties_and_a_far_row(tuned, n_features, k, count):
    X, centers = blobs(12, n_features), blobs(k, n_features).astype(np.float64)
    centers[1::15] = centers[0] = X[0]
    X[1] *= 1e20
    device, kernels = tuned
    prepared = kernels.prepare_centers(device.to_device(centers))
    found = device.to_host(kernels.nearest(Block(device.to_device(X)), prepared, count))
    expected = judge.squared_distances(X, centers).argsort(axis=1, kind="stable")[:, :count]
    np.testing.assert_array_equal(found, expected)


@one_card
@pytest.mark.parametrize(
    ("n_features", "row_factor", "center_factor"),
    [(16, LOSSY, 1), (16, 1, LOSSY), (64, LOSSY, LOSSY), (4096, 1, 1)],
)
def test_bounds_hold_when_all_rounding_goes_one_way(tuned, n_features, row_factor, center_factor):
    """Rows and centres lie on one line. With no factor fp16 holds them, and only the accumulator errs."""
    direction = np.random.default_rng(0).choice([-1.0, 1.0], n_features)
    X = np.outer([2, 4], row_factor * direction).astype(np.float32)
    assign(tuned, X, np.outer([-2, -1, 0, 1, 2], center_factor * direction))


@one_card
@pytest.mark.parametrize("n_features", [4, 16])
def test_bounds_hold_for_rows_that_float32_rounds(tuned, n_features):
    X = blobs(120, n_features, n_blobs=5, spread=1e5, dtype=np.float64)
    assign(tuned, X[10:], X[:10])


@one_card
@pytest.mark.parametrize("n_features", [4, 16])
def test_rows_and_centres_outside_the_box(tuned, n_features):
    X = blobs(90, n_features) * np.repeat([1, 1, 1, 1, 1, 1e3, 1e4, 1e9, 1e30], 10)[:, None]
    assign(tuned, X.astype(np.float32), X[::4].astype(np.float32))


@one_card
def test_bounds_hold_for_rows_at_the_frames_origin(tuned):
    """Rounding such rows loses nothing, so only the allowance for float32 sums is left."""
    ring = blobs(4, 8, spread=0)
    assign(
        tuned, 1e-3 * blobs(500, 8, spread=0), np.concatenate([ring, -ring, np.eye(8) * 9, np.eye(8) * -9])
    )


@one_card
@pytest.mark.parametrize("n_features", [4, 16])
def test_the_centres_that_pad_a_table_never_win(tuned, n_features):
    X = blobs(20, n_features)
    assign(tuned, X * np.float32(1e20), X[:2])


@one_card
@pytest.mark.parametrize(("n_features", "count"), [(3, 1), (20, 1), (140, 2)])
def test_all_groups_take_the_launches_of_one(tuned, n_features, count):
    X, centers = blobs(150, n_features), blobs(100, n_features).astype(np.float64)
    centers[10:30] = X[0]
    X[1] *= 1e20
    seen = [np.arange(3, 90), np.arange(5), np.array([7, 99]), *np.arange(40, 100).reshape(3, 20).T]
    row_starts = np.array([0, 70, 70, *range(130, 151)])
    device, kernels = tuned
    members = device.to_device(np.concatenate(seen).astype(np.int32))
    groups = Groups(row_starts, np.cumsum([0, *map(len, seen)]), members)
    prepared = kernels.prepare_centers(device.to_device(centers))
    with mock.patch.object(kernels, "launch", wraps=kernels.launch) as launch:
        found = device.to_host(kernels.nearest(Block(device.to_device(X)), prepared, count, groups=groups))
    assert launch.call_count == 2
    squared = judge.squared_distances(X, centers)
    for own, start, stop in zip(seen, row_starts, row_starts[1:], strict=False):
        expected = own[squared[start:stop, own].argsort(axis=1, kind="stable")[:, :count]]
        np.testing.assert_array_equal(found[start:stop], expected)
