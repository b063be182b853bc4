"""One object for each shard, wherever the shards are, and the way back from their answers to one result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import wait
from typing import Any, NamedTuple, Protocol, TypeVar
from weakref import ref

import numpy as np

from gpukm.backend.protocols import Backend
from gpukm.backend.types import Array
from gpukm.data.centers import Centers
from gpukm.data.source import on_host
from gpukm.utils.pools import ThreadPool

Part = TypeVar("Part", covariant=True)
Result = TypeVar("Result")


class Parts(Protocol[Part]):
    def map(self, operation: Callable[[Part], Result]) -> list[Result]:
        """Run an operation beside each part, and bring back the answers."""

    def derive(self, make: Callable[[Part], Result]) -> Parts[Result]:
        """Make a new part from each, and leave it there. One that is lost may be made again."""

    def close(self) -> None:
        """Let go of whatever is held on a GPU or outside this process."""


class LocalParts(Parts[Part]):
    """Parts in this process. There are several only with several GPUs, and then each gets a thread."""

    def __init__(self, parts: Sequence[Part], on_close: Callable[[], None] | None = None) -> None:
        self._parts = parts
        self._on_close = on_close
        self._threads = ThreadPool(len(parts) - 1, "gpukm-shard") if len(parts) > 1 else None
        self._derived: list[tuple[ref[LocalParts[Any]], Callable[[Part], Any]]] = []

    def map(self, operation: Callable[[Part], Result]) -> list[Result]:
        if self._threads is None:
            return [operation(self._parts[0])]
        others = [self._threads.submit(operation, part) for part in self._parts[1:]]
        try:
            # The first part's answer stays on its GPU, so it has to be made on the caller's stream.
            return [operation(self._parts[0]), *(other.result() for other in others)]
        finally:
            wait(others)

    def derive(self, make: Callable[[Part], Result]) -> Parts[Result]:
        derived = LocalParts([make(part) for part in self._parts])
        derived._threads = self._threads
        self._derived = [(known, remake) for known, remake in self._derived if known()]
        self._derived.append((ref(derived), make))
        return derived

    def close(self) -> None:
        """Derived parts that are still in use start afresh, so that they hold no memory either."""
        for known, make in self._derived:
            if derived := known():
                derived._parts = [make(part) for part in self._parts]
                derived.close()
        if self._on_close:
            self._on_close()


class Layout(NamedTuple):
    """Where a data set's rows are."""

    home: Backend  # holds the centres, merged sums and samples: the first shard's own, or a Dask client's
    row_ranges: Sequence[Array]  # for each shard, the (start, stop) of its runs of rows, in ascending order
    device_name: Callable[[], str]
    read_ahead_rows: int  # how many scattered rows are worth fetching at once; 0 if they are all at hand
    make_room: Callable[[], bool] = lambda: False  # frees some memory at home, or says that it cannot

    @property
    def is_at_home(self) -> bool:
        """Whether every row is at hand on the home device, so that a gathered copy would be no quicker."""
        return len(self.row_ranges) == 1 and not self.read_ahead_rows

    def with_room(self, work: Callable[[], Result]) -> Result:
        """Do some work at home, and again with fewer rows kept there if memory runs out."""
        while True:
            try:
                return work()
            except MemoryError:
                if not self.make_room():
                    raise
            self.home.device.release_memory()

    def shared(self, centers: Centers) -> Centers:
        """Centres that every shard can read. Several GPUs copy them from the first."""
        device = self.home.device
        if len(self.row_ranges) == 1:
            return centers
        if device.is_host or not device.holds(centers.values):
            return centers.on_host()
        in_order = device.to_device(centers.values)
        device.finish()
        return centers if in_order is centers.values else Centers(in_order, centers.version)

    def join_rows(self, answers: Sequence[list[Array]]) -> list[Array]:
        """Join the shards' arrays, which have an entry for each of their rows.

        A shard with no rows gives none.
        """
        held = [(arrays, ranges) for arrays, ranges in zip(answers, self.row_ranges, strict=True) if arrays]
        if len(held) == 1:
            return held[0][0]
        n_rows = sum(len(arrays[0]) for arrays, _ in held)
        joined = [np.empty((n_rows, *array.shape[1:]), array.dtype) for array in held[0][0]]
        for arrays, ranges in held:
            for whole, part in zip(joined, map(on_host, arrays), strict=True):
                done = 0
                for start, stop in ranges.tolist():
                    whole[start:stop] = part[done : done + stop - start]
                    done += stop - start
        return joined
