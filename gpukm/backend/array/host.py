"""The host as a `Device`."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

import numpy as np

from gpukm.backend.types import Array

_NOTHING_TO_DO = nullcontext()


class Host:
    name = "cpu"
    xp: ModuleType = np
    is_host = True
    batch_elements = 1 << 17  # a batch's temporaries then stay in the processor's cache
    float32_is_exact = True

    def activate(self) -> AbstractContextManager[object]:
        return _NOTHING_TO_DO

    def stream(self) -> None:
        return None

    def finish(self) -> None:
        """Nothing is queued."""

    def free_bytes(self) -> None:
        return None

    def begin_job(self, limit: int) -> None:
        """Batches are small already."""

    def end_job(self) -> None:
        """NumPy caches no memory."""

    def transfer_bytes(self) -> int:
        return 0

    def release_memory(self) -> None:
        """NumPy caches none."""

    def holds(self, array: object) -> bool:
        return isinstance(array, np.ndarray)

    def to_device(self, array: Array) -> Array:
        array = np.asarray(array)
        return array if array.flags.c_contiguous and array.flags.aligned else array.copy()

    def to_host(self, array: Array) -> Array:
        return array

    def convert(self, values: Array, dtype: type | np.dtype[Any]) -> Array:
        return values.astype(dtype, copy=False)


HOST = Host()
