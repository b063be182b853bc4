"""Numba kernels for the CPU. Importing this package does not import Numba."""

from __future__ import annotations

from functools import cache
from importlib import import_module

from gpukm.backend.array import ArrayBackend
from gpukm.backend.interrupts import shielded


@cache
def compiled_backend() -> ArrayBackend:
    return shielded(import_module, "gpukm.backend.cpu.backend").NumbaBackend()


def describe() -> str:
    """The kernels and threads that the CPU path uses on this machine."""
    from gpukm.backend.cpu.jit import BYTE_DOT_BITS, REGISTER_BITS
    from gpukm.backend.cpu.threads import allowed_cores

    screens = "int8 and float32 screens" if BYTE_DOT_BITS else "float32 screens"
    return f"Numba kernels on {allowed_cores()} threads, {REGISTER_BITS}-bit vectors, {screens}"
