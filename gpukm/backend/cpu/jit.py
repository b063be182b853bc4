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
# The width of the instruction that multiplies bytes and adds them in fours, or 0 if there is none.
BYTE_DOT_BITS = 512 if {"+avx512bw", "+avx512vnni"} <= _FEATURES else 256 if "+avxvnni" in _FEATURES else 0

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
