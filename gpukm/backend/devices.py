"""Opens backends by name, and decides when a job is worth the start-up cost of a faster one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from gpukm.backend import costs, cpu, cuda
from gpukm.backend.array.host import HOST
from gpukm.backend.array.kernels import HOST_ARRAYS
from gpukm.backend.costs import Job
from gpukm.backend.cpu.startup import KernelChoice
from gpukm.backend.policy import kernel_policy
from gpukm.backend.protocols import Backend
from gpukm.backend.sparse.array import SparseArrayKernels

_SPARSE_ARRAYS = Backend(HOST, SparseArrayKernels())

_kernel_choice = KernelChoice()
_seconds_without_cuda = 0.0


def uses_cpu_kernels(array_seconds: float) -> bool:
    """False until the work done and ahead pays for loading the compiled kernels."""
    policy = kernel_policy()
    if policy == "off" or cpu.is_disabled():
        return False
    return policy == "on" or _kernel_choice.kernels_pay(array_seconds)


def open_cpu(job: Job) -> Backend:
    return Backend(HOST, cpu.compiled_kernels()) if uses_cpu_kernels(job.array_seconds) else HOST_ARRAYS


def open_sparse(job: Job, n_stored: int) -> Backend:
    """The backend for CSR rows that hold `n_stored` values in all."""
    # The dense job of about the same cost. Each pass also scans the centres, which are dense.
    per_row = max(n_stored // job.n_rows, 1)
    scanned_rows = job.n_clusters * job.n_features // (2 * per_row + job.n_clusters)
    dense = open_cpu(job._replace(n_rows=job.n_rows + scanned_rows, n_features=per_row))
    return _SPARSE_ARRAYS if dense == HOST_ARRAYS else _compiled_sparse()


@cache
def _compiled_sparse() -> Backend:
    from gpukm.backend.sparse.compiled import SparseNumbaKernels

    return Backend(HOST, SparseNumbaKernels(cpu.compiled_kernels()))


def _open_best(job: Job) -> Backend:
    """A GPU with room, once the time that it would have saved pays for starting it and for compiling."""
    global _seconds_without_cuda
    saving = job.kernel_seconds - job.n_passes * costs.CUDA_PASS_SECONDS
    if saving > 0:
        _seconds_without_cuda += saving
        spare = _seconds_without_cuda - costs.CUDA_START_SECONDS
        pays = spare > costs.CUDA_COMPILE_SECONDS or (spare > 0 and cuda.has_compiled(job.n_features))
        if pays and cuda.device_count() and cuda.has_room():
            return cuda.open_cuda(None)
    return open_cpu(job)


def device_names(device: Any) -> list[str]:
    """Check a `device` parameter, and list the devices that it names."""
    names = list(device) if isinstance(device, list | tuple) else [device]
    pattern = r"cuda:[0-9]+" if len(names) > 1 else r"auto|cpu|cuda(:[0-9]+)?"
    if not names or not all(isinstance(name, str) and re.fullmatch(pattern, name) for name in names):
        raise ValueError(
            f"device must be 'auto', 'cpu', 'cuda', 'cuda:N' or a list of 'cuda:N' names, got {device!r}."
        )
    if len(set(names)) < len(names):
        raise ValueError(f"device lists a GPU twice: {device!r}.")
    return names


def open_backend(name: str, job: Job) -> Backend:
    if name == "cpu":
        return open_cpu(job)
    if name == "auto":
        return _open_best(job)
    return cuda.open_cuda(int(name[5:]) if ":" in name else None)


def present(names: Sequence[str]) -> Sequence[str]:
    """These devices, or "auto" if one is a GPU that this machine lacks: fitted models work anywhere."""
    if not names[0].startswith("cuda"):
        return names
    return names if all(int(name[5:] or 0) < cuda.device_count() for name in names) else ["auto"]
