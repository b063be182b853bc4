"""Delivers a shard's rows to its device block by block, and keeps as many there as fit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpukm.backend.arithmetic.exact import LARGEST_VALUE, unit_scales
from gpukm.backend.arithmetic.metric import Metric
from gpukm.backend.protocols import Backend
from gpukm.backend.types import Array, Block, MagnitudeRange, StoredRows
from gpukm.data.source import Source, on_host
from gpukm.utils.pools import ThreadPool
from gpukm.utils.spans import spans

MIN_BLOCK_ROWS = 64


class Budget(NamedTuple):
    """How a reader may use its device's memory."""

    block_rows: int = 1 << 24  # for rows that are used where they lie
    copy_rows: int = 1 << 24  # for rows that have to be copied
    resident_bytes: float = float("inf")  # for copies that are kept between passes


class LocatedBlock(NamedTuple):
    block: Block
    place: slice  # among the shard's rows
    first_row: int  # among the data set's rows
    source: Source  # that it was read from


class BlockReader:
    def __init__(
        self,
        backend: Backend,
        sources: Sequence[Source],
        weights: Array | None,
        metric: Metric,
        budget: Budget,
        first_rows: Sequence[int] = (0,),
        allows_nan: bool = False,
    ) -> None:
        """`first_rows` ascend, and give each source's place among the rows of the whole data set."""
        self.backend = backend
        self.sources = sources
        self.n_rows = sum(source.n_rows for source in sources)
        self.n_features: int = sources[0].array.shape[1]
        self.row_ranges = np.array(
            [(first, first + source.n_rows) for first, source in zip(first_rows, sources, strict=True)]
        )
        self._weights = weights
        self._metric = metric
        self._allows_nan = allows_nan
        self._cut_into_blocks(budget)

    def _cut_into_blocks(self, budget: Budget) -> None:
        self.budget = budget
        self._spare_bytes = budget.resident_bytes
        # Each block gains its weights and scales when it is first read, and its values if they are kept.
        self._blocks: list[LocatedBlock] = []
        self._was_read: set[int] = set()
        done = 0
        for source, (first_row, _) in zip(self.sources, self.row_ranges.tolist(), strict=True):
            step = budget.block_rows if source.needs_no_copy(self.backend.device) else budget.copy_rows
            for span in spans(source.n_rows, step):
                place = slice(done + span.start, done + span.stop)
                part = source.part(span.start, span.stop)
                self._blocks.append(LocatedBlock(Block(None), place, first_row + span.start, part))
            done += source.n_rows

    def close(self) -> None:
        """Give a GPU its memory back. The rows can still be read."""
        device = self.backend.device
        if not device.is_host:
            self._cut_into_blocks(self.budget)
            with device.activate():
                device.end_job()

    def shrink(self) -> bool:
        """Halve the blocks and the kept copies. False if they cannot get smaller."""
        kept = sum(self._copy_bytes(held.source) for held in self._blocks if held.block.values is not None)
        longest = max(held.source.n_rows for held in self._blocks)
        if longest <= MIN_BLOCK_ROWS and not kept:
            return False
        rows = max(longest // 2, MIN_BLOCK_ROWS)
        self._cut_into_blocks(Budget(rows, min(rows, self.budget.copy_rows), kept // 2))
        return True

    def _copy_bytes(self, source: Source) -> int:
        return 0 if source.needs_no_copy(self.backend.device) else source.n_rows * source.row_bytes

    def keeps_all_rows(self) -> bool:
        """Whether passes after the first will find every row on the device."""
        device = self.backend.device
        copied = [source for source in self.sources if not source.needs_no_copy(device)]
        may_keep = not device.is_host or all(source.is_in_memory for source in copied)
        return may_keep and sum(map(self._copy_bytes, copied)) <= self.budget.resident_bytes

    def blocks(self, with_values: bool = True) -> Iterator[LocatedBlock]:
        if not with_values and len(self._was_read) == len(self._blocks):
            return iter(self._blocks)
        missing = [held.source for held in self._blocks if held.block.values is None]
        if not missing:
            return iter(self._blocks)
        reads = _read_ahead(missing)
        return (
            self._load(index, next(reads)) if held.block.values is None else held
            for index, held in enumerate(self._blocks)
        )

    def _load(self, index: int, values: StoredRows) -> LocatedBlock:
        device, kernels = self.backend
        held = self._blocks[index]
        values = kernels.load(values if device.holds(values) else on_host(values))
        if index not in self._was_read:
            held = self._blocks[index] = held._replace(block=self._weights_and_scales(held, values))
            self._was_read.add(index)
        loaded = held._replace(block=held.block._replace(values=values))
        cost = self._copy_bytes(held.source)
        # The host keeps no copy of a file: it may be larger than memory, and the system caches it.
        may_keep = held.source.is_in_memory or not device.is_host
        if cost == 0 or (may_keep and cost <= self._spare_bytes):
            self._spare_bytes -= cost
            self._blocks[index] = loaded
        return loaded

    def _weights_and_scales(self, held: LocatedBlock, values: StoredRows) -> Block:
        device, kernels = self.backend
        weights = None if self._weights is None else device.to_device(self._weights[held.place])
        if not self._metric.normalizes:
            return Block(None, weights)
        block = Block(values)
        if not self._allows_nan:  # or else `missing.py` checks the rows
            checked_magnitudes(self.backend, held._replace(block=block))
        origin = kernels.prepare_centers(device.xp.zeros((1, self.n_features)))
        with np.errstate(over="ignore", invalid="ignore"):
            squared = kernels.distances(block, origin, device.xp.zeros(block.n_rows, np.int32))
        scales = unit_scales(squared, device.xp)
        has_direction = scales != 0
        if not bool(has_direction.all()):
            weights = has_direction * (1.0 if weights is None else weights)
        return Block(None, weights, scales)

    def take(self, rows: np.ndarray) -> list[StoredRows]:
        """The stored values of those of these ascending rows that are here, in pieces."""
        device = self.backend.device
        pieces = []
        for block, _, first_row, source in self._blocks:
            low, high = rows.searchsorted([first_row, first_row + source.n_rows])
            if high == low:
                continue
            places = rows[low:high] - first_row
            if device.is_host or (block.values is None and not source.needs_no_copy(device)):
                pieces.append(source.take(places))
            else:
                values = source.read() if block.values is None else block.values
                pieces.append(values[device.to_device(places)])
        return pieces


def checked_magnitudes(backend: Backend, located: LocatedBlock) -> MagnitudeRange:
    """The range of a block's values, or a ValueError that names the first one out of range."""
    kernels, block = backend.kernels, located.block
    found = kernels.magnitudes(block)
    if found.largest <= LARGEST_VALUE:
        return found
    low, high = 0, block.n_rows
    while high - low > 1:
        middle = (low + high) // 2
        is_clean = kernels.magnitudes(block.part(slice(low, middle))).largest <= LARGEST_VALUE
        low, high = (middle, high) if is_clean else (low, middle)
    raise out_of_range(backend, located, low)


def out_of_range(backend: Backend, located: LocatedBlock, place: int) -> ValueError:
    """Names the first value that is out of range in this row of a block."""
    source, stored = located.source, located.block.values[place : place + 1]
    row = (stored.toarray() if sparse.issparse(stored) else backend.device.to_host(stored))[0]
    row = row.astype(np.float64)
    column = int(np.argmin(np.abs(row) <= LARGEST_VALUE))
    where = (
        f"at row {source.start + place}, column {repr(source.columns[column]) if source.columns else column}"
    )
    if np.isfinite(row[column]):
        return ValueError(
            f"Input {source.name} contains {row[column]:g} {where}, too large to square and sum. "
            f"Scale the data to within {LARGEST_VALUE:g}."
        )
    if np.isinf(row[column]):
        return ValueError(f"Input {source.name} contains infinity {where}. Drop or fill such values first.")
    fault = "a masked value" if source.is_masked(place, column) else "NaN"
    return ValueError(
        f"Input {source.name} contains {fault} {where}. Drop or fill such values first, "
        "or pass missing='skip' to give such rows the label -1."
    )


def _read_ahead(sources: Sequence[Source]) -> Iterator[StoredRows]:
    """Read each file block while the one before it is being used."""
    if len(sources) == 1 or all(source.is_in_memory for source in sources):
        yield from (source.read() for source in sources)
        return
    with ThreadPool(1, "gpukm-read") as reader:
        ahead = reader.submit(sources[0].read)
        for source in sources[1:]:
            values = ahead.result()
            ahead = reader.submit(source.read)
            yield values
        yield ahead.result()
