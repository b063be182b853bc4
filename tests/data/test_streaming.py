"""Files, shards, memory limits and narrow types: where the rows are changes no bit."""

import os
import re
import tracemalloc
from functools import cache

import h5py
import ml_dtypes
import numpy as np
import pytest
import zarr
from sklearn.base import clone

from gpukm import KMeans, MiniBatchKMeans
from gpukm.backend.array.kernels import ArrayKernels
from gpukm.data import placement
from gpukm.data.block_reader import BlockReader
from tests.support import judge
from tests.support.code_paths import cpu_path

RNG = np.random.default_rng(0)
# Whole numbers that every narrow type holds, in more rows than the seeding samples.
X = (RNG.integers(30, size=(9000, 4)) + 60 * RNG.integers(2, size=(9000, 4))).astype(np.float32)
X[RNG.random(9000) < 0.01] = 0
WEIGHTS = RNG.exponential(size=9000) * (RNG.random(9000) < 0.98)
MODELS = {
    "default": (KMeans(5, random_state=0, max_iter=4), None),
    "cosine": (KMeans(5, random_state=0, max_iter=3, metric="cosine", init="random", n_init=1), WEIGHTS),
    "mini-batch": (MiniBatchKMeans(5, random_state=0, batch_size=700, max_iter=1), WEIGHTS),
}


def outcome(model):
    return model.cluster_centers_, model.cluster_centers_.dtype, model.labels_, model.inertia_, model.n_iter_


def fitted(name, rows, **parameters):
    model, weights = MODELS[name]
    return outcome(clone(model).set_params(**parameters).fit(rows, sample_weight=weights))


@cache
def in_memory(name):
    with cpu_path("off"):
        return fitted(name, X, device="cpu")


def memmap(rows, folder):
    np.save(folder / "rows.npy", rows)
    return np.load(folder / "rows.npy", mmap_mode="r")


def hdf5(rows, folder):
    return h5py.File(folder / "rows.h5", "w").create_dataset("X", data=rows, chunks=True, compression="lzf")


def zarr_array(rows, folder):
    return zarr.create_array(folder / "rows.zarr", data=rows, chunks=(2500, rows.shape[1]))


def mixed_shards(rows, folder):
    parts = np.split(rows, [0, 7, 7, 8, 3000, 5000, 8999])
    parts[1], parts[3] = parts[1].astype(np.float16), parts[3].astype(ml_dtypes.bfloat16)
    parts[4], parts[5] = hdf5(parts[4].astype(np.uint8), folder), memmap(parts[5].astype(">f4"), folder)
    return parts


STORES = {
    "memmap": memmap,
    "fortran-memmap": lambda rows, folder: memmap(np.asfortranarray(rows), folder),
    "hdf5": hdf5,
    "zarr": zarr_array,
    "shards": mixed_shards,
}


@pytest.fixture
def short_blocks(monkeypatch):
    for name in ("HOST_BLOCK_ROWS", "DEVICE_BLOCK_ROWS"):
        monkeypatch.setattr(placement, name, 2111)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("store", STORES)
def test_a_stored_fit_has_the_bits_of_one_in_memory(cpu, store, name, tmp_path, short_blocks):
    np.testing.assert_equal(fitted(name, STORES[store](X, tmp_path), device=cpu), in_memory(name))


@pytest.mark.heavy
@pytest.mark.parametrize("name", MODELS)
def test_shards_stream_through_every_device(device, name, tmp_path, short_blocks):
    np.testing.assert_equal(fitted(name, mixed_shards(X, tmp_path), device=device), in_memory(name))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("store", STORES)
def test_queries_of_stored_rows(cpu, store, metric, tmp_path, short_blocks):
    model, stored = KMeans.from_centers(X[1:8] + 0.5, metric=metric), STORES[store](X, tmp_path)
    np.testing.assert_array_equal(model.predict(stored), judge.labels(X, model.cluster_centers_, metric))
    np.testing.assert_equal(model.nearest(stored, 3), model.nearest(X, 3))
    assert model.score(stored, sample_weight=WEIGHTS) == model.score(X, sample_weight=WEIGHTS)
    expected = judge.distances(X, model.cluster_centers_, metric)
    np.testing.assert_allclose(model.transform(stored), expected, rtol=1e-6)


def test_one_wide_shard_makes_the_centres_float64(cpu):
    shards = [X[:100], X[100:200].astype(np.int64), X[200:300].astype(np.float64) / 3]
    model = KMeans(3, random_state=0)
    np.testing.assert_equal(outcome(clone(model).fit(shards)), outcome(model.fit(np.concatenate(shards))))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.float16, ml_dtypes.bfloat16])
def test_narrow_types_give_the_result_of_their_float32_copy(cpu, dtype, name):
    np.testing.assert_equal(fitted(name, X.astype(dtype), device=cpu), in_memory(name))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_over_their_whole_range(device, dtype):
    values = np.arange(0, 2**16, 83, dtype=np.uint16).view(dtype)
    rows = values[np.isfinite(values.astype(np.float32))][:765].reshape(-1, 3)
    model = KMeans(4, init=rows[::70].astype(np.float32), max_iter=2, device=device)
    np.testing.assert_equal(outcome(clone(model).fit(rows)), outcome(model.fit(rows.astype(np.float32))))


def test_zero_rows_take_no_part_in_a_cosine_fit(device):
    rows, start = X[:200][X[:200].any(axis=1)], X[[3, 4, 5]]
    model = KMeans(3, init=start, metric="cosine", tol=0, max_iter=3, device=device)
    expected, zeros = clone(model).fit(rows), np.zeros((2, 4), np.float32)
    model.fit([zeros, rows])
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    np.testing.assert_array_equal(model.labels_, [0, 0, *expected.labels_])
    assert model.inertia_ == expected.inertia_
    np.testing.assert_equal(model.nearest(zeros[:1], 2), ([[0, 1]], [[1, 1]]))
    np.testing.assert_array_equal(model.transform(zeros), 1)


# Memory


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def stated_need(call):
    with pytest.raises(MemoryError, match="but memory_limit allows") as refusal:
        call()
    return int(re.search(r"needs (\d+)MB", str(refusal.value))[1]) * 10**6


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    rows = np.random.default_rng(1).random((50_000, 256), np.float32)
    with h5py.File(tmp_path_factory.mktemp("large") / "rows.h5", "w") as file:
        yield file.create_dataset("X", data=rows)


@pytest.mark.parametrize("call", ["fit", "cosine", "mini-batch", "nearest"])
def test_the_stated_need_is_enough_and_is_kept_to(large_file, call):
    start = large_file[:4]
    calls = {
        "fit": lambda **limit: KMeans(4, init=start, max_iter=1, **limit).fit(large_file),
        "cosine": lambda **limit: KMeans(4, max_iter=1, metric="cosine", **limit).fit(large_file),
        "mini-batch": lambda **limit: MiniBatchKMeans(4, tol=0.1, **limit).fit(large_file),
        "nearest": lambda **limit: KMeans.from_centers(start, **limit).nearest(large_file, 2),
    }
    with cpu_path("on"):
        need = stated_need(lambda: calls[call](memory_limit=1, device="cpu"))
        KMeans(4, max_iter=1).fit(X).nearest(X, 2)  # loading the kernels is not workspace
        assert peak_bytes(lambda: calls[call](memory_limit=need, device="cpu")) <= need < large_file.nbytes


def test_the_limit_allows_for_sums_of_very_unequal_values(array_code):
    rows = np.random.default_rng(0).random((100, 400))
    model = KMeans(100, init=rows, max_iter=1, memory_limit=1)
    model.set_params(memory_limit=stated_need(lambda: model.fit(rows))).fit(rows)
    rows[0, :2] = 1e130, 1e-300
    model.set_params(memory_limit=stated_need(lambda: model.fit(rows)))
    assert peak_bytes(lambda: model.fit(rows)) <= model.memory_limit


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_narrow_rows_and_unit_rows_are_not_copied(metric):
    rows = np.random.default_rng(0).integers(256, size=(40_000, 512), dtype=np.uint8)
    model = KMeans(2, init=rows[:2], max_iter=1, metric=metric, device="cpu")
    with cpu_path("on"):
        model.fit(rows[:5000])
        assert peak_bytes(lambda: model.fit(rows)) < rows.nbytes / 2


def fail_on_long_blocks(monkeypatch, method, longest, after_calls):
    """Make a backend method run out of memory, once its work is half done. Returns the blocks that did."""
    original, calls, failed = getattr(ArrayKernels, method), [], []

    def limited(backend, block, *args):
        result = original(backend, block, *args)
        calls.append(block.n_rows)
        if len(calls) > after_calls and block.n_rows > longest:
            failed.append(block.n_rows)
            raise MemoryError
        return result

    monkeypatch.setattr(ArrayKernels, method, limited)
    return failed


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("method", ["assign", "accumulate"])
def test_running_out_of_memory_shrinks_the_blocks_and_goes_on(
    array_code, monkeypatch, tmp_path, method, name
):
    expected, failed = in_memory(name), fail_on_long_blocks(monkeypatch, method, 600, after_calls=2)
    np.testing.assert_equal(fitted(name, hdf5(X, tmp_path)), expected)
    assert failed


def test_running_out_of_memory_on_the_shortest_blocks_is_reported(array_code, monkeypatch):
    fail_on_long_blocks(monkeypatch, "assign", 0, after_calls=0)
    with pytest.raises(MemoryError):
        KMeans(2, init=X[:2]).fit(X)


def test_a_mini_batch_fit_without_labels_makes_few_passes(array_code, monkeypatch, tmp_path):
    """One checks the rows, and one finds those far from the rest. Tight clusters would take a third."""
    stored, passes, blocks = hdf5(X, tmp_path), [], BlockReader.blocks

    def counting(reader, with_values=True):
        passes.append(reader.n_rows * with_values)
        return blocks(reader, with_values)

    monkeypatch.setattr(BlockReader, "blocks", counting)
    MiniBatchKMeans(3, compute_labels=False, random_state=0).fit(stored, sample_weight=WEIGHTS)
    assert passes.count(len(X)) == 2


# Errors


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_nan_in_the_last_shard_is_named(cpu, metric, tmp_path, short_blocks):
    last = X[:5000].copy()
    last[4999, 2] = np.nan
    shards = [X[:10], X[:0], hdf5(last, tmp_path)]
    for model in (KMeans.from_centers(X[1:3], metric=metric), MiniBatchKMeans.from_centers(X[1:3])):
        for call in (model.fit, model.predict, model.score, model.nearest, model.transform):
            with pytest.raises(ValueError, match=r"X\[2\] contains NaN at row 4999, column 2"):
                call(shards)


def test_shards_of_different_widths_are_named():
    with pytest.raises(ValueError, match=r"X\[2\] has 3 columns, but X\[0\] has 4"):
        KMeans(2).fit([X, X, X[:0, :3]])


def test_a_shard_that_is_not_a_table_is_named():
    with pytest.raises(ValueError, match=r"X\[1\]"):
        KMeans(2).fit([X, X[0]])


def test_only_empty_shards_are_refused():
    with pytest.raises(ValueError, match="0 sample"):
        KMeans(2).fit([X[:0], X[:0]])


@pytest.mark.skipif(os.name != "posix", reason="a mapped file cannot be cut here")
def test_a_mapped_file_that_was_cut_short_is_named(array_code, tmp_path):
    mapped = memmap(X, tmp_path)
    os.truncate(mapped.filename, mapped.offset + X[:5000].nbytes + 3)
    with pytest.raises(OSError, match=r"X\[1\] from row 4900 on: .*rows.npy is cut short"):
        KMeans(2).fit([X, mapped[100:]])
    assert len(KMeans(2, max_iter=1).fit(mapped[:5000]).labels_) == 5000


def test_a_damaged_chunk_is_named(array_code, tmp_path, short_blocks):
    stored = zarr_array(X, tmp_path)
    os.truncate(tmp_path / "rows.zarr/c/3/0", 100)
    with pytest.raises(OSError, match=r"Could not read rows 6333 to 8443 of X\[1\]"):
        KMeans(2).fit([X, stored])
