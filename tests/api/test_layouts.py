"""The same numbers give the same result, however they are stored."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

from gpukm import KMeans

ROWS = [[0, 0], [0, 2], [250, 0], [250, 2]]


def read_only(array):
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "list": (ROWS, np.float64),
    "fortran": (np.array(ROWS, np.float32, order="F"), np.float32),
    "strided": (np.array(ROWS, float).repeat(2, axis=0).repeat(3, axis=1)[::2, ::3], np.float64),
    "reversed": (np.array(ROWS[::-1], float)[::-1], np.float64),
    "read-only": (read_only(np.array(ROWS, float)), np.float64),
    "unaligned": (unaligned(np.array(ROWS, float)), np.float64),
    "masked": (np.ma.masked_array(np.array(ROWS, float)), np.float64),
    "mixed-blocks": ([np.array(ROWS[:1], np.uint8), np.array(ROWS[1:], float)], np.float64),
    "bfloat16": (np.array(ROWS, bfloat16), np.float32),
    **{name: (np.array(ROWS, name), np.float32) for name in ["uint8", "int16", "float16", "float32", ">f4"]},
    **{
        name: (np.array(ROWS, name), np.float64)
        for name in ["int64", "uint32", "longdouble", ">f8", "object"]
    },
}


@pytest.mark.parametrize(("name", "other"), list(zip(LAYOUTS, np.roll(list(LAYOUTS), 1), strict=True)))
def test_fit_on_one_layout_and_predict_on_another(device, name, other):
    X, center_dtype = LAYOUTS[name]
    model = KMeans(2, init=[[9, 9], [200, 9]], device=device).fit(X)
    assert_array_equal(model.cluster_centers_, np.array([[0, 1], [250, 1]], center_dtype), strict=True)
    for labels in model.labels_, model.predict(LAYOUTS[other][0]):
        assert_array_equal(labels, np.array([0, 0, 1, 1], np.int32), strict=True)


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name != "mixed-blocks"])
def test_centres_in_each_layout(array_code, name):
    centers = LAYOUTS[name][0]
    assert KMeans(4, init=centers).fit(ROWS).cluster_centers_.tolist() == ROWS
    assert KMeans.from_centers(centers).cluster_centers_.tolist() == ROWS


def test_booleans_count_as_zero_and_one(device):
    model = KMeans(1, init=[[0, 0]], device=device).fit(np.array([[True, False], [True, True]]))
    assert model.cluster_centers_.tolist() == [[1, 0.5]]


@pytest.mark.parametrize(
    "weights",
    [
        [3, 1, 1, 3],
        np.array([3, 1, 1, 3], ">i2"),
        np.array([3.0, 0, 1, 0, 1, 0, 3])[::2],
        read_only(np.array([3.0, 1, 1, 3])),
        unaligned(np.array([3.0, 1, 1, 3])),
    ],
)
def test_weight_layouts(device, weights):
    model = KMeans(2, init=ROWS[:2], device=device).fit([[0, 0], [0, 4], [0, 250], [0, 254]], None, weights)
    assert model.cluster_centers_.tolist() == [[0, 1], [0, 253]]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_arguments_are_never_changed(device, metric):
    rng = np.random.default_rng(0)
    arguments = rng.random((40, 3)), rng.random(40), rng.random((4, 3))
    X, weights, start = (argument.copy() for argument in arguments)
    model = KMeans(4, init=start, copy_x=False, max_iter=3, metric=metric, device=device)
    model.fit_transform(X, sample_weight=weights)
    np.testing.assert_equal((X, weights, start), arguments)
    assert not np.shares_memory(model.cluster_centers_, start)
