"""Input that scikit-learn takes, in forms that need care, and attributes that users set by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpukm import KMeans, MiniBatchKMeans
from tests.support.checks import assert_same_model

X = np.random.default_rng(0).normal(size=(300, 8))


def fit(rows):
    return KMeans(3, random_state=0).fit(rows)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16])
@pytest.mark.parametrize("split", [False, True])
def test_a_callable_start_gets_floats(array_code, dtype, split):
    seen = []

    def midrange(rows, n_clusters, random_state):
        rows = np.concatenate(rows) if split else rows
        seen.append(((rows.min() + rows.max()) / 2, rows.dtype.itemsize >= 4))
        return [[seen[-1][0]]]

    rows = np.array([[10], [20], [200], [250]], dtype)
    KMeans(1, init=midrange, n_init=1).fit(np.split(rows, 2) if split else rows)
    assert seen == [(130, True)]


@pytest.mark.parametrize("method", ["predict", "transform", "nearest", "score", "partial_fit"])
@pytest.mark.parametrize(
    ("centers", "message"),
    [
        (X[:3, :2], "X has 8 columns, but the centres have 2"),
        (np.ones((3, 9)), "X has 8 columns, but the centres have 9"),
        (np.full((3, 8), np.nan), "cluster_centers_ contains NaN"),
        (np.ones(8), "2D array"),
        (np.ones((0, 8)), "0 sample"),
    ],
    ids=["narrow", "wide", "nan", "flat", "none"],
)
def test_bad_centres_set_by_hand_are_refused(device, method, centers, message):
    model = MiniBatchKMeans.from_centers(X[:3], device=device)
    model.cluster_centers_ = centers
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(X)


@pytest.mark.parametrize("weights", [np.ones(2), np.ones((3, 1)), [1, np.nan, 1], [1, -1, 1]])
def test_bad_weights_set_by_hand_are_refused(cpu, weights):
    model = MiniBatchKMeans.from_centers(X[:3])
    model.cluster_weights_ = weights
    with pytest.raises(ValueError, match="cluster_weights_ must hold"):
        model.partial_fit(X)


@pytest.mark.parametrize("form", [np.ndarray.tolist, pd.DataFrame, np.asfortranarray])
def test_centres_set_by_hand_in_any_form(cpu, form):
    model, expected = KMeans.from_centers(X[:3]), KMeans.from_centers(X[5:9])
    model.predict(X)
    model.cluster_centers_ = form(X[5:9])
    assert_array_equal(model.transform(X), expected.transform(X))
    assert model.score(X) == expected.score(X)


def test_centres_edited_in_place_are_used(cpu):
    model = KMeans.from_centers(X[:3])
    model.predict(X)
    model.cluster_centers_[:] = X[3:6]
    assert_array_equal(model.predict(X), KMeans.from_centers(X[3:6]).predict(X))


class Packed:
    """Reads as a netCDF variable does: it is stored as int16, and gives scaled, masked arrays."""

    def __init__(self, stored):
        self.stored, self.shape, self.dtype = stored, stored.shape, stored.dtype

    def __getitem__(self, rows):
        return np.ma.masked_equal(self.stored[rows], -32767) * 0.001


def test_a_packed_variable_gives_what_its_values_give(cpu):
    variable = Packed((1000 * X).astype(np.int16))
    assert_same_model(fit(variable), fit(variable[:]))


@pytest.mark.parametrize("row", [0, 299])
def test_masked_cells_of_a_variable_are_refused(cpu, row):
    variable = Packed((1000 * X).astype(np.int16))
    variable.stored[row, 2] = -32767
    with pytest.raises(ValueError, match=f"X contains a masked value at row {row}"):
        fit(variable)


def test_a_file_whose_rows_are_narrower_than_its_shape_is_refused(cpu):
    variable = Packed((1000 * X).astype(np.int16))
    variable.shape = 300, 64
    with pytest.raises(OSError, match="they have shape"):
        fit(variable)


def test_sparse_dummies(cpu):
    categories = pd.Series(list("aabbbcd") * 10)
    sparse_model, dense_model = (fit(pd.get_dummies(categories, sparse=form)) for form in (True, False))
    assert_array_equal(sparse_model.labels_, dense_model.labels_)
    assert sparse_model.feature_names_in_.tolist() == list("abcd")


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_numbers_written_as_text(array_code, form):
    assert_same_model(fit(form(X.astype(str))), fit(X))


def test_a_list_of_arrow_tables(array_code):
    tables = [pa.table(dict(zip("abcdefgh", part.T, strict=True))) for part in np.split(X, [100])]
    model = fit(tables)
    assert_same_model(model, fit(X))
    assert_array_equal(model.predict(tables), model.labels_)
    with pytest.raises(ValueError, match=r"X\[1\] does not have the column names"):
        fit([tables[0], tables[1].rename_columns(list("hgfedcba"))])


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize(
    "values",
    [
        [1.0, np.nan, 3.0],
        [1.0, np.inf, 3.0],
        ["a", "b", "c"],
        pd.Categorical(["a", "b", "a"]),
        pd.date_range("2020", periods=3),
        pd.date_range("2020", periods=3, tz="UTC"),
        pd.to_timedelta([1, 2, 3], "s"),
    ],
    ids=["nan", "inf", "text", "categories", "dates", "zoned", "durations"],
)
def test_a_bad_column_is_named(array_code, form, values):
    with pytest.raises(ValueError, match="olumn 'second'"):
        fit(form(pd.DataFrame({"first": [1.0, 2.0, 3.0], "second": values})))
