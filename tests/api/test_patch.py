"""scikit-learn's k-means names, with gpukm behind them."""

import pickle

import numpy as np
import pytest
from imblearn.over_sampling import KMeansSMOTE
from imblearn.under_sampling import ClusterCentroids
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import KBinsDiscretizer

import gpukm
from gpukm.api.originals import MODULES
from tests.support.new_process import run_script

pytestmark = pytest.mark.usefixtures("array_code")

X, GROUPS = make_blobs([120, 60, 30], centers=[[0, 0], [12, 0], [0, 12]], random_state=0)


@pytest.fixture
def fits(monkeypatch):
    """Patches scikit-learn, and lists the gpukm models that are then fitted."""
    models = []
    for kind in (gpukm.KMeans, gpukm.MiniBatchKMeans):

        def fit(self, *args, real_fit=kind.fit, **kwargs):
            models.append(self)
            return real_fit(self, *args, **kwargs)

        monkeypatch.setattr(kind, "fit", fit)
    gpukm.patch_sklearn()
    yield models
    gpukm.unpatch_sklearn()


def test_k_means_returns_what_the_estimator_finds():
    params, weights = {"random_state": 0, "metric": "cosine"}, np.arange(len(X))
    model = gpukm.KMeans(5, **params).fit(X, sample_weight=weights)
    centers, labels, *rest = gpukm.k_means(X, 5, sample_weight=weights, return_n_iter=True, **params)
    assert_array_equal(centers, model.cluster_centers_)
    assert_array_equal(labels, model.labels_)
    assert rest == [model.inertia_, model.n_iter_]
    assert len(gpukm.k_means(X, 5)) == 3


def test_patching_twice_is_undone_at_once(fits):
    gpukm.patch_sklearn()
    assert all(getattr(cluster, name) is getattr(gpukm, name) for name in MODULES)
    gpukm.unpatch_sklearn()
    assert all(getattr(cluster, name).__module__.startswith("sklearn.") for name in MODULES)
    cluster.SpectralClustering(3, gamma=0.1).fit(X)
    ClusterCentroids().fit_resample(X, GROUPS)
    assert not fits


def test_scikit_learns_own_models_still_pickle(request):
    model = cluster.KMeans(3).fit(X)
    request.getfixturevalue("fits")
    assert type(pickle.loads(pickle.dumps(model))) is type(model) is not cluster.KMeans


def test_the_discretizer_finds_the_same_bins(request):
    expected = KBinsDiscretizer(4, strategy="kmeans").fit(X).bin_edges_
    fits = request.getfixturevalue("fits")
    assert_allclose(np.stack(KBinsDiscretizer(4, strategy="kmeans").fit(X).bin_edges_), np.stack(expected))
    assert len(fits) == 2


@pytest.mark.parametrize("model", [cluster.SpectralClustering(3, gamma=0.1), GaussianMixture(3)], ids=repr)
def test_other_clusterings_start_from_ours(fits, model):
    assert adjusted_rand_score(model.fit_predict(X), GROUPS) == 1
    assert len(fits) == 1


def test_a_mixture_takes_our_seeding(fits):
    mixture = GaussianMixture(3, init_params="k-means++", max_iter=0, random_state=0).fit(X)
    assert_allclose(mixture.means_, gpukm.kmeans_plusplus(X, 3, random_state=np.random.RandomState(0))[0])


@pytest.mark.parametrize(
    ("sampler", "size"), [(ClusterCentroids(), 30), (KMeansSMOTE(kmeans_estimator=3), 120)]
)
def test_imbalanced_learn(fits, sampler, size):
    _, classes = sampler.fit_resample(X, GROUPS)
    assert_allclose(np.bincount(classes), size, atol=2)
    assert fits


def test_the_notebook_extension_covers_modules_imported_while_it_is_loaded(tmp_path):
    script = """
        from IPython import InteractiveShell
        InteractiveShell().run_cell('''
        %load_ext gpukm
        from sklearn.mixture import _base
        print(_base.kmeans_plusplus.__module__)
        %unload_ext gpukm
        print(_base.kmeans_plusplus.__module__)
        ''').raise_error()
    """
    modules = run_script(script, IPYTHONDIR=str(tmp_path)).split()
    assert [module.partition(".")[0] for module in modules] == ["gpukm", "sklearn"]
