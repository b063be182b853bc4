"""One GPU as a `Device`."""

from __future__ import annotations

import os
import threading
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

import numpy as np

from gpukm.backend.cuda.upload import SLOTS, Uploader
from gpukm.backend.types import Array

# Batches this large hide the cost of a launch.
MAX_BATCH_ELEMENTS = 1 << 23
# One element for this many bytes of a job's limit leaves nine tenths of it for the rows and their state.
BYTES_PER_BATCH_ELEMENT = 1024
MIN_BATCH_ELEMENTS = 256
# A job may leave this much in CuPy's pool, so that a stream of small calls never waits for the driver.
KEPT_BYTES = 1 << 21
# Leaves room for fragmentation, cuBLAS and compiled kernels.
USABLE_SHARE = 0.9

PER_THREAD_STREAM = 2  # the handle that stands for another stream in each thread

# CuPy's own casts flush float32 subnormals to zero. These instructions keep them.
EXACT_CASTS = {
    ("float32", "float64"): 'asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x))',
    ("float64", "float32"): 'asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(x))',
}


class Gpu:
    is_host = False

    def __init__(self, cupy: ModuleType, index: int) -> None:
        self.xp = cupy
        self.index = index
        self.name = f"cuda:{index}"
        self.float32_is_exact = all(
            os.environ.get(name, "0") == "0" for name in ("CUPY_TF32", "NVIDIA_TF32_OVERRIDE")
        )
        self._casts = {
            (source, target): cupy.ElementwiseKernel(f"{source} x", f"{target} y", code, f"cast_to_{target}")
            for (source, target), code in EXACT_CASTS.items()
        }
        with self.activate():
            self._uploader = Uploader(cupy)
            self.begin_job(self.free_bytes())

    def activate(self) -> AbstractContextManager[object]:
        return self.xp.cuda.Device(self.index)

    def stream(self) -> object:
        stream = self.xp.cuda.get_current_stream()
        return stream, stream.ptr == PER_THREAD_STREAM and threading.get_ident()

    def finish(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def free_bytes(self) -> int:
        pool = self.xp.get_default_memory_pool()
        free = self.xp.cuda.Device().mem_info[0] + pool.free_bytes()
        if pool.get_limit():
            free = min(free, pool.get_limit() - pool.used_bytes())
        return int(USABLE_SHARE * free)

    def begin_job(self, limit: int) -> None:
        affordable = max(limit // BYTES_PER_BATCH_ELEMENT, MIN_BATCH_ELEMENTS)
        self.batch_elements = min(affordable, MAX_BATCH_ELEMENTS)
        self._cached_before = self.xp.get_default_memory_pool().free_bytes()

    def end_job(self) -> None:
        self._uploader.drop_slots()
        if self.xp.get_default_memory_pool().free_bytes() > self._cached_before + KEPT_BYTES:
            self.release_memory()

    @property
    def _slot_bytes(self) -> int:
        return 4 * self.batch_elements

    def transfer_bytes(self) -> int:
        return SLOTS * self._slot_bytes

    def release_memory(self) -> None:
        self._uploader.drop_slots()
        self.xp.get_default_memory_pool().free_all_blocks()

    def holds(self, array: object) -> bool:
        return isinstance(array, self.xp.ndarray) and array.device.id == self.index

    def to_device(self, array: Array) -> Array:
        if self.holds(array):
            return self.xp.ascontiguousarray(array)
        if isinstance(array, self.xp.ndarray):
            return self._from_peer(array)
        slot_bytes = self._slot_bytes
        # CuPy stages an array in pinned memory of its whole size, and keeps that memory.
        if array.nbytes > slot_bytes // 8 and array.nbytes // len(array) <= slot_bytes:
            return self._uploader.upload(array, slot_bytes)
        return self.xp.asarray(array, order="C")

    def _from_peer(self, array: Any) -> Array:
        assert array.flags.c_contiguous
        copy = self.xp.empty(array.shape, array.dtype)
        copy.data.copy_from_device_async(array.data, array.nbytes)
        self.finish()  # the other GPU may reuse the memory as soon as this returns
        return copy

    def to_host(self, array: Any) -> Array:
        return array.get()

    def convert(self, values: Array, dtype: type | np.dtype) -> Array:
        if values.dtype == dtype:
            return values
        if values.dtype.name == "bfloat16":
            return self.convert((values.view(np.uint16).astype(np.uint32) << 16).view(np.float32), dtype)
        cast = self._casts.get((values.dtype.name, np.dtype(dtype).name))
        return cast(values) if cast else values.astype(dtype)
