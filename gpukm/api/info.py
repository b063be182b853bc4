"""What this installation can run on, for `gpukm info`."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from importlib import metadata

import numpy as np

from gpukm.backend import cpu, cuda
from gpukm.backend.cuda import discovery
from gpukm.backend.policy import kernel_policy
from gpukm.backend.types import Block

PACKAGES = ("gpukm", "numpy", "scikit-learn", "numba", "cupy", "cupy-cuda12x", "cupy-cuda13x", "triton")


def _versions() -> Iterator[str]:
    for package in PACKAGES:
        for installed in metadata.distributions(name=package):
            yield f"{package} {installed.version}"
            break


def _path(index: int) -> str:
    """Which code runs on a GPU. Kernels only count once they have compiled and passed their check."""
    if kernel_policy() == "off":
        return "CuPy array code; unset GPUKM_KERNELS=off for the Triton kernels"
    if not discovery.triton_fault():
        device, kernels = cuda.open_cuda(index)
        with device.activate():
            rows = Block(device.to_device(np.zeros((1, 32), np.float32)))
            kernels.nearest(rows, kernels.prepare_centers(device.to_device(np.zeros((1, 32)))), 1)
    fault = cuda.kernel_fault(index)
    return f"CuPy array code, because {fault}" if fault else "Triton kernels"


def describe() -> list[str]:
    """Versions, devices, the code that runs on each, and the fix for whatever is off."""
    lines = [", ".join([f"Python {platform.python_version()}", *_versions()]), f"cpu: {cpu.describe()}"]
    found = discovery.probe()
    if found.fault:
        return [*lines, f"cuda: off, because {found.fault}"]
    gpus = discovery.import_cupy().cuda
    major, minor = divmod(gpus.runtime.driverGetVersion() // 10, 100)
    for index in range(found.n_devices):
        card = gpus.runtime.getDeviceProperties(index)
        lines.append(
            f"cuda:{index}: {card['name'].decode()}, {card['totalGlobalMem'] / 2**30:.1f} GiB, "
            f"sm_{gpus.Device(index).compute_capability}, driver for CUDA {major}.{minor}: {_path(index)}"
        )
    return lines
