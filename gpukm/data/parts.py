"""One object for each shard, wherever the shards are, and the way back from their answers to one result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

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
        """Let go of whatever is held outside this process."""


class LocalParts(Parts[Part]):
    """Parts in this process. There are several only with several GPUs, and then each gets a thread."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts

    def map(self, operation: Callable[[Part], Result]) -> list[Result]:
        if len(self._parts) == 1:
            return [operation(self._parts[0])]
        with ThreadPool(len(self._parts) - 1, "gpukm-shard") as pool:
            others = pool.map(operation, self._parts[1:])
            # The first part's answer stays on its GPU, so it has to be made on the caller's stream.
            return [operation(self._parts[0]), *others]

    def derive(self, make: Callable[[Part], Result]) -> Parts[Result]:
        return LocalParts([make(part) for part in self._parts])

    def close(self) -> None:
        pass


class Layout(NamedTuple):
    """Where a data set's rows are."""

    home: Backend  # holds the centres, merged sums and samples: the first shard's own, or a Dask client's
    row_ranges: Sequence[Array]  # for each shard, the (start, stop) of its runs of rows, in ascending order
    device_name: Callable[[], str]
    read_ahead_rows: int  # how many scattered rows are worth fetching at once; 0 if they are all at hand

    @property
    def is_at_home(self) -> bool:
        """Whether every row is at hand on the home device, so that a gathered copy would be no quicker."""
        return len(self.row_ranges) == 1 and not self.read_ahead_rows

    def shared(self, centers: Centers) -> Centers:
        """Centres that every shard can read: the others cannot read the home device."""
        return centers if len(self.row_ranges) == 1 else centers.on_host()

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
