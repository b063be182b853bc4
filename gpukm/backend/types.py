"""The values that pass between a backend and the layers above it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from gpukm.backend.array.pairwise import Pairwise

# A NumPy array, or a CuPy array, which has the same interface.
Array: TypeAlias = NDArray[Any]
# Rows as they are stored: an array or a SciPy CSR matrix. The two share no type.
StoredRows: TypeAlias = Any

# Row types that kernels read as they are, with the bits in each significand (0 for whole numbers).
SIGNIFICAND_BITS = {
    "float64": 53,
    "float32": 24,
    "float16": 11,
    "bfloat16": 8,
    "uint8": 0,
    "int8": 0,
    "uint16": 0,
    "int16": 0,
    "int32": 0,
    "int64": 0,
}


class Block(NamedTuple):
    """Rows in a device's memory. Row i stands for `float64(values[picks[i]]) * scales[i]`."""

    values: StoredRows  # (n, d), C order, of a type in SIGNIFICAND_BITS
    weights: Array | None = None  # (n,) float64
    scales: Array | None = None  # (n,) float64; makes unit rows for the cosine metric
    picks: Array | None = None  # (n,) int64; None takes every row of `values` in turn

    @property
    def n_rows(self) -> int:
        return self.values.shape[0] if self.picks is None else len(self.picks)

    def part(self, rows: slice | Array) -> Block:
        """Some of the rows. Scattered ones are copied."""
        weights = None if self.weights is None else self.weights[rows]
        scales = None if self.scales is None else self.scales[rows]
        return Block(self.values[rows if self.picks is None else self.picks[rows]], weights, scales)


class RowState(NamedTuple):
    """What is remembered about each row from one pass to the next."""

    labels: Array  # int32
    counted: Array  # int32: the cluster whose sums hold the row, or -1
    upper: Array  # float32: at least the distance to the row's centre, in the frame's units
    lower: Array  # float32: at most the distance to any other centre

    @classmethod
    def new(cls, n_rows: int, xp: ModuleType) -> RowState:
        return cls(
            labels=xp.zeros(n_rows, np.int32),
            counted=xp.full(n_rows, -1, np.int32),
            upper=xp.empty(n_rows, np.float32),
            lower=xp.empty(n_rows, np.float32),
        )

    def part(self, rows: slice) -> RowState:
        return RowState(*(array[rows] for array in self))


class Groups(NamedTuple):
    """Which centres each row of a block may see. The rows are in order of group."""

    row_starts: np.ndarray  # on the host: each group's first row, and then the end
    member_starts: np.ndarray  # on the host: the same for `members`
    members: Array  # int32: the centres, group after group, and ascending in each

    def pairs(self) -> Iterator[tuple[slice, Array]]:
        """The rows and the centres of each group that has rows."""
        row_edges = pairwise(self.row_starts.tolist())
        for (start, stop), (first, last) in zip(
            row_edges, pairwise(self.member_starts.tolist()), strict=True
        ):
            if stop > start:
                yield slice(start, stop), self.members[first:last]


class MagnitudeRange(NamedTuple):
    """The range of some values' magnitudes. `largest` is NaN or inf if any value is."""

    largest: float = 0.0
    smallest: float = float("inf")  # among those that are not zero

    def join(self, other: MagnitudeRange) -> MagnitudeRange:
        return MagnitudeRange(max(self.largest, other.largest), min(self.smallest, other.smallest))


@dataclass
class PreparedCenters:
    """Centres made ready for questions about rows. Tuned kernels add the tables that they read."""

    centers: Array  # (k, d) float64, holding values of the model's dtype
    pairwise: Pairwise | None = field(default=None, init=False)  # the array code's screen, once it is needed


class Rounding(NamedTuple):
    """What turns a mean into a centre."""

    dtype: np.dtype[Any]
    normalizes: bool  # the mean is first given length 1


# The rows of the (3, k) table that `Kernels.move_centers` returns beside the centres.
SHIFTS, WEIGHTS, SQUARED_LENGTHS = range(3)
