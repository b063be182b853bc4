"""The compiled kernels under forks, threads, core limits and interpreter shutdown."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from gpukm import KMeans
from gpukm.backend.cpu.threads import allowed_cores
from tests.support.checks import assert_same_model
from tests.support.new_process import run_script


def fit(seed, device="cpu"):
    X = np.random.default_rng(seed).random((12_000, 24), np.float32)
    return KMeans(50 + seed, init=X[: 50 + seed], max_iter=5, device=device).fit(X)


@pytest.mark.heavy
def test_fits_on_four_threads_at_once(device):
    expected = [fit(seed, device) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        for seed, model in enumerate(pool.map(fit, range(4), [device] * 4)):
            assert_same_model(model, expected[seed])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fits_in_forked_workers_after_a_fit():
    script = """
        import multiprocessing
        from tests.backend.test_processes import assert_same_model, fit
        expected = fit(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            for model in pool.map_async(fit, [0, 0]).get(300):
                assert_same_model(model, expected)
                print("same")
    """
    assert run_script(script, GPUKM_KERNELS="on").split() == ["same", "same"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fit_in_a_child_forked_while_another_thread_reads_its_rows():
    script = """
        import os, signal, threading
        import numpy as np
        from gpukm import KMeans
        from gpukm.data import dataset
        X, has_begun, measure = np.arange(20.0).reshape(10, 2), threading.Event(), dataset.measure
        dataset.measure = lambda shard: has_begun.set() or threading.Event().wait()
        threading.Thread(target=KMeans(2).fit, args=[X], daemon=True).start()
        has_begun.wait()
        dataset.measure = measure
        if not os.fork():
            signal.alarm(20)
            os._exit(KMeans(2).fit(X).n_iter_ < 1)
        print(os.wait()[1])
    """
    assert run_script(script) == "0"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_waits_for_a_compilation():
    script = """
        import os, threading, time
        from gpukm.utils.interrupts import shielded
        compiler, has_begun = threading.Lock(), threading.Event()

        def compile_slowly():
            with compiler:
                has_begun.set()
                time.sleep(0.2)

        threading.Thread(target=shielded, args=[compile_slowly]).start()
        has_begun.wait()
        if not os.fork():
            os._exit(shielded(compiler.locked))
        print(os.wait()[1])
    """
    assert run_script(script) == "0"


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="cgroups are Linux's")
@pytest.mark.parametrize(("quota", "n_cores"), [("200000", 2), ("max", 64)])
def test_cgroup_quota_on_a_host_of_64_cores(quota, n_cores):
    script = f"""
        import builtins, io, os, threading
        from tests.backend.test_processes import allowed_cores, fit

        cpu_max, real_open, real_exists = "/sys/fs/cgroup/cpu.max", open, os.path.exists
        os.cpu_count, os.sched_getaffinity = lambda: 64, lambda _: range(64)
        os.path.exists = lambda path: path == cpu_max or real_exists(path)
        builtins.open = lambda path, *rest, **named: (
            io.StringIO("{quota} 100000") if path == cpu_max else real_open(path, *rest, **named)
        )
        inertia = fit(0).inertia_
        print(allowed_cores(), inertia, sum(t.name.startswith("gpukm_") for t in threading.enumerate()))
    """
    # OpenMP reads the real machine, so its limit is lifted by hand.
    cores, inertia, n_workers = run_script(script, GPUKM_KERNELS="on", OMP_NUM_THREADS="64").split()
    assert int(cores) == n_cores
    assert 1 <= int(n_workers) <= n_cores
    assert float(inertia) == fit(0).inertia_


def test_omp_num_threads_limits_the_cores(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert allowed_cores() == 1


def test_threadpoolctl_limits_the_cores():
    with threadpool_limits(1):
        assert allowed_cores() == 1


@pytest.mark.parametrize("start", ["threading.Thread(target=fit_late).start()", "atexit.register(fit_late)"])
def test_a_fit_after_the_main_thread_has_ended(start):
    script = f"""
        import atexit, threading
        from tests.backend.test_processes import fit

        def fit_late():
            if threading.current_thread() is not threading.main_thread():
                threading.main_thread().join()
            print(fit(0).inertia_)

        {start}
    """
    assert float(run_script(script, GPUKM_KERNELS="on")) == fit(0).inertia_


def test_numba_disable_jit_gives_the_array_code():
    script = """
        import sys
        import scipy.sparse
        from tests.backend.test_processes import KMeans, fit
        KMeans(2).fit(scipy.sparse.eye_array(5, format="csr"))
        print(fit(0).inertia_, "numba" in sys.modules)
    """
    inertia, has_numba = run_script(script, GPUKM_KERNELS="on", NUMBA_DISABLE_JIT="1").split()
    assert (float(inertia), has_numba) == (pytest.approx(fit(0).inertia_, rel=1e-12), "False")
