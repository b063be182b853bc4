"""What a fit sends to the GPU, asks of it and reads back."""

import numpy as np
import pytest

from gpukm import KMeans
from tests.support.cuda.code_paths import simulated
from tests.support.cuda.fits import assert_matches_cpu, blobs, fit


@pytest.mark.parametrize("n_features", [3, 16])
def test_an_iteration_is_a_few_launches_and_one_small_download(n_features):
    X, counts = blobs(300, n_features, spread=0), []
    for max_iter in (2, 3):
        with simulated() as cupy:
            assert fit(X, X[:8], "cuda", max_iter=max_iter, tol=0).n_iter_ == max_iter
            counts.append(cupy.machine.counts)
    iteration = counts[1] - counts[0]
    assert iteration["launches"] <= 9
    assert iteration["array operations"] <= 4
    assert (iteration["synchronisations"], iteration["bytes down"], iteration["bytes up"]) == (
        1,
        2 * 8 * 8,
        0,
    )


def test_rows_go_up_once_on_the_copy_stream():
    X = blobs(30_000, 16)
    with simulated(kernels=False, memory=1 << 26) as cupy:
        assert_matches_cpu(fit(X, X[:5], "cuda"), X)
    assert cupy.machine.counts["overlapped bytes"] == X.nbytes
    assert cupy.machine.counts["bytes up"] < 1.01 * X.nbytes


@pytest.mark.parametrize("layout", [np.asfortranarray, lambda X: np.repeat(X, 2, axis=1)[:, ::2]])
def test_the_upload_puts_any_layout_in_order(layout):
    X = layout(blobs(30_000, 7))
    with simulated(kernels=False, memory=1 << 26):
        assert_matches_cpu(fit(X, X[:5], "cuda", max_iter=1), X)


def test_rows_larger_than_the_gpu_stream_through_it():
    X = blobs(20_000, 64, dtype=np.float64)
    with simulated(kernels=False, memory=X.nbytes * 3 // 4) as cupy:
        assert_matches_cpu(fit(X, X[:3], "cuda", max_iter=1, tol=0), X)
    assert not cupy.machine.counts["out of memory"]
    # Four passes: checking, one iteration, inertia and labels. Some blocks stay on the device.
    assert X.nbytes < cupy.machine.counts["bytes up"] < 4 * X.nbytes


def test_kernels_take_streamed_blocks_at_any_alignment():
    X = blobs(2500, 3)
    with simulated(memory=1 << 20) as cupy, pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpukm.data.placement.DEVICE_BLOCK_ROWS", 999)
        assert_matches_cpu(fit(X, X[:5], "cuda", max_iter=2), X)
    assert cupy.machine.counts["magnitudes"] == 3


@pytest.mark.parametrize("kernels", [False, True])
def test_running_out_of_memory_shrinks_the_blocks(kernels):
    X = blobs(1500, 8, dtype=np.float64)
    with simulated(kernels, memory=1 << 20) as cupy:
        cupy.machine.hidden_bytes = (1 << 20) - 125_000
        assert_matches_cpu(fit(X, X[:3], "cuda", max_iter=2), X)
    assert cupy.machine.counts["out of memory"] == cupy.machine.counts["releases"] > 0


def test_a_job_that_cannot_fit_is_refused_before_any_upload():
    X = blobs(100_000, 2)
    with simulated(kernels=False, memory=1 << 20) as cupy, pytest.raises(MemoryError, match=r"needs \d+MB"):
        fit(X, X[:3], "cuda")
    assert not cupy.machine.counts["bytes up"]


@pytest.mark.parametrize("kernels", [False, True])
def test_several_gpus_share_the_rows(kernels):
    X = blobs(400, 10)
    with simulated(kernels, n_devices=3) as cupy:
        model = fit(X, X[:5], ["cuda:2", "cuda:0"])
        np.testing.assert_array_equal(model.predict(X), model.labels_)
    assert_matches_cpu(model, X)
    assert model.device_ == "cuda:2,cuda:0"
    assert {index for index, peak in cupy.machine.peak.items() if peak} == {0, 2}


def test_rows_that_fit_become_one_block(monkeypatch):
    monkeypatch.setattr("gpukm.data.placement.DEVICE_COPY_BYTES", 1000)
    X = blobs(500, 3)
    with simulated() as cupy:
        fit(X, X[:5], "cuda", max_iter=1)
    assert cupy.machine.counts["magnitudes"] == 1


def test_a_model_prepares_its_centres_once_for_each_stream():
    X = blobs(40, 12)
    model = KMeans.from_centers(X[:5], device="cuda")
    with simulated() as cupy:
        counts = cupy.machine.counts
        model.predict(X)
        counts.clear()
        model.nearest(X, 2)
        assert (counts["prepare_centers"], counts["bytes up"]) == (0, X.nbytes)
        cupy.machine.local.stream = cupy.cuda.Stream(non_blocking=True)
        model.predict(X)
        assert counts["prepare_centers"] == 1


def test_gpus_exchange_only_centres_and_the_sums_that_changed():
    """A hundred clusters are at rest from the start, and two go on trading rows."""
    rng = np.random.default_rng(0)
    start = np.repeat(np.r_[0, 0.01, 100 * np.arange(1, 101)][:, None], 20, axis=1)
    X = rng.permutation(np.concatenate([start[2:], start[2:], rng.random((400, 1)) * np.ones(20)]))
    counts = []
    for max_iter in (2, 3):
        with simulated(kernels=False) as cupy:
            model = fit(X, start, ["cuda:0", "cuda:1"], max_iter=max_iter, tol=0)
            counts.append(cupy.machine.counts)
        assert_matches_cpu(model, X)
    iteration = counts[1] - counts[0]
    assert start.nbytes < iteration["bytes between cards"] < 1.1 * start.nbytes
    assert iteration["bytes up"] + iteration["bytes down"] < start.nbytes / 4


def test_a_default_start_waits_a_few_times_a_round(monkeypatch):
    monkeypatch.setattr("gpukm.algorithm.seeding.MAX_DIRECT_WORK", 0)
    X = blobs(200, 12, n_blobs=8)
    with simulated() as cupy:
        model = KMeans(8, random_state=0, device="cuda").fit(X)
    assert_matches_cpu(model, X)
    counts = cupy.machine.counts
    # Three rounds of seeding at the least, and the refinement's look at the clusters.
    assert counts["synchronisations"] - counts["means"] <= 30
