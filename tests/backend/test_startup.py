"""A job waits for the compiler only where that is quicker, and seldom needs it at all."""

import os
import subprocess
import sys
from unittest import mock

import pytest

from gpukm.backend.costs import KERNEL_COMPILE_SECONDS, KERNEL_LOAD_SECONDS
from gpukm.backend.cpu import cache, startup
from gpukm.backend.cpu.startup import KernelChoice
from tests.support.new_process import run_script


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Empties the cache, and stands in for the start of the compiling process."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "PRECOMPILED", tmp_path / "precompiled")
    monkeypatch.setattr(cache, "names_used", set())
    monkeypatch.setattr(os, "setpriority", mock.Mock(), raising=False)
    with mock.patch.object(subprocess, "Popen") as launch:
        yield launch


def finish_compiling():
    cache.write("kernel", b"code")
    startup.record_stored()


def test_stored_kernels_are_loaded_once_tiny_jobs_add_up(launch):
    finish_compiling()
    choice = KernelChoice()
    assert [choice.kernels_pay(0.4 * KERNEL_LOAD_SECONDS) for _ in range(4)] == [False, False, True, True]
    launch.assert_not_called()


def test_jobs_use_the_array_code_until_one_other_process_has_compiled(launch):
    processes = [KernelChoice() for _ in range(3)]
    assert not any(choice.kernels_pay(KERNEL_COMPILE_SECONDS / 2) for choice in processes * 5)
    launch.assert_called_once()
    finish_compiling()
    assert all(choice.kernels_pay(0) for choice in processes)


def test_jobs_do_not_wait_for_ever_on_a_slow_compiler(launch):
    choice = KernelChoice()
    assert [choice.kernels_pay(0.9 * KERNEL_COMPILE_SECONDS) for _ in range(4)] == [False, False, False, True]


def test_a_long_job_compiles_for_itself(launch):
    assert KernelChoice().kernels_pay(2 * KERNEL_COMPILE_SECONDS)
    launch.assert_not_called()


def test_a_damaged_kernel_is_replaced_without_a_wait(launch):
    assert not KernelChoice().kernels_pay(1)
    finish_compiling()
    (cache.folders()[0] / "kernel").write_bytes(b"")
    assert not KernelChoice().kernels_pay(1)
    assert launch.call_count == 2


def test_a_compiler_that_never_finishes_is_given_up(launch):
    launch.side_effect = PermissionError
    choice = KernelChoice()
    assert not choice.kernels_pay(KERNEL_COMPILE_SECONDS)
    os.utime(cache.folders()[0] / "compiling", (0, 0))
    assert choice.kernels_pay(1)
    assert not KernelChoice().kernels_pay(1)
    assert launch.call_count == 2


@pytest.mark.parametrize("obstacle", ["no folder", "no Python"])
def test_without_another_process_jobs_add_up_to_a_compilation(launch, monkeypatch, obstacle):
    if obstacle == "no folder":
        monkeypatch.setenv("NUMBA_CACHE_DIR", __file__)
    else:
        monkeypatch.setattr(sys, "frozen", True, raising=False)
    choice = KernelChoice()
    assert [choice.kernels_pay(0.4 * KERNEL_COMPILE_SECONDS) for _ in range(3)] == [False, False, True]
    launch.assert_not_called()


def test_precompiling_leaves_nothing_to_compile():
    """If this fails for a new kernel, add a call that uses it to gpukm/precompile.py."""
    run_script("import gpukm.precompile; gpukm.precompile.main()")
    script = """
        import sys
        import numpy as np, scipy.sparse, gpukm
        from gpukm.backend.cpu import cache, startup
        assert startup.are_stored()
        precompiled = set(cache.names_used)

        X = np.random.default_rng(1).integers(9, size=(1500, 40))
        tables = [X, np.asfortranarray(X, "float32"), X[::2, :3] / 7]
        for rows in [*tables, scipy.sparse.csr_matrix(X), scipy.sparse.coo_array(X.astype("float32"))]:
            for metric in ("euclidean", "cosine"):
                model = gpukm.KMeans(50, metric=metric, max_iter=3).fit(rows)
                model.predict(rows), model.transform(rows), model.score(rows)
                gpukm.MiniBatchKMeans(3, metric=metric).partial_fit(rows)
            gpukm.kmeans_plusplus(rows, 3)
        gpukm.sweep(X, [2, 3])
        print(*cache.names_used - precompiled, *{"numba"} & set(sys.modules))
    """
    assert run_script(script, GPUKM_KERNELS="on") == ""


@pytest.mark.slow
def test_a_script_leaves_kernels_for_the_next_one(tmp_path):
    script = """
        import sys, numpy, gpukm
        X = numpy.random.default_rng(0).random((20_000, 4))
        print(gpukm.KMeans(20, random_state=0).fit(X).cluster_centers_.tolist())
        print("gpukm.backend.cpu.jit" in sys.modules, "numba" in sys.modules)
    """
    wait = """
        import time
        from gpukm.backend.cpu.startup import are_stored
        print(any(are_stored() or time.sleep(1) for _ in range(600)))
    """
    settings = {"GPUKM_KERNELS": None, "NUMBA_CACHE_DIR": str(tmp_path)}
    centers, loaded = run_script(script, **settings).splitlines()
    assert loaded == "False False"
    assert run_script(wait, **settings) == "True"
    assert run_script(script, **settings).splitlines() == [centers, "True False"]
