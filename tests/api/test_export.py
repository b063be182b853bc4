import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import cluster
from sklearn.exceptions import NotFittedError

import gpukm
from gpukm import KMeans, MiniBatchKMeans

pytestmark = [pytest.mark.usefixtures("array_code"), pytest.mark.filterwarnings("error")]

X = np.random.default_rng(0).normal(size=(200, 3))
TABLE = pd.DataFrame(X, columns=["height", "width", "depth"])


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_the_copy_is_scikit_learns_own_and_answers_alike(kind):
    model = kind(4, max_iter=50, device="cpu").set_output(transform="pandas").fit(TABLE)
    pickled = pickle.dumps(model.to_sklearn())
    assert b"gpukm" not in pickled
    plain = pickle.loads(pickled)
    assert type(plain) is getattr(cluster, kind.__name__)
    assert plain.get_params().items() <= model.get_params().items()
    assert_array_equal([plain.labels_, plain.predict(TABLE)], [model.labels_] * 2)
    pd.testing.assert_frame_equal(plain.transform(TABLE), model.transform(TABLE))
    assert plain.score(TABLE) == pytest.approx(-plain.inertia_)
    with pytest.raises(ValueError, match="same order"):
        plain.predict(TABLE.iloc[:, ::-1])


def test_partial_fit_goes_on_in_the_copy_alone():
    model = MiniBatchKMeans(4, reassignment_ratio=0).partial_fit(X[:100])
    plain = model.to_sklearn().partial_fit(X[100:])
    assert_allclose(plain.cluster_centers_, model.partial_fit(X[100:]).cluster_centers_)


def test_a_cosine_model_becomes_a_pipeline_on_unit_rows():
    model = KMeans(4, metric="cosine").fit(TABLE)
    pipeline = model.to_sklearn()
    assert_array_equal(pipeline.predict(TABLE), model.labels_)
    assert_allclose(pipeline.transform(TABLE) ** 2 / 2, model.transform(TABLE))
    assert pipeline.score(TABLE) == pytest.approx(-pipeline[-1].inertia_)
    assert list(pipeline.feature_names_in_) == list(TABLE)


def test_the_centres_can_take_the_type_that_scikit_learn_reads_rows_as():
    pixels = np.array([[0, 0], [9, 9], [200, 250]], np.uint8)
    model = KMeans(2).fit(pixels)
    assert_array_equal(model.to_sklearn().predict(pixels.astype(np.float32)), model.labels_)
    assert_array_equal(model.to_sklearn(np.float64).predict(pixels), model.labels_)


def test_bare_centres_are_exported_while_patched(request):
    request.addfinalizer(gpukm.unpatch_sklearn)
    gpukm.patch_sklearn()
    plain = KMeans.from_centers(X[:3]).to_sklearn()
    assert not isinstance(plain, KMeans)
    assert plain.predict(sparse.csr_array(X[:3])).tolist() == [0, 1, 2]


def test_mistakes_are_named():
    with pytest.raises(NotFittedError):
        KMeans().to_sklearn()
    with pytest.raises(ValueError, match="float32 or float64"):
        KMeans.from_centers(X[:3]).to_sklearn(int)
