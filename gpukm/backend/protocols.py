"""What a backend is: a `Device` that holds memory, and `Kernels` that compute on it.

`backend/array` implements both in plain array code, and is the specification. Other implementations must
give its bits.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpukm.backend.arithmetic.limbs import LimbSums
from gpukm.backend.types import (
    Array,
    Block,
    Groups,
    MagnitudeRange,
    PreparedCenters,
    Rounding,
    RowState,
    StoredRows,
)


class Device(Protocol):
    """The memory of the host or of one GPU."""

    name: str  # "cpu" or "cuda:N"
    xp: ModuleType  # NumPy or CuPy
    is_host: bool
    batch_elements: int  # how many values the array code handles at a time
    float32_is_exact: bool  # False where matrix products in float32 may be rounded to fewer bits

    def activate(self) -> AbstractContextManager[object]:
        """Make this device current. Callers hold it around every other method, and around kernels."""

    def stream(self) -> object:
        """What orders this thread's work. An array that is kept may be used only under an equal one."""

    def finish(self) -> None:
        """Wait for this thread's work, so that another GPU may copy its results."""

    def free_bytes(self) -> int | None:
        """Memory that a job may fill, or None where the operating system decides."""

    def begin_job(self, limit: int) -> None:
        """Size batches and transfers for a job that may fill this many bytes."""

    def end_job(self) -> None:
        """Give back the memory that the job has finished with, unless it is too little to matter."""

    def transfer_bytes(self) -> int:
        """Memory that uploads pass through."""

    def release_memory(self) -> None:
        """Give cached allocations back."""

    def holds(self, array: object) -> bool:
        """Whether this is an array in this device's memory."""

    def to_device(self, array: Array) -> Array:
        """An array, here and in C order. It is copied only if it must be.

        A GPU also takes an array in C order from another GPU, once that has finished it.
        """

    def to_host(self, array: Array) -> Array: ...

    def convert(self, values: Array, dtype: type | np.dtype[Any]) -> Array:
        """Cast as IEEE 754 says, subnormals included."""


class Kernels(Protocol):
    """The operations on one block of rows. Arrays are in the memory of the backend's device."""

    def workspace_bytes(self, n_clusters: int, n_features: int) -> int:
        """Memory that one call needs beyond its arguments and results."""

    def load(self, values: StoredRows) -> StoredRows:
        """Bring rows to the device in the form that these kernels read, without a copy if they are so."""

    def pick(self, block: Block, rows: Array) -> Block:
        """These rows of a block, each of weight 1. Kernels that can read them in place make no copy."""

    def magnitudes(self, block: Block) -> MagnitudeRange: ...

    def prepare_centers(self, centers: Array, previous: PreparedCenters | None = None) -> PreparedCenters:
        """`previous` is what every row's state was last assigned to, if anything."""

    def assign(
        self, block: Block, prepared: PreparedCenters, state: RowState, sums: LimbSums | None = None
    ) -> None:
        """Set each row's label, keep its bounds if these kernels use any, and `accumulate` into `sums`."""

    def nearest(
        self,
        block: Block,
        prepared: PreparedCenters,
        count: int,
        validate: Callable[[], object] | None = None,
        groups: Groups | None = None,
    ) -> Array:
        """The int32 indices (n, count) of each row's nearest centres, nearest first.

        `validate` is for rows that nobody has checked, and raises if a value is out of range. It is called
        unless the search itself proves that none is. `groups` are for checked rows, and each has `count`
        centres or more.
        """

    def transform(self, block: Block, prepared: PreparedCenters, dtype: np.dtype[Any]) -> Array:
        """Distances (n, k) to all centres: Euclidean, or one minus the cosine for a block of unit rows."""

    def distances(
        self,
        block: Block,
        prepared: PreparedCenters,
        labels: Array,
        rows: Array | None = None,
        in_fixed_order: bool = False,
    ) -> Array:
        """Squared distances from each row, or from `rows[i]`, to centre `labels[i]`.

        Dense rows are always summed in the order of `exact.squared_lengths`. For sparse rows that is slow,
        so without `in_fixed_order` they may be right only to rounding.
        """

    def total(self, values: Array) -> int:
        """The exact sum of non-negative float64 values; see `limbs.total`."""

    def accumulate(self, block: Block, state: RowState, sums: LimbSums) -> None:
        """Move each row whose label changed from its counted cluster's sums to its new one's."""

    def move_centers(
        self, sums: LimbSums, centers: Array, prior_weights: Array | None, rounding: Rounding
    ) -> tuple[Array, Array]:
        """The mean of each cluster's rows and of its old centre, which counts with its prior weight.

        A cluster with no rows, or whose mean cannot be normalised, keeps its centre. The second result is
        (3, k): each centre's squared shift, its rows' weight, and the squared length of a normalised mean.
        """


class Backend(NamedTuple):
    device: Device
    kernels: Kernels
