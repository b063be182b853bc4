"""Bad data and parameters get an error that names the cause, and leave a fitted model as it was."""

import _thread
import threading
from contextlib import contextmanager
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

import gpukm
from gpukm import KMeans
from tests.support.checks import assert_same_model

pytestmark = [pytest.mark.usefixtures("array_code"), pytest.mark.filterwarnings("error")]

X = np.random.default_rng(0).standard_normal((30, 3))


@pytest.fixture
def model():
    return KMeans(2, random_state=0).fit(pd.DataFrame(X[:, :2], columns=["x", "y"]))


@contextmanager
def refused(model, message, error=ValueError):
    def fitted_state():
        return {name: value for name, value in vars(model).items() if name.endswith("_")}

    before = deepcopy(fitted_state())
    with pytest.raises(error, match=message):
        yield
    np.testing.assert_equal(fitted_state(), before)


def with_value(array, place, value):
    changed = array.copy()
    changed[place] = value
    return changed


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(
    ("value", "name", "dtype"),
    [(np.nan, "NaN", np.float32), (np.inf, "infinity", np.float64), (-np.inf, "infinity", np.float16)],
)
def test_bad_value_in_the_last_row_of_the_last_block(device, metric, value, name, dtype):
    rows = X.astype(dtype)
    model = KMeans(2, init=X[:2], max_iter=1, metric=metric, device=device).fit(rows)
    expected, blocks = deepcopy(model), [rows[:20], with_value(rows[20:], (-1, 2), value)]
    for call in model.fit, model.predict, model.transform, model.nearest, model.score:
        with refused(model, rf"X\[1\] contains {name} at row 9, column 2"):
            call(blocks)
    assert_same_model(model.fit(rows), expected)


@pytest.mark.heavy
@pytest.mark.parametrize("width", [3, 70])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e141, r"1e\+141")])
def test_the_first_bad_value_is_named(device, width, value, name):
    rows = np.random.default_rng(0).random((20_000, width))
    model = KMeans.from_centers(rows[:70], device=device)
    rows[[12_345, 19_999], [width - 1, 0]] = value
    for call in model.fit, model.predict:
        with refused(model, f"{name} at row 12345, column {width - 1}"):
            call(rows)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (X[:1], "n_samples=1 should be >= n_clusters=2"),
        (X[:0], "0 sample"),
        ([X[:0], X[:0]], "0 sample"),
        (X[:, :0], "0 feature"),
        (X[0], "Expected 2D array"),
        (X.reshape(5, 6, 3), "dim 3"),
        (None, "Expected 2D array"),
        ([[1, 2], [3]], "inhomogeneous"),
        ([[1, 2], [3, None]], "NaN at row 1, column 1"),
        ([X, X[:, :2]], r"X\[1\] has 2 columns"),
        (X * 1j, "Complex"),
        (np.full((4, 2), "text"), "string"),
        (np.zeros((4, 2), "datetime64[s]"), "real numbers"),
        (pd.DataFrame({"city": ["Oslo", "Rome"], "size": [1, 2]}), "Oslo"),
        (
            pd.DataFrame({"day": pd.date_range("2020", periods=2), "size": [0.5, 2]}),
            "Column 'day' of X holds dates",
        ),
        (np.ma.masked_less(X, 0), "X contains a masked value at row"),
        (X * 1e-200, "too small"),
    ],
)
def test_bad_rows(model, rows, message):
    with refused(model, message):
        model.fit(rows)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (with_value(np.ones(30), 7, -1), r"negative \(-1\) at row 7"),
        (with_value(np.ones(30), 7, np.nan), "NaN at row 7"),
        (with_value(np.ones(30), 7, np.inf), "inf at row 7"),
        (with_value(np.ones(30), 7, 1e-200), "1e-200 at row 7"),
        (np.ma.masked_less(X[:, 0], 0), "sample_weight has masked"),
        (np.zeros(30), "all zero"),
        (np.ones(29), r"shape \(29,\), but X has 30 rows"),
        (np.ones((30, 1)), r"shape \(30, 1\)"),
    ],
)
def test_bad_weights(model, weights, message):
    with refused(model, message):
        model.fit(X, sample_weight=weights)


BAD_PARAMETERS = {
    "n_clusters": [0, 2.0, "2", None, True, 2**40],
    "init": ["kmeans++", None, 3],
    "n_init": [0, "many", 1.5],
    "max_iter": [0, None],
    "tol": [-1, np.nan, np.inf, "0"],
    "verbose": [-1, "yes"],
    "random_state": [-1, 2**32, "0"],
    "copy_x": ["no"],
    "algorithm": ["full"],
    "device": ["gpu", "cuda:", "cuda:-1", None, [], ["cpu", "cpu"], ["cuda:0", "cuda:0"]],
    "refine": [-1, "yes", 0.5, None],
    "metric": ["manhattan", None],
    "memory_limit": [0, -1, "lots", "4XB", True],
    "callback": ["print"],
    "checkpoint": [True, 3],
}


@pytest.mark.parametrize(("name", "value"), [(name, v) for name, bad in BAD_PARAMETERS.items() for v in bad])
def test_bad_parameter(model, name, value):
    with refused(model, name):
        model.set_params(**{name: value}).fit(X)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"init": X[:3]}, "number of clusters"),
        ({"init": X[:2, :2]}, "number of features"),
        ({"init": with_value(X[:2], (1, 1), np.nan)}, "init contains NaN"),
        ({"init": np.ma.masked_less(X[:2], 0)}, "init has masked"),
        ({"init": X[:2] * 1e50}, "too large for the float32 centres"),
        ({"init": lambda rows, n_clusters, random_state: rows[:1]}, "number of clusters"),
        ({"init": X[:2] * [[1], [0]], "metric": "cosine"}, "zero row"),
    ],
)
def test_bad_start(model, params, message):
    with refused(model, message):
        model.set_params(**params).fit(X.astype(np.float32))


def test_cosine_needs_a_row_with_a_direction(model):
    with refused(model, "no direction"):
        model.set_params(metric="cosine").fit(0 * X)


def test_too_little_memory(model):
    with refused(model, "memory_limit allows", MemoryError):
        model.set_params(memory_limit="1kB").fit(X)


@pytest.mark.parametrize("method", ["predict", "transform", "nearest", "score"])
def test_queries_need_a_fit_and_its_width(method):
    with pytest.raises(NotFittedError):
        getattr(KMeans(), method)(X)
    with pytest.raises(ValueError, match="X has 2 features, but KMeans is expecting 3"):
        getattr(KMeans.from_centers(X), method)(X[:, :2])


@pytest.mark.parametrize("count", [0, 31, 1.0])
def test_bad_count_of_nearest(count):
    with pytest.raises(ValueError, match="'n' parameter"):
        KMeans.from_centers(X).nearest(X, count)


@pytest.mark.parametrize(
    ("centers", "metric", "message"),
    [
        ([[np.nan]], "euclidean", "NaN"),
        ([[1e200]], "euclidean", "too large"),
        ([[1], [0]], "cosine", "zero row"),
        ([[1], [1e-155]], "cosine", "zero row"),
    ],
)
def test_bad_centres(centers, metric, message):
    with pytest.raises(ValueError, match=message):
        KMeans.from_centers(centers, metric=metric)


def test_too_many_rows_are_refused_unread():
    rows = np.broadcast_to(np.nan, (2**31, 3))
    for call in KMeans(2).fit, gpukm.MiniBatchKMeans(2).fit, KMeans.from_centers(X).predict:
        with pytest.raises(ValueError, match="at most 2,147,483,647"):
            call(rows)


def test_too_many_clusters():
    centers = np.zeros((2**22 + 1, 1), np.uint8)
    for call in KMeans(len(centers)).fit, KMeans.from_centers, lambda rows: gpukm.steps(rows, rows):
        with pytest.raises(ValueError, match="at most 4,194,304"):
            call(centers)


def test_an_answer_too_large_for_memory_fails_before_any_row_is_read():
    model = KMeans.from_centers(np.zeros((2**20, 1)))
    with pytest.raises(MemoryError):
        model.transform(np.broadcast_to(np.nan, (2**30, 1)))


def test_plusplus_needs_enough_rows():
    with pytest.raises(ValueError, match="n_samples=30 should be >= n_clusters=31"):
        gpukm.kmeans_plusplus(X, 31)


@pytest.mark.heavy
def test_ctrl_c_stops_an_endless_fit(device):
    rows = np.random.default_rng(0).standard_normal((20_000, 16))
    model = KMeans(30, init=rows[:30], max_iter=3, device=device).fit(rows)
    expected, presses, n_starts = deepcopy(model), [], []

    def init(rows, n_clusters, random_state):
        n_starts.append(1)
        # By the second start, whatever the fit needs is compiled. Python drops an interrupt that lands in a
        # finaliser, so press again, as a user would.
        if len(n_starts) >= 2 and not any(press.is_alive() for press in presses):
            assert len(presses) < 3, "Ctrl-C did not stop the fit"
            presses.append(threading.Timer(0.05, _thread.interrupt_main))
            presses[-1].start()
        return rows[:n_clusters]

    with refused(model, None, KeyboardInterrupt):
        model.set_params(init=init, n_init=10**9).fit(rows)
    assert_same_model(model.set_params(init=rows[:30], n_init=1).fit(rows), expected)
