"""A job takes memory in proportion to what is free, gives it back, and gets by when it is refused some."""

import gc

import pytest

from gpukm import KMeans, MiniBatchKMeans
from gpukm.backend import costs, cuda, devices
from gpukm.backend.cuda import notes
from gpukm.backend.cuda.device import KEPT_BYTES
from tests.support.cuda.code_paths import CUDA_PATHS, simulated
from tests.support.cuda.fits import assert_matches_cpu, blobs, fit


@pytest.fixture
def no_collector():
    """Memory that waits for Python's cycle collector has not been given back."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def gpu_always_pays(monkeypatch, array_code):
    for name in ("CUDA_START_SECONDS", "CUDA_PASS_SECONDS", "CUDA_COMPILE_SECONDS"):
        monkeypatch.setattr(costs, name, 0)


@pytest.mark.parametrize("device", ["cuda", ["cuda:0", "cuda:1"]])
@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
def test_a_fit_leaves_nothing_on_the_gpu(cupy, no_collector, estimator, device):
    X, machine = blobs(20_000, 64), cupy.machine
    model = estimator(3, max_iter=1, random_state=0, device=device).fit(X)
    assert machine.peak[0] > KEPT_BYTES
    assert machine.used[0] == machine.used[1] == 0
    # The pool is emptied while the last centres are still in use.
    assert machine.held(0) + machine.held(1) <= 2 * 8 * model.cluster_centers_.size


@pytest.mark.parametrize("method", ["predict", "transform", "score"])
def test_a_question_leaves_only_the_centres(cupy, no_collector, method):
    X = blobs(20_000, 64)
    model = KMeans.from_centers(X[:3], device="cuda")
    getattr(model, method)(X)
    assert cupy.machine.held(0) < 10_000


def test_small_calls_keep_their_memory_for_the_next(cupy):
    X = blobs(100, 4)
    KMeans.from_centers(X[:3], device="cuda").predict(X)
    assert cupy.machine.cached[0]
    assert not cupy.machine.counts["releases"]


def test_real_fits_give_the_pool_back(no_collector):
    X = blobs(30_000, 45)
    with CUDA_PATHS["triton"]():
        pool = cuda.open_cuda(None).device.xp.get_default_memory_pool()
        pool.free_all_blocks()
        before = pool.total_bytes()
        fit(X, X[:8], "cuda", max_iter=1)
        assert pool.total_bytes() - before < X.nbytes / 2


def test_a_large_card_with_little_free_is_enough():
    X = blobs(2000, 45)
    with simulated(kernels=False, memory=80 << 30) as cupy:
        assert_matches_cpu(fit(X, X[:8], "cuda", memory_limit="5MB"), X)
        assert cupy.machine.peak[0] < 5e6
        cupy.machine.used[0] += (80 << 30) - 5_000_000
        assert_matches_cpu(fit(X, X[:8], "cuda"), X)
    assert not cupy.machine.counts["out of memory"]


@pytest.mark.parametrize("least_free", [cuda.MIN_FREE_BYTES, 0], ids=["for any job", "for this job"])
def test_auto_takes_the_cpu_when_the_card_is_too_full(gpu_always_pays, monkeypatch, least_free):
    monkeypatch.setattr(cuda, "MIN_FREE_BYTES", least_free)
    X = blobs(20_000, 2)
    with simulated(kernels=False) as cupy:
        assert fit(X, X[:3], "auto").device_ == "cuda:0"
        cupy.machine.free_all_blocks()
        cupy.machine.used[0] = cupy.machine.memory - 100_000
        assert fit(X, X[:3], "auto").device_ == "cpu"


def test_auto_counts_compiling_until_it_has_been_done(cupy, monkeypatch):
    monkeypatch.setattr(costs.Job, "kernel_seconds", 3.0)
    chosen = []
    for n_features in (100, 120, 500):
        monkeypatch.setattr(devices, "_seconds_without_cuda", 0.0)
        chosen.append(devices.open_backend("auto", costs.Job(1, n_features, 8, 30)).device.name)
        notes.record_compiled(n_features)
    assert chosen == ["cpu", "cuda:0", "cpu"]


def test_refused_pinned_memory_only_slows_the_upload(cupy, monkeypatch):
    def refuse(size):
        cupy.machine.counts["refusals"] += 1
        raise cupy.cuda.runtime.CUDARuntimeError(2)

    monkeypatch.setattr(cupy.cuda, "alloc_pinned_memory", refuse)
    X = blobs(10_000, 16)
    assert_matches_cpu(fit(X, X[:3], "cuda", max_iter=1), X)
    assert cupy.machine.counts["refusals"]


def test_moving_the_centres_is_tried_again_with_more_room(cupy, monkeypatch):
    kernels = cuda.open_cuda(None).kernels
    move_centers, errors = kernels.move_centers, [MemoryError(), None, MemoryError()]

    def short_of_memory(*args):
        if errors and (error := errors.pop()):
            raise error
        return move_centers(*args)

    monkeypatch.setattr(kernels, "move_centers", short_of_memory)
    X = blobs(1000, 4)
    assert_matches_cpu(fit(X, X[:3], "cuda"), X)
    assert not errors
