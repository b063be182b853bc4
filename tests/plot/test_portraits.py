import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.metrics import silhouette_samples, silhouette_score

import gpukm
from gpukm import plot
from tests.support.tables import NUMBERS, customers, preparing_pipeline


def tick_texts(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_the_profile_shows_means_in_the_units_of_the_table():
    table = customers()
    pipeline = preparing_pipeline(gpukm.KMeans(3)).fit(table)
    means = table[NUMBERS].groupby(pipeline.predict(table)).mean()
    ax = plot.profile(table, pipeline)
    assert tick_texts(ax.xaxis) == NUMBERS
    assert_allclose(ax.images[0].get_array(), (means - table[NUMBERS].mean()) / table[NUMBERS].std(ddof=0))
    written = [float(text.get_text().replace(",", "")) for text in ax.texts]
    assert_allclose(written, means.to_numpy().ravel(), rtol=1e-3)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_wide_profile_keeps_the_columns_that_differ_among_labelled_rows(form):
    X, labels = np.random.default_rng(0).normal(size=(400, 40)), np.tile([0, 2, 2, -1], 100)
    X[labels == 2, 25:] += 3
    X[labels == -1, :5] += 50
    ax = plot.profile(form(X), labels)
    assert tick_texts(ax.xaxis) == [f"column {j}" for j in range(25, 40)]
    assert tick_texts(ax.yaxis) == ["0 (100)", "2 (200)"]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_silhouettes_are_those_of_the_rows_that_the_model_sees(metric):
    table = customers()
    pipeline = preparing_pipeline(gpukm.KMeans(3, metric=metric)).fit(table)
    labels = pipeline.predict(table)
    scores = silhouette_samples(pipeline[0].transform(table), labels, metric=metric)
    ax = plot.silhouette(table, pipeline)
    for label, blade in zip(range(3), ax.patches, strict=True):
        assert_allclose(blade.get_data().values[::-1], np.sort(scores[labels == label]), atol=1e-9)
    assert ax.lines[0].get_xdata()[0] == pytest.approx(scores.mean())


def test_a_sampled_silhouette_keeps_small_clusters_and_leaves_out_skipped_rows():
    X, labels = make_blobs([3000, 1500, 2], centers=[[0, 0], [3, 0], [0, 40]], random_state=0)
    ax = plot.silhouette(np.vstack([[np.nan, 0], X]), np.append(-1, labels))
    assert tick_texts(ax.yaxis) == ["0 (3,000)", "1 (1,500)", "2 (2)"]
    assert ax.lines[0].get_xdata()[0] == pytest.approx(silhouette_score(X, labels), abs=0.01)


@pytest.mark.parametrize(
    ("draw", "labels", "cause"),
    [
        (plot.silhouette, np.zeros(600, int), "two clusters"),
        (plot.silhouette, np.arange(600), "500 clusters, not 600"),
        (plot.profile, np.full(600, -1), "not 0"),
    ],
)
def test_mistakes_are_named(draw, labels, cause):
    with pytest.raises(ValueError, match=cause):
        draw(np.ones((600, 2)), labels)
