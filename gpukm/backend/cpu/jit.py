"""How kernels are compiled, and for which instructions."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
from numba.core.registry import cpu_target
from numba.extending import register_jitable

from gpukm.backend.interrupts import shielded

# Numba's own view of the target, so that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES apply here too.
_FEATURES = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))

REGISTER_BITS = 512 if "+avx512bw" in _FEATURES else 256 if "+avx" in _FEATURES else 128
# The width of the instructions that multiply bytes and add them in fours, or 0 if there are none.
BYTE_DOT_BITS = REGISTER_BITS if "+avx2" in _FEATURES else 0
# VNNI does that in one step. The older instructions take three, and saturate at 16 bits on the way.
HAS_VNNI = ("+avx512vnni" if REGISTER_BITS == 512 else "+avxvnni") in _FEATURES

# Kernels allocate nothing, so they need no reference counts, and they never raise.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """A kernel that Python calls. It is compiled once per machine if any cache folder is writable."""
    try:
        kernel = numba.njit(cache=True, **_OPTIONS | options)(function)
    except RuntimeError:
        kernel = numba.njit(**_OPTIONS | options)(function)

    @wraps(function)
    def call(*args: Any) -> Any:
        if not kernel.overloads:
            shielded(kernel.compile, tuple(map(kernel.typeof_pyval, args)))
        return kernel(*args)

    return call


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel. The function itself is unchanged, so array code may share it."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)
