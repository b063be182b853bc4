"""The CUDA paths that every case runs on. Each is a context manager that yields the `device` to pass."""

import os
import sys
import warnings
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest import mock

import pytest

from gpukm.backend import cuda
from gpukm.backend.cuda import discovery, notes

NEEDS_A_GPU = "needs a GPU"


def forget_devices():
    cuda._forget_devices()
    cuda._backend.cache_clear()


@contextmanager
def _kernels(policy):
    """Falling back to the array code would hide a broken kernel, so here it is an error."""
    with mock.patch.dict(os.environ, GPUKM_KERNELS=policy), warnings.catch_warnings():
        warnings.filterwarnings("error", "gpukm uses slower")
        yield


@contextmanager
def simulated(kernels=True, self_check=False, **machine):
    """Put the test double in CuPy's place, with kernels interpreted, and yield it."""
    pytest.importorskip("cupy", reason="the test double is checked against CuPy, which is not installed")
    from tests.support.cuda.double import cupy_double

    double = cupy_double(**machine)
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        if kernels:
            pytest.importorskip("triton")
            from tests.support.cuda.interpreter import interpret, interpreting

            stack.enter_context(interpreting())
            patch.setattr(
                "gpukm.backend.cuda.launch.Launcher.load",
                lambda _, variant: interpret(variant, double.machine),
            )
            patch.setattr("gpukm.backend.cuda.kernels.TritonKernels.compile_for", lambda *_: None)
            if not self_check:
                patch.setattr("gpukm.backend.cuda.fallback.check", lambda *_: None)
        written = {}  # the double's notes must not reach the disk
        patch.setattr(notes, "read", lambda *subject: written.get(subject))
        patch.setattr(notes, "write", lambda text, *subject: written.update({subject: text}))
        patch.setitem(sys.modules, "cupy", double)
        patch.setattr(discovery, "_start_driver", lambda: 0)
        stack.enter_context(_kernels("on" if kernels else "off"))
        stack.callback(forget_devices)
        forget_devices()
        yield double


@contextmanager
def _simulated_path(kernels):
    with simulated(kernels):
        yield "cuda"


@contextmanager
def _real_path(kernels):
    if fault := discovery.probe().fault or (kernels and discovery.triton_fault()):
        pytest.skip(f"{NEEDS_A_GPU}: {fault.partition('. ')[0]}")
    with _kernels("on" if kernels else "off"):
        yield "cuda"
        assert not (kernels and cuda.kernel_fault(None))


CUDA_PATHS = {
    "cupy-double": partial(_simulated_path, False),
    "triton-interpreted": partial(_simulated_path, True),
    "cupy": partial(_real_path, False),
    "triton": partial(_real_path, True),
}
