"""Finds out whether CuPy and Triton can be used here, and if not, what would fix it."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from types import ModuleType
from typing import NamedTuple

INSTALL = 'In the gpukm clone, run `pip install ".[cuda12]"`, or ".[cuda13]" for CUDA 13.'


class Probe(NamedTuple):
    n_devices: int  # that can be used
    fault: str = ""  # why there are none
    has_gpu: bool = True


def _driver_sees_a_gpu() -> bool:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) == 0


@cache
def probe() -> Probe:
    if not _driver_sees_a_gpu():
        fault = (
            "no NVIDIA driver sees a GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES; a container needs "
            "`--gpus all`, and a process forked after CUDA started cannot use it. "
            f"CuPy is needed too. {INSTALL}"
        )
        return Probe(0, fault, has_gpu=False)
    try:
        import cupy

        n_devices = cupy.cuda.runtime.getDeviceCount()
        cupy.cuda.nvrtc.getVersion()  # CuPy compiles its array code with NVRTC, which it loads late
    except Exception as error:  # a missing package, a missing library, or a driver that is too old
        return Probe(0, f"CuPy does not start ({type(error).__name__}: {str(error).strip()}). {INSTALL}")
    return Probe(n_devices)


def import_cupy() -> ModuleType:
    """CuPy, or a RuntimeError that says what is missing."""
    if fault := probe().fault:
        raise RuntimeError(f"CUDA is not available: {fault}")
    import cupy

    return cupy


def triton_fault() -> str:
    """Why the tuned kernels cannot be loaded, or "" if they can."""
    try:
        import gpukm.backend.cuda.tuned  # noqa: F401
    except Exception as error:
        fix = INSTALL if sys.platform == "linux" else "Triton is published for Linux, including WSL 2."
        return (
            f"Triton does not load ({type(error).__name__}: {error}). {fix} "
            "GPUKM_KERNELS=off chooses the array code without this warning."
        )
    return ""
