"""Kernels read whole vectors, yet never a byte of a page that holds none of X."""

import ctypes
import mmap
import os

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

from gpukm import KMeans
from tests.support.new_process import run_script

DTYPES = [np.uint8, np.int16, np.float16, bfloat16, np.float32, np.float64]
WIDTHS = [1, 3, 7, 17, 21, 67]


def beside_unreadable_pages(array):
    """Yield copies that start where such a page ends, and that end at or just before the next one."""
    page, protect = mmap.PAGESIZE, ctypes.CDLL(None).mprotect
    room = array.nbytes + page - array.nbytes % page + page
    memory = np.frombuffer(mmap.mmap(-1, page + room + page), np.uint8)
    for start in 0, page + room:
        assert protect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(page), 0) == 0
    for gap in room - array.nbytes, 0, array.itemsize, 128:
        copy = memory[page + room - gap - array.nbytes : page + room - gap].view(array.dtype)
        copy[:] = array.ravel()
        yield copy.reshape(array.shape)


def answers(X, weights, k, metric):
    model = KMeans(k, init=X[:k], max_iter=3, metric=metric, device="cpu").fit(X, sample_weight=weights)
    return (
        model.cluster_centers_,
        model.labels_,
        model.predict(X),
        *model.nearest(X, min(k, 2)),
        model.transform(X),
    )


def check_every_shape():
    rng = np.random.default_rng(0)
    for dtype in DTYPES:
        for width in WIDTHS:
            # These reach the direct kernel, the float32 screens and the int8 screen.
            for n_rows, k, metric in (1, 1, "cosine"), (333, 2, "euclidean"), (333, 50, "euclidean"):
                X = rng.integers(1, 250, (n_rows, width)).astype(dtype)
                weights = rng.random(n_rows)
                expected = answers(X, weights, k, metric)
                for placed in zip(*map(beside_unreadable_pages, (X, weights)), strict=True):
                    for found, wanted in zip(answers(*placed, k, metric), expected, strict=True):
                        assert_array_equal(found, wanted)


@pytest.mark.skipif(os.name != "posix", reason="needs mprotect")
def test_rows_right_after_and_right_before_an_unreadable_page():
    """In a process of its own, as a stray read kills it."""
    script = "from tests.backend.test_page_edges import check_every_shape; check_every_shape()"
    run_script(script, GPUKM_KERNELS="on", PYTHONFAULTHANDLER="1")
