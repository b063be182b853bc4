"""Decides when a process moves from the array code to kernels, so that it waits only where that is quicker.

Installing gpukm stores the kernels for that machine. If they are missing all the same, another process
compiles them while this one goes on with the array code, which gives the same bits.
"""

from __future__ import annotations

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from gpukm.backend.costs import KERNEL_COMPILE_SECONDS, KERNEL_LOAD_SECONDS
from gpukm.backend.cpu import cache
from gpukm.utils.interrupts import shielded

# Another process needs a free core to compile. Jobs go without kernels for this many compilations' time.
PATIENCE = 3
# A compiler that has not finished after this long is taken to have failed.
LONGEST_COMPILE_SECONDS = 120.0
LOWEST_PRIORITY = 19


class KernelChoice:
    """Keeps count of the time that one process has spent without kernels."""

    def __init__(self) -> None:
        self._array_seconds = 0.0
        self._has_chosen_kernels = False
        self._may_start_compiler = bool(sys.executable) and not getattr(sys, "frozen", False)

    def kernels_pay(self, array_seconds: float) -> bool:
        """Whether to use kernels for a job that would take the array code this long."""
        self._array_seconds += array_seconds
        if self._has_chosen_kernels or self._array_seconds < KERNEL_LOAD_SECONDS:
            return self._has_chosen_kernels
        if array_seconds > KERNEL_COMPILE_SECONDS or shielded(are_stored):
            self._has_chosen_kernels = True
        else:
            patience = PATIENCE if self._is_compiled_elsewhere() else 1
            self._has_chosen_kernels = self._array_seconds > patience * KERNEL_COMPILE_SECONDS
        return self._has_chosen_kernels

    def _is_compiled_elsewhere(self) -> bool:
        """Whether another process is compiling the kernels. One is started if need be, but only once."""
        claim = _claim_path()
        if claim is None:
            return False
        if self._may_start_compiler:
            self._may_start_compiler = False
            _start_compiler(claim)
        return _is_held(claim)


def _index_name() -> str:
    from gpukm.backend.cpu.target import IDENTITY  # which loads LLVM

    return cache.file_name("index", IDENTITY)


def record_stored() -> None:
    """Declare that the kernels which this process has used are all that a job will need."""
    cache.write(_index_name(), " ".join(sorted(cache.names_used - {_index_name()})).encode())
    # After a failure the claim stays until it runs out, so that not every process tries again.
    if are_stored() and (claim := _claim_path()):
        claim.unlink(missing_ok=True)


def are_stored() -> bool:
    index = cache.read(_index_name())
    return bool(index and all(cache.read(name) for name in index.decode().split()))


def _claim_path() -> Path | None:
    """The file that exists while a process compiles for all who share the cache, if that can be written."""
    for folder in cache.folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder / "compiling"
    return None


def _is_held(claim: Path) -> bool:
    try:
        return abs(time.time() - claim.stat().st_mtime) < LONGEST_COMPILE_SECONDS
    except OSError:
        return False


def _start_compiler(claim: Path) -> None:
    """Start a process that may outlive this one, unless another has just been started."""
    with suppress(OSError, RuntimeError):  # a system may refuse the file, the process or the thread
        if claim.exists() and not _is_held(claim):
            claim.unlink()
        claim.touch(exist_ok=False)
        compiler = subprocess.Popen(
            [sys.executable, "-P", "-m", "gpukm.precompile"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,  # out of the reach of Ctrl-C
        )
        threading.Thread(target=compiler.wait, name="gpukm-compiler", daemon=True).start()
        if hasattr(os, "setpriority"):  # BLAS is many times slower when one of its threads must share a core
            os.setpriority(os.PRIO_PROCESS, compiler.pid, LOWEST_PRIORITY)
