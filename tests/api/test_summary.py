import tracemalloc
from xml.etree import ElementTree

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, Normalizer, StandardScaler

import gpukm
from gpukm import KMeans
from tests.support.tables import NUMBERS, customers, preparing_pipeline

pytestmark = pytest.mark.usefixtures("array_code")

X = np.random.default_rng(0).uniform(1, 9, size=(200, 3))


def assert_describes(result, labels, distances):
    groups = pd.Series(distances)[labels >= 0].groupby(labels[labels >= 0])
    assert_array_equal(result.size, groups.size())
    assert_allclose(result.share, groups.size() / (labels >= 0).sum())
    assert_allclose(result.spread, groups.apply(lambda own: np.sqrt((own**2).mean())))
    assert_array_equal([result.typical_row, result.farthest_row], [groups.idxmin(), groups.idxmax()])
    assert result.n_skipped == (labels < 0).sum()


class LopsidedKMeans(KMeans):
    def predict(self, X):
        return (X[:, 0] // 3).astype(np.int32)


@pytest.mark.parametrize("kind", [KMeans, gpukm.MiniBatchKMeans, cluster.KMeans, LopsidedKMeans])
def test_rows_are_measured_from_the_centre_of_their_own_label(kind):
    model = kind(3).fit(X[:100])
    labels, result = model.predict(X), gpukm.summary(X, model)
    assert_describes(result, labels, np.linalg.norm(X - model.cluster_centers_[labels], axis=1))
    assert_array_equal(result.centers, model.cluster_centers_)


@pytest.mark.parametrize(
    "form", [np.asarray, sparse.csr_array, lambda X: [X[:7], X[7:]], lambda X: da.from_array(X, 70)]
)
def test_cosine_centres_are_means_of_the_rows_in_any_container(form):
    model = KMeans(3, metric="cosine").fit(X)
    result = gpukm.summary(form(X), model)
    assert_describes(result, model.labels_, model.transform(X).min(axis=1))
    assert_allclose(result.centers, pd.DataFrame(X).groupby(model.labels_).mean())


def test_a_pipelines_centres_are_taken_back_through_its_steps():
    table = customers()[NUMBERS]
    pipeline = make_pipeline(SimpleImputer(), "passthrough", make_pipeline(MinMaxScaler(), KMeans(3)))
    scaler, model = pipeline.fit(table)[-1]
    result = gpukm.summary(customers(seed=1), pipeline)
    assert_allclose(result.centers, scaler.inverse_transform(model.cluster_centers_))
    assert result.columns == NUMBERS


@pytest.mark.parametrize("step", [FunctionTransformer(np.log), PCA(2), Normalizer()], ids=repr)
def test_steps_without_a_true_inverse_give_the_means_of_the_rows(step):
    pipeline = make_pipeline(step, KMeans(3)).fit(X)
    assert_allclose(gpukm.summary(X, pipeline).centers, pd.DataFrame(X).groupby(pipeline.predict(X)).mean())


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas])
def test_a_table_with_text_and_gaps(form):
    table = customers()
    pipeline = preparing_pipeline(KMeans(3)).fit(form(table))
    labels, result = pipeline.predict(form(table)), gpukm.summary(form(table), pipeline)
    assert_describes(result, labels, pipeline.transform(form(table)).min(axis=1))
    centers = pd.DataFrame(result.table).filter(like="center_")
    assert list(centers) == ["center_age", "center_income", "center_visits"]
    assert_allclose(centers, table[NUMBERS].groupby(labels).mean())


def test_rows_read_from_a_file_keep_their_column_names(tmp_path):
    customers().dropna().to_csv(tmp_path / "customers.csv", index=False)
    rows = gpukm.read(tmp_path / "customers.csv")
    model = gpukm.sweep(rows, [3]).model()
    result = gpukm.summary(rows, model)
    assert result.columns == NUMBERS
    assert_array_equal(result.size, np.bincount(model.predict(rows)))


def test_documents_are_described_by_their_words():
    documents = ["red red", "red", "sky", "sky sky sky"]
    pipeline = make_pipeline(CountVectorizer(), KMeans(2, init=np.eye(2))).fit(documents)
    result = gpukm.summary(documents, pipeline)
    assert (result.columns, result.centers.tolist()) == (["red", "sky"], [[1.5, 0], [0, 2]])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", [np.asarray, np.ma.masked_invalid])
def test_skipped_rows_are_counted_apart(form, metric):
    model, gappy = KMeans(3, metric=metric, missing="skip").fit(X), np.vstack([[[np.nan, 1, 1]] * 5, X])
    result = gpukm.summary(form(gappy), model)
    assert_describes(result, model.predict(gappy), model.nearest(gappy)[1][:, 0])
    assert_allclose(result.centers, gpukm.summary(X, model).centers)
    assert "left out: 5" in repr(result)


@pytest.mark.filterwarnings("error")
def test_an_empty_cluster_and_tied_rows():
    result = gpukm.summary([[1], [-1], [1]], KMeans.from_centers([[50], [0]]))
    assert_array_equal(
        [result.size, result.spread, result.typical_row, result.farthest_row],
        [[0, 3], [np.nan, 1], [-1, 0], [-1, 0]],
    )


def test_no_rows_by_clusters_array_is_made():
    rows = np.random.default_rng(0).random((20_000, 2))
    model = KMeans.from_centers(rows[:1000])
    tracemalloc.start()
    result = gpukm.summary(rows, model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 1000
    assert len(repr(result).splitlines()) < 70 and "Only a part" in repr(result)


def test_column_names_stay_text_in_a_notebook():
    names = ["<script>alert(1)</script>", 'R&D "$" $', "size"]
    table = pd.DataFrame(X, columns=names)
    page = ElementTree.fromstring(gpukm.summary(table, KMeans(2).fit(table))._repr_html_())
    assert [cell.text for cell in page.iter("th")][-3:] == [f"center_{name}" for name in names]
    assert sum(int(row[1].text) for row in page.find("table/tbody")) == len(X)


def test_mistakes_are_named():
    table = customers().dropna()
    with pytest.raises(NotFittedError):
        gpukm.summary(X, make_pipeline(StandardScaler(), KMeans()))
    with pytest.raises(TypeError, match="k-means model"):
        gpukm.summary(KMeans(2).fit(X), X)
    with pytest.raises(ValueError, match="visits"):
        gpukm.summary(table[["age", "income"]], KMeans(2).fit(table[NUMBERS]))
