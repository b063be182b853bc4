"""Fits keep nothing behind, and make no array of rows by centres."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

from gpukm import KMeans
from gpukm.data import placement


@pytest.fixture
def traced_bytes():
    """Starts counting, and gives a function that returns the (current, peak) bytes since then."""

    def start():
        tracemalloc.start()
        return tracemalloc.get_traced_memory

    yield start
    tracemalloc.stop()


def test_a_model_holds_no_reference_to_its_data(device):
    arrays = np.random.default_rng(0).random((50, 2)), np.ones(50)
    references = [weakref.ref(array) for array in arrays]
    model = KMeans(2, max_iter=2, random_state=0, device=device).fit(arrays[0], sample_weight=arrays[1])
    model.predict(arrays[0])
    del arrays
    gc.collect()
    assert all(reference() is None for reference in references)


def test_memory_levels_off_over_many_fits(cpu, traced_bytes):
    X = np.random.default_rng(0).random((400, 20))

    def fit_each(cluster_counts):
        for k in cluster_counts:
            KMeans(k, init=X[:k], max_iter=1, device=cpu).fit(X)
        gc.collect()

    fit_each(range(1, 202, 20))
    measure = traced_bytes()
    fit_each(range(2, 202))
    assert measure()[0] < 200_000


def test_no_array_of_rows_by_centres(cpu, traced_bytes):
    X = np.random.default_rng(0).random((50_000, 20), np.float32)
    model = KMeans(1000, init=X[:1000], max_iter=1, device=cpu)
    model.fit(X[:3000]).nearest(X[:3000], 2)
    measure = traced_bytes()
    model.fit(X).nearest(X, 2)
    assert measure()[1] < len(X) * 1000 / 2


def test_a_long_transform_does_not_hold_its_result_twice(array_code, traced_bytes, monkeypatch):
    monkeypatch.setattr(placement, "HOST_BLOCK_ROWS", 30_000)
    monkeypatch.setattr(placement, "HOST_RESULT_BYTES", 1 << 20)
    X = np.random.default_rng(0).random((31_000, 2))
    model, measure = KMeans.from_centers(X[:100]), traced_bytes()
    result_bytes = model.transform(X).nbytes
    assert measure()[1] < 1.3 * result_bytes
