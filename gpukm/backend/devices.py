"""Opens backends by name, and decides when a job is worth the start-up cost of a faster one."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpukm.backend.array import ArrayBackend

# Rough costs that only steer the choice of backend; no result depends on them.
KERNEL_LOAD_SECONDS = 0.6
CUDA_START_SECONDS = 1.5
CUDA_PASS_SECONDS = 2e-4
USEFUL_CORES = min(os.cpu_count() or 1, 8)

_array_backend = ArrayBackend()
_seconds_without_kernels = 0.0
_seconds_without_cuda = 0.0


class Job(NamedTuple):
    """The size of the work ahead."""

    n_rows: int
    n_features: int
    n_clusters: int
    n_passes: int

    @property
    def array_seconds(self) -> float:
        row_nanoseconds = 20 + 8 * self.n_features + self.n_clusters * (1 + self.n_features / 50)
        return self.n_passes * (2e-4 + 1e-9 * self.n_rows * row_nanoseconds)

    @property
    def kernel_seconds(self) -> float:
        row_nanoseconds = 4 + self.n_features / 3 + self.n_clusters * (0.05 + self.n_features / 400)
        return self.n_passes * 1e-9 * self.n_rows * row_nanoseconds / USEFUL_CORES


def kernel_policy() -> str:
    """GPUKM_KERNELS: "auto" loads tuned kernels once they pay, "on" always, "off" never."""
    policy = os.environ.get("GPUKM_KERNELS", "auto")
    if policy not in ("auto", "on", "off"):
        raise ValueError(f"GPUKM_KERNELS must be 'auto', 'on' or 'off', got {policy!r}.")
    return policy


def open_cpu(job: Job) -> ArrayBackend:
    """The array code, until the work done and ahead pays for loading the compiled kernels."""
    global _seconds_without_kernels
    policy = kernel_policy()
    _seconds_without_kernels += job.array_seconds
    if policy == "off" or (policy == "auto" and _seconds_without_kernels < KERNEL_LOAD_SECONDS):
        return _array_backend
    from gpukm.backend.cpu import compiled_backend

    return compiled_backend()


def _open_best(job: Job) -> ArrayBackend:
    global _seconds_without_cuda
    saving = job.kernel_seconds - job.n_passes * CUDA_PASS_SECONDS
    if saving > 0:
        _seconds_without_cuda += saving
        if _seconds_without_cuda > CUDA_START_SECONDS:
            from gpukm.backend import cuda

            if cuda.device_count():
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


def open_backend(name: str, job: Job) -> ArrayBackend:
    if name == "cpu":
        return open_cpu(job)
    if name == "auto":
        return _open_best(job)
    from gpukm.backend import cuda

    return cuda.open_cuda(int(name[5:]) if ":" in name else None)


def present(names: Sequence[str]) -> Sequence[str]:
    """These devices, or "auto" if one is a GPU that this machine lacks: fitted models work anywhere."""
    if not names[0].startswith("cuda"):
        return names
    from gpukm.backend import cuda

    return names if all(int(name[5:] or 0) < cuda.device_count() for name in names) else ["auto"]
