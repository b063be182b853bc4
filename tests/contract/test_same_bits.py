"""One answer on every path, block size, thread count and kind of processor."""

import functools
import hashlib
import platform

import numpy as np
import pytest

from gpukm import KMeans
from gpukm.backend.array.host import Host
from gpukm.data import placement
from tests.support.code_paths import cpu_path
from tests.support.new_process import run_script

pytestmark = pytest.mark.heavy


def fingerprints(device):
    """Hashes of narrow and wide fits, each from a given start and from a seed."""
    hashes = []
    for n_rows, width, k in [(30_000, 3, 40), (9_000, 70, 80)]:
        rng = np.random.default_rng(width)
        X = rng.standard_normal((k, width), np.float32)[rng.integers(k, size=n_rows)]
        X += rng.standard_normal(X.shape, np.float32)
        for init, weights in [(X[:k], rng.random(n_rows)), ("k-means++", None)]:
            model = KMeans(k, init=init, max_iter=6, random_state=0, device=device).fit(X, None, weights)
            results = [model.cluster_centers_, model.labels_, model.inertia_, *model.nearest(X[::9], 3)]
            hashes.append(hashlib.sha256(b"".join(np.array(part).tobytes() for part in results)).hexdigest())
    return hashes


@functools.cache
def reference():
    with cpu_path("off") as device:
        return fingerprints(device)


def fingerprints_of_fresh_process(**environment):
    script = "from tests.contract.test_same_bits import fingerprints; print(*fingerprints('cpu'))"
    return run_script(script, GPUKM_KERNELS="on", **environment).split()


def test_every_path(device):
    assert fingerprints(device) == reference()


def test_block_sizes(device, monkeypatch):
    expected = reference()
    monkeypatch.setattr(placement, "HOST_BLOCK_ROWS", 1999)
    monkeypatch.setattr(placement, "DEVICE_BLOCK_ROWS", 1999)
    monkeypatch.setattr(Host, "batch_elements", 30_011)
    assert fingerprints(device) == expected


@pytest.mark.parametrize("private_sums_bytes", [0, 1 << 30], ids=["sums by cluster", "sums by row"])
def test_many_threads_with_short_tasks(monkeypatch, private_sums_bytes):
    expected = reference()
    monkeypatch.setattr("gpukm.backend.cpu.threads.allowed_cores", lambda: 7)
    monkeypatch.setattr("gpukm.backend.cpu.threads.SMALLEST_TASK", 3_000)
    monkeypatch.setattr("gpukm.backend.cpu.threads.LARGEST_TASK", 100_000)
    monkeypatch.setattr("gpukm.backend.costs.MAX_PRIVATE_SUMS_BYTES", private_sums_bytes)
    with cpu_path("on") as device:
        assert fingerprints(device) == expected


def test_one_thread():
    assert fingerprints_of_fresh_process(OMP_NUM_THREADS="1") == reference()


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 processors")
@pytest.mark.parametrize(("name", "features"), [("haswell", "+avx,+avx2,+fma,+f16c"), ("generic", "")])
def test_older_processors(name, features):
    assert fingerprints_of_fresh_process(NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features) == reference()
