"""The values that pass between a backend and the layers above it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

# A NumPy or CuPy array. Rows may also be a SciPy CSR matrix.
Array: TypeAlias = Any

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
    """Rows in a backend's memory. Row i stands for `float64(values[i]) * scales[i]`."""

    values: Array  # (n, d), C order, of a type in SIGNIFICAND_BITS
    weights: Array | None = None  # (n,) float64
    scales: Array | None = None  # (n,) float64; makes unit rows for the cosine metric

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    def part(self, rows: slice | Array) -> Block:
        return Block(*(None if array is None else array[rows] for array in self))


class RowState(NamedTuple):
    """What is remembered about each row from one iteration to the next."""

    labels: Array  # int32
    counted: Array  # int32: the cluster whose sums hold the row, or -1
    upper: Array  # float32: at least the distance to the row's centre, in the frame's units
    lower: Array  # float32: at most the distance to any other centre

    def part(self, rows: slice) -> RowState:
        return RowState(*(array[rows] for array in self))


class MagnitudeRange(NamedTuple):
    """The range of some values' magnitudes. `largest` is NaN or inf if any value is."""

    largest: float = 0.0
    smallest: float = float("inf")  # among those that are not zero

    def join(self, other: MagnitudeRange) -> MagnitudeRange:
        return MagnitudeRange(max(self.largest, other.largest), min(self.smallest, other.smallest))


@dataclass
class PreparedCenters:
    """Centres made ready for assignment. Tuned backends add their screens to it."""

    centers: Array  # (k, d) float64
    pairwise: Any = field(default=None, init=False)  # the array code's screen, once it is needed


class Move(NamedTuple):
    """The outcome of moving every centre to the mean of its rows."""

    centers: Array  # (k, d) float64; an empty cluster keeps its centre
    n_empty: int
    settled: bool  # the summed squared shift is within the tolerance
