"""Small fits that the CUDA tests compare with the CPU's."""

import numpy as np

from gpukm import KMeans
from tests.support.code_paths import CPU_PATHS


def blobs(n_rows, n_features, n_blobs=6, spread=5, dtype=np.float32):
    rng = np.random.default_rng(n_rows + n_features)
    means = spread * rng.normal(size=(n_blobs, n_features))
    return (means[rng.integers(n_blobs, size=n_rows)] + rng.normal(size=(n_rows, n_features))).astype(dtype)


def fit(X, start, device, sample_weight=None, **params):
    model = KMeans(len(start), **{"init": start, "max_iter": 4, "device": device, **params})
    return model.fit(X, sample_weight=sample_weight)


def assert_matches_cpu(model, X, sample_weight=None):
    """The same parameters give the same bits on the CPU."""
    with CPU_PATHS["numpy"]() as device:
        expected = KMeans(**{**model.get_params(), "device": device, "memory_limit": None})
        expected.fit(X, sample_weight=sample_weight)
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert (model.inertia_, model.n_iter_) == (expected.inertia_, expected.n_iter_)
