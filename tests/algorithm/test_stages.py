"""The stages of the default start: annealing, probing, Hartigan's rule and seeding by region."""

import functools
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import cluster

from benchmarks.synthetic import centroid_index
from gpukm import KMeans, kmeans_plusplus
from gpukm.algorithm.annealing import anneal
from gpukm.algorithm.config import FitConfig
from gpukm.algorithm.hartigan import hartigan
from gpukm.algorithm.sampling import shuffled_batches
from gpukm.algorithm.start import plan
from gpukm.algorithm.state import Run
from gpukm.data.assignment import Assignment
from gpukm.data.probes import Probes
from gpukm.data.source import on_host
from tests.support import judge
from tests.support.checks import assert_same_model
from tests.support.code_paths import cpu_path
from tests.support.datasets import dataset

METRICS = ["euclidean", "cosine"]
STREAMS = functools.partial(Run(0).rng, "batches")


def blobs(n_rows, n_features, n_blobs, spread=3.0):
    rng = np.random.default_rng(n_blobs)
    means = spread * rng.standard_normal((n_blobs, n_features))
    rows = means[rng.integers(n_blobs, size=n_rows)] + rng.standard_normal((n_rows, n_features))
    return rows.astype(np.float32), means


X = blobs(900, 20, 12, spread=1.0)[0]
WEIGHTS = np.random.default_rng(0).exponential(size=len(X)) * (np.arange(len(X)) % 9 > 0)


def annealed(rows, device, metric, weights):
    data = dataset(rows, 12, device, weights, metric)
    seeds = data.centers_at(X[:5].copy())
    return on_host(anneal(data, seeds, np.arange(5) == 3, 12, 1, Run(0)).values)


@pytest.mark.heavy
@pytest.mark.parametrize(("metric", "weights"), [("euclidean", None), ("cosine", WEIGHTS)], ids=METRICS)
def test_annealing_gives_the_same_bits_everywhere(device, metric, weights):
    with cpu_path("off") as array_code:
        expected = annealed(X, array_code, metric, weights)
    assert len(np.unique(expected, axis=0)) == 12
    assert_array_equal(annealed(np.split(X, [1, 500]), device, metric, weights), expected)


def test_annealing_sparse_rows(cpu):
    assert_array_equal(
        annealed(sparse.csr_array(X), cpu, "euclidean", None), annealed(X, cpu, "euclidean", None)
    )


def test_annealing_leaves_a_rare_centre_alone(array_code):
    assert_array_equal(annealed(X, array_code, "euclidean", None)[3], X[3])


@pytest.mark.filterwarnings("error")
def test_splitting_beside_no_data_values_keeps_the_centres_finite(array_code):
    rows = np.where(np.random.default_rng(0).random(X.shape) < 0.9, np.finfo(np.float32).min, X)
    assert np.isfinite(annealed(rows, array_code, "euclidean", None)).all()


def test_an_epoch_of_shuffled_batches_holds_every_row_once(array_code):
    epoch = list(shuffled_batches(dataset(X, 1), [100] * 9, STREAMS))
    assert all((np.diff(rows) > 0).all() for rows in epoch)
    assert_array_equal(np.sort(np.concatenate(epoch)), np.arange(len(X)))


@pytest.mark.parametrize("metric", METRICS)
def test_probing_finds_the_nearest_centre_in_the_nearest_groups(device, metric):
    rows = X[:150]
    data = dataset(rows, 40, device, metric=metric)
    centers, group_centers = data.centers_at(X[200:240].copy()), data.centers_at(X[300:304].copy())
    groups = np.arange(40) % 4
    labels = on_host(Assignment(data, centers, Probes.of(group_centers, groups, 2)).labels())
    probed = judge.squared_distances(rows, on_host(group_centers.values), metric).argsort(axis=1)[:, :2]
    is_seen = (groups == probed[:, :1]) | (groups == probed[:, 1:])
    squared = judge.squared_distances(rows, on_host(centers.values), metric)
    assert_array_equal(labels, np.where(is_seen, squared, np.inf).argmin(axis=1))
    assert (labels != squared.argmin(axis=1)).any()


def transferred(device, metric, weights, start):
    data = dataset(X[:120], len(start), device, weights, metric)
    return on_host(
        list(islice(hartigan(data, data.centers_at(start.copy()), 0.0, 2, STREAMS), 6))[-1].centers.values
    )


@pytest.mark.heavy
@pytest.mark.parametrize("weights", [None, WEIGHTS[:120]], ids=["plain", "weighted"])
@pytest.mark.parametrize("metric", METRICS)
def test_hartigan_goes_on_from_where_lloyd_stops(device, metric, weights):
    with cpu_path("off") as array_code:
        stuck = KMeans(15, init=X[:15], tol=0, metric=metric).fit(X[:120], sample_weight=weights)
        expected = transferred(array_code, metric, weights, stuck.cluster_centers_)
    assert judge.inertia(X[:120], expected, weights, metric) < 0.97 * stuck.inertia_
    assert_array_equal(transferred(device, metric, weights, stuck.cluster_centers_), expected)


@pytest.mark.parametrize("seed", range(2))
def test_growing_finds_every_blob_and_more_outliers_than_were_seeded(seed):
    rows, means = blobs(60_000, 64, 120)
    outliers = 1000 * np.random.default_rng(0).standard_normal((80, 64)).astype(np.float32)
    rows[::750] = outliers
    assert plan(FitConfig(200), *rows.shape).n_seeded < len(outliers)
    with cpu_path("on"):
        model = KMeans(200, random_state=seed).fit(rows)
    assert centroid_index(model.cluster_centers_, np.vstack([means, outliers])) == 0


def test_an_annealed_fit_of_a_file_has_the_bits_of_one_in_memory(tmp_path):
    h5py = pytest.importorskip("h5py")
    rows = blobs(40_000, 128, 300, spread=0.5)[0]
    assert plan(FitConfig(100), *rows.shape).anneals
    with cpu_path("on"), h5py.File(tmp_path / "rows.h5", "w") as file:
        model = KMeans(100, random_state=0).fit(rows)
        stored = [rows[:999], file.create_dataset("rows", data=rows[999:])]
        assert_same_model(KMeans(100, random_state=0).fit(stored), model)
    assert model.n_iter_ <= 5


@pytest.mark.parametrize("n_features", [2, 24])
def test_very_many_centres_leave_no_cluster_empty(n_features):
    rows = blobs(40_000, n_features, 50)[0]
    with cpu_path("on"):
        model = KMeans(5000, random_state=0).fit(rows)
        plain = KMeans(5000, init=rows[:5000], max_iter=10).fit(rows)
    assert np.bincount(model.labels_, minlength=5000).min() > 0
    assert_array_equal(model.labels_[::100], judge.labels(rows[::100], model.cluster_centers_))
    assert model.inertia_ < 0.95 * plain.inertia_


@pytest.mark.parametrize("n_distinct", [6000, 4300, 300])
def test_seeding_by_region_gives_distinct_rows_while_there_are_any(n_distinct):
    rows = np.resize(blobs(n_distinct, 3, 20)[0], (9000, 3))
    with cpu_path("on"):
        centers, numbers = kmeans_plusplus(rows, 4200, random_state=0)
    assert_array_equal(centers, rows[numbers])
    assert len(np.unique(centers, axis=0)) == min(n_distinct, 4200)


def test_seeding_by_region_is_about_as_good_as_scikit_learns():
    rows = blobs(20_000, 3, 20)[0].astype(np.float64)
    with cpu_path("on"):
        starts = (
            kmeans_plusplus(rows, 4200, random_state=0),
            cluster.kmeans_plusplus(rows, 4200, random_state=0, n_local_trials=2),
        )
        ours, theirs = (-KMeans.from_centers(centers).score(rows) for centers, _ in starts)
    assert ours < 1.05 * theirs


def test_a_refined_fit_stops_by_its_gain_unless_tol_is_zero(array_code):
    rows = np.random.default_rng(0).standard_normal((30_000, 3))
    loose, default, strict = (KMeans(8, tol=tol, random_state=0).fit(rows) for tol in (1e-2, 1e-4, 0))
    assert loose.n_iter_ <= default.n_iter_ < strict.n_iter_
    assert default.inertia_ < 1.005 * strict.inertia_
    assert KMeans(8, init=strict.cluster_centers_, tol=0).fit(rows).n_iter_ == 1
