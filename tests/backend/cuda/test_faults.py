"""A GPU, package or kernel that does not work is named, and never changes a result."""

import signal
import sys
import threading
import warnings
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

from gpukm import KMeans
from gpukm.api import info
from gpukm.backend import costs, cuda, devices
from gpukm.backend.cuda import discovery
from tests.support.cuda.code_paths import forget_devices, simulated
from tests.support.cuda.fits import assert_matches_cpu, blobs, fit


@pytest.fixture
def driver(monkeypatch, array_code):
    """Sets the status with which the driver starts, and makes every job worth a GPU."""
    monkeypatch.setattr(costs, "CUDA_START_SECONDS", 0)
    monkeypatch.setattr(costs, "CUDA_COMPILE_SECONDS", 0)
    monkeypatch.setattr(costs, "CUDA_PASS_SECONDS", 0)
    forget_devices()
    yield lambda status: monkeypatch.setattr(discovery, "_start_driver", lambda: status)
    forget_devices()


def fit_twice(X, device="cuda", **params):
    """The warnings of two fits, which must both be right."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        models = [fit(X, X[:4], device, max_iter=2, **params) for _ in range(2)]
    for model in models:
        assert_matches_cpu(model, X)
        assert model.device_ == ("cuda:0" if device == "cuda" else "cpu")
    return [str(warning.message) for warning in caught]


def test_without_a_gpu_auto_is_quiet_and_cuda_says_what_to_install(driver):
    driver(discovery.NO_DEVICE)
    assert fit_twice(blobs(50, 3), "auto") == []
    with pytest.raises(RuntimeError, match=r'no NVIDIA driver.*pip install "\.\[cuda12\]"'):
        KMeans(2, device="cuda").fit(blobs(50, 3))
    assert info.describe()[-1].startswith("cuda: off, because no NVIDIA driver")


@pytest.mark.parametrize(("status", "cause"), [(0, "CuPy does not start"), (803, "status 803")])
def test_a_gpu_that_cannot_be_used_warns_once(driver, monkeypatch, status, cause):
    driver(status)
    monkeypatch.setitem(sys.modules, "cupy", None)
    (warning,) = fit_twice(blobs(50, 3), "auto")
    assert cause in warning


@pytest.mark.skipif(sys.platform == "win32", reason="signals one thread")
@pytest.mark.parametrize("load", [discovery.probe, discovery.triton_fault], ids=["cupy", "kernels"])
def test_ctrl_c_lets_the_first_import_finish(driver, monkeypatch, load):
    may_finish, has_finished = threading.Event(), threading.Event()

    def slow_import(name):
        may_finish.wait(0.1)  # until the caller waits
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        may_finish.wait(10)
        has_finished.set()

    driver(0)
    monkeypatch.setattr(discovery, "import_module", slow_import)
    with pytest.raises(KeyboardInterrupt):
        load()
    may_finish.set()
    assert has_finished.wait(10)


def test_auto_takes_the_gpu_only_for_large_jobs(cupy, monkeypatch):
    monkeypatch.setattr(devices, "_seconds_without_cuda", 0.0)
    assert devices.open_backend("auto", costs.Job(10_000, 8, 8, 30)).device.name == "cpu"
    assert devices.open_backend("auto", costs.Job(10**7, 128, 1024, 30)).device.name == "cuda:0"


def test_a_gpu_that_is_not_there(cupy):
    with pytest.raises(RuntimeError, match="no cuda:2: CUDA sees 2"):
        KMeans(2, device="cuda:2").fit(blobs(50, 3))


def test_tf32_is_not_trusted(monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")
    with simulated(kernels=False):
        assert not cuda.open_cuda(None).device.float32_is_exact


def test_without_triton_the_array_code_runs(monkeypatch):
    with simulated():
        monkeypatch.setitem(sys.modules, "gpukm.backend.cuda.kernels", None)
        (warning,) = fit_twice(blobs(50, 3))
        assert "Triton does not load" in warning
        assert "Triton does not load" in info.describe()[-1]


@pytest.mark.parametrize("kernel", ["magnitudes", "prepare_centers", "search", "accumulate", "move"])
def test_a_kernel_that_does_not_build_warns_once(kernel):
    with simulated():
        launcher = cuda.open_cuda(None).kernels.tuned.launch
        load = launcher.load
        launcher.load = lambda variant: load(variant) if variant.kernel.__name__ != kernel else 1 / 0
        (warning,) = fit_twice(blobs(50, 3))
    assert f"{kernel} did not build" in warning
    assert "ZeroDivisionError" in warning


class DriverError(RuntimeError):
    def __init__(self, status):
        self.status = status


def test_a_refused_launch_warns_once():
    def refuse(*_):
        raise DriverError(701)

    with simulated():
        launcher = cuda.open_cuda(None).kernels.tuned.launch
        load = launcher.load
        launcher.load = lambda variant: refuse if variant.kernel.__name__ == "screen" else load(variant)
        (warning,) = fit_twice(blobs(50, 3))
    assert "screen did not launch" in warning


def test_lack_of_memory_for_a_module_leaves_the_kernels_on():
    errors = [DriverError(2)]

    def short_of_memory(variant):
        if errors:
            raise errors.pop()
        return load(variant)

    with simulated() as cupy:
        launcher = cuda.open_cuda(None).kernels.tuned.launch
        load, launcher.load = launcher.load, short_of_memory
        assert fit_twice(blobs(100, 3)) == []
    assert not errors
    assert cupy.machine.counts["screen"]


@pytest.mark.parametrize(
    "kernel",
    ["magnitudes", "total", "distances", "screen", "rescreen", "search", "accumulate", "means", "move"],
)
def test_a_kernel_that_is_wrong_is_caught_before_it_is_used(kernel, monkeypatch):
    with simulated(self_check=True):
        monkeypatch.setattr("gpukm.backend.cuda.check.MAX_VALUES", 0)
        launcher = cuda.open_cuda(None).kernels.tuned.launch
        load = launcher.load
        launcher.load = lambda variant: (
            load(variant) if variant.kernel.__name__ != kernel else lambda *_: None
        )
        (warning,) = fit_twice(blobs(50, 3))
    assert "disagree with the array code on a sample of " in warning


def test_a_wrong_bound_is_caught(monkeypatch):
    with simulated(self_check=True):
        monkeypatch.setattr("gpukm.backend.cuda.check.MAX_VALUES", 0)
        monkeypatch.setattr(
            "gpukm.backend.cuda.screen_kernels.loosen", lambda upper, lower, *_: (0 * upper, lower)
        )
        (warning,) = fit_twice(blobs(50, 3))
    assert "disagree" in warning


@pytest.mark.parametrize(
    ("dtype", "n_features", "metric", "center_dtype"),
    [
        (np.uint8, 8, "euclidean", np.float64),
        (ml_dtypes.bfloat16, 12, "cosine", np.float32),
        (np.float32, 16, "euclidean", np.float32),
    ],
)
def test_sound_kernels_pass_a_check_of_every_variant_that_runs(
    monkeypatch, dtype, n_features, metric, center_dtype
):
    monkeypatch.setattr("gpukm.backend.cuda.check.MAX_VALUES", 0)
    X = np.abs(blobs(20, n_features, spread=40)).astype(dtype)
    fallback, loaded = pytest.importorskip("gpukm.backend.cuda.fallback"), []
    with simulated(self_check=True) as cupy:
        check, launcher = fallback.check, cuda.open_cuda(None).kernels.tuned.launch
        load, is_in_check = launcher.load, []

        def watched_check(*args):
            is_in_check.append(True)
            check(*args)
            is_in_check.pop()

        with mock.patch.object(fallback, "check", watched_check):
            launcher.load = lambda variant: (
                loaded.append((variant.kernel.__name__, bool(is_in_check))) or load(variant)
            )
            fit(X, X[:3], "cuda", metric=metric, max_iter=1)
            model = KMeans.from_centers((X[:3] + np.float64(0.1)).astype(center_dtype), metric=metric)
            shifted = cupy.asarray(np.append(X[0, :1], X))[1:].reshape(X.shape)
            model.predict(shifted)
            model.nearest(shifted, 2)
            model.transform(shifted)
    assert [name for name, was_checked in loaded if not was_checked] == []
    assert {"screen", "rescreen", "transform"} <= {name for name, _ in loaded}


def test_info_names_each_gpu_and_its_code():
    with simulated():
        versions, cpu, *gpus = info.describe()
    assert "numpy" in versions
    assert cpu.startswith("cpu: ")
    assert [line.split(": ")[::2] for line in gpus] == [[f"cuda:{i}", "Triton kernels"] for i in range(2)]
