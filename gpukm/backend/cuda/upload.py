"""Copies large host arrays to a GPU while it goes on computing."""

from __future__ import annotations

import threading
from collections import deque
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpukm.backend.types import Array
from gpukm.utils.pools import ThreadPool
from gpukm.utils.spans import spans

SLOTS = 4
# One thread cannot fill pinned memory as fast as the bus empties it.
COPY_THREADS = 4


class Slot(NamedTuple):
    pinned: np.ndarray
    landing: Any  # on the device
    emptied: Any  # an event


class Uploader:
    """A ring of slots, each filled by the host, sent on a stream of its own, and emptied by the device.

    Only the current stream touches the result. So the memory pool may hand out bytes that queued kernels
    still read, and the copy stream need not wait for those kernels.
    """

    def __init__(self, xp: ModuleType, slot_bytes: int) -> None:
        self.xp, self.slot_bytes = xp, slot_bytes
        self._stream = xp.cuda.Stream(non_blocking=True)
        self._slots: deque[Slot] = deque()
        self._lock = threading.Lock()

    def _new_slot(self) -> Slot:
        cuda, size = self.xp.cuda, self.slot_bytes
        pinned = np.frombuffer(cuda.alloc_pinned_memory(size), np.uint8, size)
        slot = Slot(pinned, self.xp.empty(size, np.uint8), cuda.Event(disable_timing=True))
        slot.emptied.record()  # the landing's memory may have had another use until now
        return slot

    def upload(self, array: np.ndarray) -> Array:
        """The array on the device, in C order. The host's copy may be changed once this returns."""
        xp, stream = self.xp, self.xp.cuda.get_current_stream()
        result = xp.empty(array.shape, array.dtype)
        target, row_bytes = result.reshape(-1).view(np.uint8), array.nbytes // len(array)
        with self._lock, ThreadPool(COPY_THREADS, "gpukm-upload") as pool:
            for span in spans(len(array), self.slot_bytes // row_bytes):
                if len(self._slots) < SLOTS:
                    self._slots.appendleft(self._new_slot())
                slot, rows = self._slots[0], array[span]
                self._slots.rotate(-1)
                slot.emptied.synchronize()
                pinned, landing = slot.pinned[: rows.nbytes], slot.landing[: rows.nbytes]
                staged = pinned.view(rows.dtype).reshape(rows.shape)
                list(pool.map(np.copyto, *(np.array_split(side, COPY_THREADS) for side in (staged, rows))))
                landing.set(pinned, self._stream)
                stream.wait_event(self._stream.record())
                target[span.start * row_bytes : span.stop * row_bytes] = landing
                slot.emptied.record(stream)
        return result
