"""The rows that one device works on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from gpukm.backend.types import Array, Block, StoredRows
from gpukm.data.block_reader import BlockReader, LocatedBlock
from gpukm.data.centers import Centers
from gpukm.data.source import on_host, stack_rows
from gpukm.utils.spans import spans

Result = TypeVar("Result")


class Shard:
    """A reader's rows, or a selection of them.

    A shard never changes, so one that is lost can be made again.
    """

    def __init__(self, reader: BlockReader, is_home: bool, selection: np.ndarray | None = None) -> None:
        """`is_home` says that answers are used on this device. `selection` holds ascending row numbers."""
        self.reader = reader
        self.backend = reader.backend
        self.is_home = is_home
        self._selection = selection
        self.n_rows = reader.n_rows
        if selection is not None:
            self.n_rows = int(np.diff(selection.searchsorted(reader.row_ranges)).sum())

    def view(self, rows: np.ndarray) -> Shard:
        """This shard's part of these ascending rows of the data set, each of weight 1."""
        return Shard(self.reader, self.is_home, rows if self._selection is None else self._selection[rows])

    def subset(self, rows: np.ndarray) -> Shard:
        """The same, but each with its own weight."""
        selection = rows if self._selection is None else self._selection[rows]
        # The rows of a view have lost their weights.
        kind = _Subset if self._selection is None else type(self)
        return kind(self.reader, self.is_home, selection)

    def run(self, operation: Callable[[Shard], Result]) -> Result:
        """Call an operation on this shard's device.

        If memory runs out, it starts again with smaller blocks.
        """
        with self.backend.device.activate():
            while True:
                try:
                    return operation(self)
                except MemoryError:
                    if not self.reader.shrink():
                        raise
                self.backend.device.release_memory()

    def check_width(self, centers: Centers) -> None:
        """Kernels trust shapes, and would read past the rows or the centres."""
        width = centers.values.shape[1]
        if width != self.reader.n_features:
            name = self.reader.sources[0].name
            raise ValueError(f"{name} has {self.reader.n_features} columns, but the centres have {width}.")

    def export(self, array: Array) -> Array:
        """An array from this device, where the data set can merge it with the other shards' answers."""
        return array if self.is_home else self.backend.device.to_host(array)

    def blocks(self, with_values: bool = True) -> Iterator[LocatedBlock]:
        """One pass over the rows. Without values, blocks may have only their weights and scales."""
        if self._selection is None:
            return self.reader.blocks(with_values)
        return self._selected_blocks(self._selection)

    def _selected_blocks(self, selection: np.ndarray) -> Iterator[LocatedBlock]:
        device, kernels = self.backend
        done = 0
        for block, _, first_row, source in self.reader.blocks():
            low, high = selection.searchsorted([first_row, first_row + block.n_rows]).tolist()
            if high > low:
                picked = kernels.pick(block, device.to_device(selection[low:high] - first_row))
                yield LocatedBlock(picked, slice(done, done + high - low), low, source)
                done += high - low

    def take(self, rows: np.ndarray) -> StoredRows | None:
        """The stored values of those of these ascending rows that are in this shard."""
        parts = self.reader.take(rows if self._selection is None else self._selection[rows])
        if not parts:
            return None
        device = self.backend.device
        can_stay = self.is_home and not device.is_host and len({part.dtype for part in parts}) == 1
        if can_stay and all(map(device.holds, parts)):
            return parts[0] if len(parts) == 1 else device.xp.concatenate(parts)
        return stack_rows(list(map(on_host, parts)))

    def join(self, parts: Iterable[tuple[slice, tuple[Array, ...]]], on_device: bool = True) -> list[Array]:
        """Join each block's arrays into exported arrays for the whole shard."""
        device = self.backend.device
        on_device = on_device and self.is_home
        xp = device.xp if on_device else np
        joined: list[Array] = []
        for place, arrays in parts:
            arrays = arrays if on_device else tuple(map(device.to_host, arrays))
            if len(arrays[0]) == self.n_rows:
                joined = list(arrays)
                continue
            joined = joined or [xp.empty((self.n_rows, *part.shape[1:]), part.dtype) for part in arrays]
            for whole, part in zip(joined, arrays, strict=True):
                whole[place] = part
        return joined


class _Subset(Shard):
    """Rows that keep their weights. They may be nearly all, so kernels that copy them get few at a time."""

    def __init__(self, reader: BlockReader, is_home: bool, selection: np.ndarray | None = None) -> None:
        super().__init__(reader, is_home, selection)
        self._budget = reader.budget
        self._picks: dict[int, Array] = {}  # for each piece, so that a GPU is sent them once

    def blocks(self, with_values: bool = True) -> Iterator[LocatedBlock]:
        device, kernels = self.backend
        selection = self._selection
        assert selection is not None
        if self._budget != self.reader.budget:
            self._budget, self._picks = self.reader.budget, {}
        done = 0
        for block, _, first_row, source in self.reader.blocks(with_values):
            low, high = selection.searchsorted([first_row, first_row + source.n_rows]).tolist()
            for span in spans(high - low, self._budget.copy_rows):
                if done not in self._picks:
                    self._picks[done] = device.to_device(selection[low:high][span] - first_row)
                picks = self._picks[done]
                if with_values:
                    piece = kernels.pick(block, picks)
                else:
                    piece = Block(None, scales=None if block.scales is None else block.scales[picks])
                if block.weights is not None:
                    piece = piece._replace(weights=block.weights[picks])
                yield LocatedBlock(piece, slice(done, done + len(picks)), low + span.start, source)
                done += len(picks)
