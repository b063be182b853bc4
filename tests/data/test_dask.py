"""Dask arrays and DataFrames, on a real cluster of two processes and without one."""

import gc
import os
import signal
import weakref

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone

from gpukm import BalancedKMeans, BisectingKMeans, KMeans, MiniBatchKMeans
from tests.support.checks import assert_skips

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

import dask.array as da  # noqa: E402
import dask.dataframe as dd  # noqa: E402
from distributed.utils_test import poll_for  # noqa: E402

from gpukm.data.distributed import ClusterParts  # noqa: E402

pytestmark = pytest.mark.usefixtures("array_code")

RNG = np.random.default_rng(0)
X = (RNG.normal(size=(9000, 5)) + 3 * RNG.integers(2, size=(9000, 5))).astype(np.float32)
WEIGHTS = RNG.exponential(size=9000) * (RNG.random(9000) < 0.97)
TABLE = pd.DataFrame(X, columns=list("abcde"))
UNEVEN = (0, 3000, 1, 0, 999, 2500, 2500, 0), (2, 3)


@pytest.fixture(scope="module")
def cluster_client():
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            env={"GPUKM_KERNELS": "off"},
            silence_logs="CRITICAL",
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    with cluster_client.as_current(), dask.config.set(scheduler="distributed"):
        yield cluster_client


@pytest.fixture(params=["cluster", "streamed"])
def placement(request):
    """The start of the `device_` that a fit should report."""
    if request.param == "cluster":
        request.getfixturevalue("client")
    return "dask:cpu" if request.param == "cluster" else "cpu"


def interleaved(client, array, n_chunks):
    """A Dask array whose chunks go to the two workers in turn, and can be computed again."""
    workers, chunks = sorted(client.nthreads()), []
    for index, part in enumerate(np.array_split(array, n_chunks)):
        chunk = client.submit(np.copy, part, workers=workers[index % 2], allow_other_workers=True, pure=False)
        chunks.append(da.from_delayed(chunk, part.shape, part.dtype))
    return da.concatenate(chunks)


def assert_fits_as_in_memory(model, data, rows=X, weights=None, data_weights=None):
    expected = clone(model).fit(rows, sample_weight=weights)
    model.fit(data, sample_weight=weights if data_weights is None else data_weights)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_, strict=True)
    np.testing.assert_array_equal(model.labels_, expected.labels_, strict=True)
    assert (model.inertia_, model.n_iter_) == (expected.inertia_, expected.n_iter_)


@pytest.mark.parametrize(
    "model",
    [
        KMeans(4, random_state=0, max_iter=4),
        KMeans(4, random_state=0, max_iter=3, metric="cosine", init="random", n_init=2),
        MiniBatchKMeans(4, random_state=0, batch_size=500, max_iter=1),
    ],
    ids=["default", "cosine", "mini-batch"],
)
def test_uneven_empty_and_column_split_chunks(placement, model):
    assert_fits_as_in_memory(model, da.from_array(X, UNEVEN))
    assert model.device_ == placement


def test_chunks_that_alternate_between_workers(client):
    data = interleaved(client, X, 7)
    assert_fits_as_in_memory(KMeans(4, random_state=1, max_iter=3), data, weights=WEIGHTS)
    far_start = np.vstack([X[:2], np.full((3, 5), 99)])  # leaves three clusters to refill
    assert_fits_as_in_memory(KMeans(5, init=far_start, max_iter=2), data)


def test_unknown_chunk_sizes_and_dask_weights(placement):
    data, is_kept = da.from_array(X, (2000, 2)), X[:, 0] > 0
    weights = da.from_array(WEIGHTS, 3500)[da.from_array(is_kept, 3500)]
    model = KMeans(3, init=X[:3], max_iter=2)
    assert_fits_as_in_memory(model, data[data[:, 0] > 0], X[is_kept], WEIGHTS[is_kept], weights)
    expected = model.score(X[is_kept], sample_weight=WEIGHTS[is_kept])
    assert model.score(data[data[:, 0] > 0], sample_weight=weights) == expected
    np.testing.assert_array_equal(model.predict(data[data[:, 0] > 0]).compute(), model.labels_)


def test_dataframe_keeps_feature_names(placement):
    frame = dd.from_pandas(TABLE.assign(weight=WEIGHTS), npartitions=4).query("index >= 3000")
    model, columns = KMeans(3, init=X[:3], max_iter=2), list("abcde")
    assert_fits_as_in_memory(model, frame[columns], TABLE[3000:], WEIGHTS[3000:], frame.weight)
    assert list(model.feature_names_in_) == columns
    np.testing.assert_array_equal(model.predict(frame[columns]).compute(), model.labels_)
    np.testing.assert_allclose(model.transform(frame[columns]).compute(), model.transform(TABLE[3000:]), 1e-6)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[columns[::-1]])


def test_sparse_chunks(placement):
    rows = np.where(X > 3, X, 0)
    data = da.from_array(rows, (4000, 5)).map_blocks(sparse.csr_matrix)
    model = KMeans(3, random_state=0, max_iter=2)
    assert_fits_as_in_memory(model, data, sparse.csr_array(rows))
    np.testing.assert_array_equal(model.predict(data).compute(), model.labels_)


def test_partial_fit(placement):
    models = [MiniBatchKMeans(3, random_state=0) for _ in range(2)]
    for part in np.split(X, 2):
        models[0].partial_fit(part)
        models[1].partial_fit(da.from_array(part, (1000, 5)))
    np.testing.assert_array_equal(models[0].cluster_centers_, models[1].cluster_centers_)


def test_results_for_each_row_are_lazy(placement):
    model, data = KMeans.from_centers(X[:4]), da.from_array(X, UNEVEN)

    def refuse(*args, **kwargs):
        raise AssertionError("computed too early")

    with dask.config.set(scheduler=refuse):
        results = model.predict(data), *model.nearest(data, 2), model.transform(data)
    expected = model.predict(X), *model.nearest(X, 2), model.transform(X)
    model.cluster_centers_ += 1  # a later change must not reach results that are yet to be computed
    for lazy, computed, right in zip(results, dask.compute(*results), expected, strict=True):
        assert (lazy.shape, lazy.dtype) == (right.shape, right.dtype)
        np.testing.assert_allclose(computed, right, rtol=1e-6, strict=True)


def test_bad_input_is_named_by_chunk_and_row(placement):
    spoiled = X.copy()
    spoiled[-1, 4] = np.nan
    data, model = da.from_array(spoiled, (3000, 5)), KMeans.from_centers(X[:2])
    for call in (model.fit, model.score, lambda data: model.predict(data).compute()):
        with pytest.raises(ValueError, match="chunk 2 of X contains NaN at row 2999, column 4"):
            call(data)
    with pytest.raises(ValueError, match="has 4 features"):
        model.predict(data[:, :4])
    for call in (model.fit, model.predict):
        with pytest.raises(ValueError, match="2D"):
            call(data[:, 0])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.r_[np.ones(8999), -1], r"negative \(-1\) at row 8999"),
        (np.zeros(9000), "all zero"),
        (np.ones(10), "X has 9000 rows"),
    ],
    ids=["negative", "zero", "short"],
)
def test_bad_dask_weights(placement, weights, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(da.from_array(X, (3000, 5)), sample_weight=da.from_array(weights, 4000))


def test_a_list_of_gpus_is_refused(client):
    with pytest.raises(ValueError, match="give each worker one GPU"):
        KMeans(2, device=["cuda:0", "cuda:1"]).fit(da.from_array(X))


def are_sums(answers):
    return getattr(answers[0], "ndim", 0) == 3


def test_an_iteration_moves_one_set_of_sums_for_each_worker(client, monkeypatch):
    sizes, run = [], ClusterParts.map

    def recording(parts, operation):
        answers = run(parts, operation)
        if are_sums(answers) and len(answers[0]) == 4:
            sizes.append([answer.nbytes for answer in answers])
        return answers

    monkeypatch.setattr(ClusterParts, "map", recording)
    data = interleaved(client, X, 20).persist()
    client.gather(client.futures_of(data))
    KMeans(4, init=X[:4], max_iter=3, tol=0).fit(data)
    assert [len(answers) for answers in sizes] == [2, 2, 2]
    assert np.max(sizes) <= 4 * 6 * 8 * 4  # k (d + 1) sums of at most four limbs
    assert all(len(holders) == 1 for holders in client.who_has(data).values())


def test_a_fit_leaves_nothing_on_the_cluster(client):
    def task_keys():
        return set(client.cluster.scheduler.tasks)

    before = task_keys()
    model = KMeans(2, init=X[:2], max_iter=1).fit(da.from_array(X, (3001, 5)))
    poll_for(lambda: task_keys() <= before, timeout=30)
    assert model.device_ == "dask:cpu"


def test_a_worker_killed_mid_fit_costs_only_a_recomputation(client, monkeypatch):
    process_ids, run, passes = client.run(os.getpid), ClusterParts.map, []

    def killing(parts, operation):
        answers = run(parts, operation)
        passes.append(are_sums(answers))
        if passes[-1] and sum(passes) == 2:
            os.kill(next(iter(process_ids.values())), signal.SIGKILL)
        return answers

    monkeypatch.setattr(ClusterParts, "map", killing)
    model = KMeans(6, init=X[:6], max_iter=6, tol=0)
    assert_fits_as_in_memory(model, interleaved(client, X, 6), weights=WEIGHTS)
    assert set(client.nthreads()) != set(process_ids)
    client.wait_for_workers(2)


def test_parquet_files_that_dask_fuses(placement, tmp_path):
    for index, part in enumerate(np.split(np.arange(len(X)), 12)):
        TABLE.iloc[part].to_parquet(tmp_path / f"{index:02}.parquet")
    frame, model = dd.read_parquet(tmp_path), KMeans(3, random_state=0)
    assert_fits_as_in_memory(model, frame[["a", "b"]], TABLE[["a", "b"]])
    labelled = frame.assign(label=model.predict(frame[["a", "b"]])).compute()
    np.testing.assert_array_equal(labelled.label, model.labels_)
    np.testing.assert_array_equal(labelled.c, TABLE.c)


def test_workers_may_spill_the_chunks(client):
    """Nothing else may hold a chunk, or spilling it would free no memory."""

    def spill_all(dask_worker):
        references = [
            weakref.ref(value)
            for value in dask_worker.data.values()
            if getattr(value, "shape", None) == (450, 5)
        ]
        while dask_worker.data.fast:
            dask_worker.data.evict()
        gc.collect()
        return len(references), sum(reference() is not None for reference in references)

    counts = []

    def init(rows, n_clusters, random_state):  # called between passes
        counts.extend(client.run(spill_all).values())
        return X[:n_clusters]

    model = KMeans(4, init=init, n_init=2, max_iter=3).fit(interleaved(client, X, 20))
    n_spilled, n_held = np.sum(counts, axis=0)
    assert (n_spilled >= 40, n_held) == (True, 0)
    np.testing.assert_array_equal(model.labels_, KMeans(4, init=X[:4], max_iter=3).fit(X).labels_)


@pytest.mark.parametrize("form", [np.asarray, np.ma.masked_invalid])
def test_rows_with_missing_cells_are_skipped(placement, form):
    rows = np.where(X[:600] > 4.5, np.nan, X[:600])
    rows[:200, 0] = np.nan  # a whole chunk
    model = KMeans(3, init=X[:3], max_iter=2)
    assert_skips(model, da.from_array(form(rows), (200, 5), asarray=False), rows, WEIGHTS[:600])


def test_bisecting_grows_the_same_tree(placement):
    model = BisectingKMeans(3, max_iter=2, random_state=0)
    expected = clone(model).fit(X, sample_weight=WEIGHTS)
    rows = da.from_array(X, (3000, 5))
    np.testing.assert_array_equal(
        model.fit(rows, sample_weight=WEIGHTS).tree_centers_, expected.tree_centers_
    )
    np.testing.assert_array_equal(model.predict(rows).compute(), expected.labels_)


def test_a_fit_goes_on_after_its_only_worker_is_restarted(monkeypatch):
    run, passes = ClusterParts.map, []

    def killing(parts, operation):
        passes.append(operation)
        if len(passes) == 3:
            os.kill(process_id, signal.SIGKILL)
        return run(parts, operation)

    monkeypatch.setattr(ClusterParts, "map", killing)
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": "CRITICAL"}
    with (
        distributed.LocalCluster(n_workers=1, env={"GPUKM_KERNELS": "off"}, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        [process_id] = client.run(os.getpid).values()
        assert_fits_as_in_memory(KMeans(3, init=X[:3], max_iter=3), da.from_array(X, (3000, 5)))
        assert process_id not in client.run(os.getpid).values()


def test_size_limits_and_one_column_give_the_bits_of_rows_in_memory(placement):
    rows, weights = X[:120], WEIGHTS[:120]
    for model, values in (
        (BalancedKMeans(4, init=rows[:4], max_iter=1, random_state=0), rows),
        (KMeans(4), rows[:, :1]),
    ):
        expected = model.fit(values, sample_weight=weights).labels_
        model.fit(da.from_array(values, (50, 5)), sample_weight=weights)
        assert model.device_.startswith(placement)
        np.testing.assert_array_equal(model.labels_, expected)
