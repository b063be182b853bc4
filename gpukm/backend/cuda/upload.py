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

    def __init__(self, xp: ModuleType) -> None:
        self.xp = xp
        self._stream = xp.cuda.Stream(non_blocking=True)
        self._slots: deque[Slot] = deque()
        self._lock = threading.Lock()

    def _new_slot(self, size: int) -> Slot:
        cuda = self.xp.cuda
        try:
            pinned = np.frombuffer(cuda.alloc_pinned_memory(size), np.uint8, size)
        except cuda.runtime.CUDARuntimeError:  # systems ration it; ordinary memory is only slower
            pinned = np.empty(size, np.uint8)
        slot = Slot(pinned, self.xp.empty(size, np.uint8), cuda.Event(disable_timing=True))
        slot.emptied.record()  # the landing's memory may have had another use until now
        return slot

    def _next_slot(self, size: int) -> Slot:
        """An empty slot of at least this size."""
        if len(self._slots) < SLOTS:
            self._slots.appendleft(self._new_slot(size))
        self._slots[0].emptied.synchronize()
        if len(self._slots[0].pinned) < size:
            self._slots[0] = self._new_slot(size)
            self._slots[0].emptied.synchronize()
        self._slots.rotate(-1)
        return self._slots[-1]

    def drop_slots(self) -> None:
        with self._lock:
            while self._slots:
                self._slots[-1].emptied.synchronize()
                self._slots.pop()

    def upload(self, array: np.ndarray, slot_bytes: int) -> Array:
        """The array on the device, in C order. The host's copy may be changed once this returns."""
        xp, stream = self.xp, self.xp.cuda.get_current_stream()
        result = xp.empty(array.shape, array.dtype)
        target, row_bytes = result.reshape(-1).view(np.uint8), array.nbytes // len(array)
        with self._lock, ThreadPool(COPY_THREADS, "gpukm-upload") as pool:
            for span in spans(len(array), slot_bytes // row_bytes):
                rows = array[span]
                slot = self._next_slot(rows.nbytes)
                pinned, landing = slot.pinned[: rows.nbytes], slot.landing[: rows.nbytes]
                staged = pinned.view(rows.dtype).reshape(rows.shape)
                list(pool.map(np.copyto, *(np.array_split(side, COPY_THREADS) for side in (staged, rows))))
                landing.set(pinned, self._stream)
                stream.wait_event(self._stream.record())
                target[span.start * row_bytes : span.stop * row_bytes] = landing
                slot.emptied.record(stream)
        return result
