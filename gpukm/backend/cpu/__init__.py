"""Numba kernels for the CPU. Only compiling them imports Numba."""

from __future__ import annotations

import functools
import os
from importlib import import_module

from gpukm.backend.protocols import Kernels
from gpukm.utils.interrupts import shielded


def is_disabled() -> bool:
    """Coverage runs set NUMBA_DISABLE_JIT to have kernels run as Python. Ours have no such form."""
    return os.environ.get("NUMBA_DISABLE_JIT", "").strip() not in ("", "0")


@functools.cache
def compiled_kernels() -> Kernels:
    return shielded(import_module, "gpukm.backend.cpu.kernels").NumbaKernels()


def describe() -> str:
    """The kernels and threads that the CPU path uses on this machine."""
    if is_disabled():
        return "NumPy array code, because NUMBA_DISABLE_JIT is set"
    from gpukm.backend.cpu.jit import BYTE_DOT_BITS, REGISTER_BITS
    from gpukm.backend.cpu.threads import allowed_cores

    screens = "int8 and float32 screens" if BYTE_DOT_BITS else "float32 screens"
    return f"Numba kernels on {allowed_cores()} threads, {REGISTER_BITS}-bit vectors, {screens}"
