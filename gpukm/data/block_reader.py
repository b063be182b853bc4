"""Delivers a shard's rows to its backend block by block, and keeps as many there as fit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from gpukm.backend.array import ArrayBackend
from gpukm.backend.exact import LARGEST_VALUE
from gpukm.backend.pairwise import spans
from gpukm.backend.types import Array, Block, MagnitudeRange
from gpukm.data.source import Source, on_host, stack_rows

MIN_BLOCK_ROWS = 64
MAX_ROWS_PER_TAKE = 1 << 16


class Budget(NamedTuple):
    """How a feed may use its backend's memory."""

    block_rows: int = 1 << 24  # for rows that are used where they lie
    copy_rows: int = 1 << 24  # for rows that have to be copied
    resident_bytes: float = float("inf")  # for copies that are kept between passes


class BlockReader:
    def __init__(
        self,
        backend: ArrayBackend,
        sources: Sequence[Source],
        weights: np.ndarray | None,
        unit: bool,
        budget: Budget,
        first_rows: Sequence[int] = (0,),
    ) -> None:
        """`first_rows` ascend, and give each source's place among the rows of the whole data set."""
        self.backend, self.sources, self.weights, self.unit = backend, sources, weights, unit
        self.first_rows = first_rows
        self.n_rows = sum(source.n_rows for source in sources)
        self._cut(budget)

    def _cut(self, budget: Budget) -> None:
        self.budget = budget
        self._parts: list[tuple[slice, Source]] = []
        self.row_numbers: dict[int, int] = {}  # from where a block starts in this feed, to where in all rows
        self._resident: dict[int, Block] = {}
        self._row_factors: dict[int, tuple[Array | None, Array | None]] = {}
        self._spare_bytes = budget.resident_bytes
        first = 0
        for source, first_row in zip(self.sources, self.first_rows, strict=True):
            step = budget.block_rows if source.needs_no_copy(self.backend) else budget.copy_rows
            for span in spans(source.n_rows, step):
                place = slice(first + span.start, first + span.stop)
                self.row_numbers[place.start] = first_row + span.start
                self._parts.append((place, source.part(span.start, span.stop)))
            first += source.n_rows

    def shrink(self) -> bool:
        """Halve the blocks and the kept copies. False if they cannot get smaller."""
        kept = sum(self._copy_bytes(self._parts[index][1]) for index in self._resident)
        longest = max(source.n_rows for _, source in self._parts)
        if longest <= MIN_BLOCK_ROWS and not kept:
            return False
        rows = max(longest // 2, MIN_BLOCK_ROWS)
        self._cut(Budget(rows, min(rows, self.budget.copy_rows), kept // 2))
        return True

    def _copy_bytes(self, source: Source) -> int:
        return 0 if source.needs_no_copy(self.backend) else source.n_rows * source.row_bytes

    def __iter__(self) -> Iterator[tuple[slice, Source, Block]]:
        """Yield each block with its place in the shard and the rows it was read from."""
        if len(self._resident) == len(self._parts):
            reads: Iterator[Array] = iter(())
        else:
            reads = _read_ahead([part[1] for i, part in enumerate(self._parts) if i not in self._resident])
        for index, (place, source) in enumerate(self._parts):
            block = self._resident.get(index)
            yield place, source, block or self._load(index, next(reads))

    def block_weights(self) -> Iterator[tuple[slice, Array | None]]:
        """Yield each block's place and weights. After the first pass, this reads no rows."""
        if len(self._row_factors) < len(self._parts):
            return ((place, block.weights) for place, _, block in self)
        return ((place, self._row_factors[index][0]) for index, (place, _) in enumerate(self._parts))

    def _load(self, index: int, values: Array) -> Block:
        place, source = self._parts[index]
        values = self.backend.load(values if self.backend.holds(values) else on_host(values))
        if index not in self._row_factors:
            self._row_factors[index] = self._weights_and_scales(place, source, values)
        block = Block(values, *self._row_factors[index])
        cost = self._copy_bytes(source)
        # The host keeps no copy of a file: it may be larger than memory, and the system caches it.
        may_keep = source.is_in_memory or not self.backend.is_host
        if cost == 0 or (may_keep and cost <= self._spare_bytes):
            self._spare_bytes -= cost
            self._resident[index] = block
        return block

    def _weights_and_scales(
        self, place: slice, source: Source, values: Array
    ) -> tuple[Array | None, Array | None]:
        backend = self.backend
        weights = None if self.weights is None else backend.to_device(self.weights[place])
        if not self.unit:
            return weights, None
        self.checked_extent(source, Block(values))
        scales = backend.unit_scales(values)
        has_direction = scales > 0
        if not bool(has_direction.all()):
            weights = has_direction * (1.0 if weights is None else weights)
        return weights, scales

    def checked_extent(self, source: Source, block: Block) -> MagnitudeRange:
        """The block's extent, or a ValueError that names its first value out of range."""
        extent = self.backend.extent(block)
        if extent.largest <= LARGEST_VALUE:
            return extent
        low, high = 0, block.n_rows
        while high - low > 1:
            middle = (low + high) // 2
            is_clean = self.backend.extent(block.part(slice(low, middle))).largest <= LARGEST_VALUE
            low, high = (middle, high) if is_clean else (low, middle)
        row = self.backend.to_host(self.backend.widen(block.part(slice(low, high))))[0]
        column = int(np.argmin(np.abs(row) <= LARGEST_VALUE))
        where = f"at row {source.start + low}, column {column}"
        if np.isfinite(row[column]):
            raise ValueError(
                f"Input {source.name} contains {row[column]:g} {where}, too large to square and sum. "
                f"Scale the data to within {LARGEST_VALUE:g}."
            )
        fault = "NaN" if np.isnan(row[column]) else "infinity"
        raise ValueError(f"Input {source.name} contains {fault} {where}. Drop or fill such values first.")

    @property
    def is_resident(self) -> bool:
        return len(self._resident) == len(self._parts) == 1

    @property
    def rows_per_take(self) -> int:
        """How many scattered rows are worth fetching at once: a file is read in whole chunks."""
        if all(source.is_in_memory or isinstance(source.array, np.memmap) for source in self.sources):
            return 0
        return min(self.budget.copy_rows, MAX_ROWS_PER_TAKE)

    def take(self, rows: np.ndarray) -> Array | None:
        """The stored values, on the host, of those of these distinct, ascending rows that are here."""
        parts = []
        for source, first in zip(self.sources, self.first_rows, strict=True):
            low, high = rows.searchsorted([first, first + source.n_rows])
            if high > low:
                parts.append(source.take(rows[low:high] - first))
        return stack_rows(parts) if parts else None


def _read_ahead(sources: Sequence[Source]) -> Iterator[Array]:
    """Read each file block while the one before it is being used."""
    if len(sources) == 1 or all(source.is_in_memory for source in sources):
        yield from (source.read() for source in sources)
        return
    with ThreadPoolExecutor(1, "gpukm-read") as reader:
        ahead = reader.submit(sources[0].read)
        for source in sources[1:]:
            values, ahead = ahead.result(), reader.submit(source.read)
            yield values
        yield ahead.result()
