"""The CUDA backend: the array code on CuPy, and Triton kernels under it. Both load on first use."""

from __future__ import annotations

import os
import threading
import warnings
from functools import cache

from gpukm.backend.array.kernels import ArrayKernels
from gpukm.backend.cuda.device import Gpu
from gpukm.backend.cuda.discovery import import_cupy, probe, triton_fault
from gpukm.backend.cuda.interop import borrow
from gpukm.backend.cuda.notes import has_compiled
from gpukm.backend.policy import kernel_policy
from gpukm.backend.protocols import Backend

__all__ = ["borrow", "device_count", "has_compiled", "has_room", "kernel_fault", "open_cuda"]

# With less free memory than this, kernels and cuBLAS may fail to load.
MIN_FREE_BYTES = 1 << 26

_opening = threading.Lock()


@cache
def device_count() -> int:
    """How many GPUs can be used. Warns once if there is one that cannot."""
    found = probe()
    if found.fault and found.has_gpu:
        warnings.warn(f"gpukm cannot use this machine's GPU: {found.fault}", RuntimeWarning, stacklevel=2)
    return found.n_devices


def _forget_devices() -> None:
    probe.cache_clear()
    device_count.cache_clear()


if hasattr(os, "register_at_fork"):  # a child cannot use the GPUs that its parent found
    os.register_at_fork(after_in_child=_forget_devices)


def has_room() -> bool:
    """Whether other programs have left the current GPU enough memory for any job."""
    cupy = import_cupy()
    try:
        free = cupy.cuda.Device().mem_info[0]
    except cupy.cuda.runtime.CUDARuntimeError:  # too full for a context, or held by one process alone
        return False
    return free + cupy.get_default_memory_pool().free_bytes() >= MIN_FREE_BYTES


def open_cuda(index: int | None) -> Backend:
    """The backend of a GPU, or of the current one."""
    cupy, n_devices = import_cupy(), probe().n_devices
    index = cupy.cuda.Device().id if index is None else index
    if index >= n_devices:
        raise RuntimeError(f"There is no cuda:{index}: CUDA sees {n_devices} GPU(s), numbered from 0.")
    with _opening:
        return _backend(index, kernel_policy() != "off")


@cache
def _backend(index: int, tuned: bool) -> Backend:
    gpu = Gpu(import_cupy(), index)
    arrays = ArrayKernels(gpu)
    if not tuned:
        return Backend(gpu, arrays)
    if fault := triton_fault():
        warnings.warn(f"gpukm uses slower CuPy array code: {fault}", RuntimeWarning, stacklevel=2)
        return Backend(gpu, arrays)
    from gpukm.backend.cuda.fallback import KernelsWithFallback
    from gpukm.backend.cuda.kernels import TritonKernels

    return Backend(gpu, KernelsWithFallback(gpu, TritonKernels(gpu, arrays), arrays))


def kernel_fault(index: int | None) -> str:
    """Why a GPU runs the array code, or "" if its Triton kernels have so far been sound."""
    if kernel_policy() == "off":
        return "GPUKM_KERNELS is off"
    return triton_fault() or getattr(open_cuda(index).kernels, "fault", "")
