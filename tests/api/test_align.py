import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import cluster
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpukm
from gpukm import KMeans
from tests.support.tables import NUMBERS, customers, preparing_pipeline

pytestmark = pytest.mark.usefixtures("array_code")

X = np.random.default_rng(0).normal(size=(300, 2))


def on_a_line(*places):
    return KMeans.from_centers(np.array(places, float)[:, None])


@pytest.mark.parametrize("rows", [None, X], ids=["by centres", "by rows"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_shuffled_start_gets_its_numbers_back(metric, rows):
    reference, model = (
        KMeans(5, init=X[order], metric=metric).fit(X) for order in ([0, 1, 2, 3, 4], [2, 0, 4, 1, 3])
    )
    before = model.labels_.copy()
    aligned = gpukm.align(model, reference, rows)
    assert_array_equal(aligned.cluster_centers_, reference.cluster_centers_)
    assert_array_equal(aligned.labels_, reference.labels_, strict=True)
    assert_array_equal(model.labels_, before)


def test_a_mini_batch_model_keeps_each_weight_with_its_centre():
    model = gpukm.MiniBatchKMeans(4, compute_labels=False).fit(X)
    order = [1, 2, 3, 0]
    aligned = gpukm.align(model, KMeans.from_centers(model.cluster_centers_[order]))
    assert_array_equal(aligned.cluster_weights_, model.cluster_weights_[order])


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ((41, 31, 21, 11), [41, 11, 21, 31]),  # one cluster went and one came
        ((99, 31, 21, 11, 1), [1, 11, 21, 31, 99]),
        ((31, 21, 1), [1, 31, 21]),
    ],
)
def test_clusters_that_stay_keep_their_numbers(places, expected):
    model, reference = on_a_line(*places), on_a_line(0, 10, 20, 30)
    for rows in (None, model.cluster_centers_[model.cluster_centers_[:, 0] < 40]):
        assert gpukm.align(model, reference, rows).cluster_centers_.ravel().tolist() == expected


def test_pipelines_are_compared_in_the_original_units_and_by_column_name():
    january = customers().dropna()[NUMBERS]
    reference = make_pipeline(StandardScaler(), KMeans(3)).fit(january)
    # Mostly one group, so the scaler differs much.
    february = customers(seed=1).dropna()[NUMBERS[::-1]].iloc[[*range(30), *[0] * 300]]
    for start in ([0, 1, 2], [1, 2, 0]):
        model = make_pipeline(
            StandardScaler(), KMeans(3, init=StandardScaler().fit_transform(february)[start])
        )
        aligned = gpukm.align(model.fit(february), reference)
        assert_array_equal(aligned.predict(february), reference.predict(february[NUMBERS]))


def test_pipelines_that_cannot_be_undone_are_matched_by_rows():
    table = customers(seed=1).dropna()
    reference, model = (preparing_pipeline(KMeans(3)).fit(rows) for rows in (customers().dropna(), table))
    with pytest.raises(ValueError, match=r"align\(model, reference, X\)"):
        gpukm.align(model, reference)
    assert_array_equal(gpukm.align(model, reference, table).predict(table), reference.predict(table))


def test_skipped_rows_stay_skipped():
    gappy = np.vstack([[np.nan, 0], X])
    model, reference = (KMeans.from_centers(centers, missing="skip") for centers in (X[:3], X[[1, 2, 0]]))
    model.labels_ = model.predict(gappy)
    assert_array_equal(gpukm.align(model, reference, gappy).labels_, reference.predict(gappy))


def test_mistakes_are_named():
    table = customers().dropna()
    with pytest.raises(ValueError, match="1 columns, but the reference has 2"):
        gpukm.align(on_a_line(0, 1), KMeans(2).fit(X))
    with pytest.raises(ValueError, match=r"\['income', 'visits'\]"):
        gpukm.align(KMeans(2).fit(table[["age", "income"]]), KMeans(2).fit(table[["age", "visits"]]))
    with pytest.raises(TypeError, match=r"gpukm\.KMeans"):
        gpukm.align(cluster.KMeans(2).fit(X), KMeans(2).fit(X))
    with pytest.raises(ValueError, match="5,000 clusters, pass X"):
        gpukm.align(on_a_line(*range(5001)), on_a_line(0))
