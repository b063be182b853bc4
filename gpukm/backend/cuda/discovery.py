"""Finds out whether CuPy and Triton can be used here, and if not, what would fix it."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from gpukm.utils.interrupts import shielded

INSTALL = 'In the gpukm clone, run `pip install ".[cuda12]"`, or ".[cuda13]" for CUDA 13.'

# Statuses of the CUDA driver.
STUB_LIBRARY = 34
NO_DEVICE = 100


class Probe(NamedTuple):
    n_devices: int  # that can be used
    fault: str = ""  # why there are none
    has_gpu: bool = True


def _start_driver() -> int:
    """The status of `cuInit`, which tells a machine with no GPU from one whose GPU does not work."""
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0)
    except OSError:
        return NO_DEVICE


@cache
def probe() -> Probe:
    status = _start_driver()
    if status in (NO_DEVICE, STUB_LIBRARY):
        fault = (
            "no NVIDIA driver sees a GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES; a container needs "
            f"`--gpus all`. CuPy is needed too. {INSTALL}"
        )
        return Probe(0, fault, has_gpu=False)
    if status:
        fault = (
            f"the NVIDIA driver fails with status {status}. Check `nvidia-smi`. A process that was forked "
            "after CUDA started fails so too: start workers with 'spawn'."
        )
        return Probe(0, fault)
    try:
        cupy = shielded(import_module, "cupy")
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
        shielded(import_module, "gpukm.backend.cuda.kernels")
    except Exception as error:
        fix = INSTALL if sys.platform == "linux" else "Triton is published for Linux, including WSL 2."
        return (
            f"Triton does not load ({type(error).__name__}: {error}). {fix} "
            "GPUKM_KERNELS=off chooses the array code without this warning."
        )
    return ""
