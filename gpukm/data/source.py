"""Reads runs of rows from the arrays and files that users hand over."""

from __future__ import annotations

import bisect
import mmap
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from scipy import sparse

from gpukm.backend.cuda.discovery import import_cupy
from gpukm.backend.protocols import Device
from gpukm.backend.sparse import csr
from gpukm.backend.types import SIGNIFICAND_BITS, Array, StoredRows


@lru_cache(maxsize=64)
def readable_dtype(dtype: np.dtype) -> np.dtype:
    """The type in which kernels read values that are stored as `dtype`."""
    if dtype.name in SIGNIFICAND_BITS:
        return dtype.newbyteorder("=")
    return np.dtype(np.uint8 if dtype.kind == "b" else np.float64)


@lru_cache(maxsize=64)
def significand_bits(dtype: np.dtype) -> int:
    return SIGNIFICAND_BITS[readable_dtype(dtype).name]


def center_dtype(dtype: np.dtype) -> np.dtype:
    is_narrow = dtype.itemsize <= 2 or (dtype.kind == "f" and dtype.itemsize == 4)
    return np.dtype(np.float32 if is_narrow else np.float64)


def is_on_device(array: object) -> bool:
    return not isinstance(array, np.ndarray) and any(
        kind.__name__ == "ndarray" for kind in type(array).__mro__
    )


def _own_device(array: Any) -> AbstractContextManager[object]:
    """CuPy works on the current device and its stream, whichever GPU an array is on."""
    return array.device if is_on_device(array) else nullcontext()


def on_host(array: Any) -> Array:
    if not is_on_device(array):
        return array
    with array.device:
        return array.get()


def all_on_host(*arrays: Any) -> list[Array]:
    """Arrays from one device. The host waits for each download, so they come as one."""
    if not is_on_device(arrays[0]):
        return list(arrays)
    with arrays[0].device:
        joined = import_cupy().concatenate([array.ravel().view(np.uint8) for array in arrays]).get()
    parts = np.split(joined, np.cumsum([array.nbytes for array in arrays[:-1]]))
    return [
        part.copy().view(array.dtype).reshape(array.shape) for part, array in zip(parts, arrays, strict=True)
    ]


def positive_part_on_host(array: Any) -> Array:
    """The array with zeros for its negative values. It is given up. Few values are worth a download."""
    if not is_on_device(array):
        return np.maximum(array, 0, out=array)
    with array.device:
        places = import_cupy().flatnonzero(array > 0)
        places, values = all_on_host(places.astype(np.int32), array.ravel()[places])
    positive = np.zeros(array.shape)
    positive.ravel()[places] = values
    return positive


def stack_rows(parts: Sequence[StoredRows]) -> StoredRows:
    if len(parts) == 1:
        return parts[0]
    is_sparse = any(map(sparse.issparse, parts))
    if is_sparse or len({part.dtype for part in parts}) > 1:  # not every pair of types has a common one
        parts = [part.astype(np.float64, copy=False) for part in parts]
    return sparse.vstack(list(map(sparse.csr_array, parts))) if is_sparse else np.concatenate(parts)


class RowsElsewhere(Exception):
    """A `LazyArray` cannot be loaded here until its rows have been sent."""


@dataclass
class LazyArray:
    """Describes an array that is loaded whenever some of its rows are read, and not kept."""

    load: Any  # a function of no arguments
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    size: int  # of stored values
    is_sparse: bool

    def __getitem__(self, rows: slice | np.ndarray) -> StoredRows:
        return self.load()[rows]


class Source(NamedTuple):
    """Rows `start` to `stop` of a 2-D array that may live in memory, in a file or on a GPU."""

    array: Any
    name: str  # what messages call the array
    start: int
    stop: int
    columns: tuple[Any, ...] = ()  # their names, if they have any

    @classmethod
    def whole(cls, array: Any, name: str = "X", columns: Sequence[Any] = ()) -> Source:
        return cls(array, name, 0, array.shape[0], tuple(columns))

    @property
    def n_rows(self) -> int:
        return self.stop - self.start

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.array) or (isinstance(self.array, LazyArray) and self.array.is_sparse)

    @property
    def row_bytes(self) -> int:
        if self.is_sparse:
            return 12 * self.array.size // self.array.shape[0] + 8
        return self.array.shape[1] * readable_dtype(self.array.dtype).itemsize

    @property
    def is_in_memory(self) -> bool:
        array = self.array
        if isinstance(array, np.ndarray):
            return not isinstance(array, np.memmap)
        return sparse.issparse(array) or is_on_device(array)

    def needs_no_copy(self, device: Device) -> bool:
        """Whether a device can compute on the array where it lies."""
        array = self.array
        if not device.holds(array):
            return device.is_host and sparse.issparse(array)
        return array.flags.c_contiguous and array.dtype == readable_dtype(array.dtype)

    def check_mapped_file(self) -> None:
        """Refuse a memory map whose file has been cut short: reading past its end would kill the process."""
        array = root = self.array
        while isinstance(root.base, np.ndarray):
            root = root.base
        if not isinstance(root, np.memmap) or not isinstance(root.base, mmap.mmap):
            return
        file_end = root.ctypes.data - root.offset + root.base.size()
        if byte_bounds(array)[1] > file_end:
            row = bisect.bisect(range(len(array)), file_end, key=lambda row: byte_bounds(array[: row + 1])[1])
            raise OSError(f"Could not read {self.name} from row {row} on: {root.filename} is cut short.")

    def part(self, start: int, stop: int) -> Source:
        return self._replace(start=self.start + start, stop=min(self.start + stop, self.stop))

    def is_masked(self, row: int, column: int) -> bool:
        """Whether a cell is read as NaN because a masked array or a netCDF variable hides it."""
        if not isinstance(self.array, LazyArray):
            return False
        values = self.array[self.start + row : self.start + row + 1]
        return np.ma.is_masked(values) and bool(values.mask[0, column])

    def read(self) -> StoredRows:
        if sparse.issparse(self.array):
            return csr.run_of(self.array, self.start, self.stop)
        with _own_device(self.array):
            if self.n_rows == self.array.shape[0] and self.is_in_memory:
                return self.array.astype(readable_dtype(self.array.dtype), copy=False)
            return self._read(slice(self.start, self.stop), self.n_rows)

    def take(self, rows: np.ndarray) -> StoredRows:
        """The rows at these ascending places, on the host."""
        array = self.array
        if isinstance(array, np.ndarray) and array.flags.c_contiguous and array.flags.aligned:
            taken = np.asarray(array).take(rows + self.start, axis=0)  # faster than indexing
            return taken.astype(readable_dtype(array.dtype), copy=False)
        with _own_device(self.array):
            if self.is_in_memory or isinstance(array, np.memmap):
                return on_host(self._read(rows + self.start, len(rows)))
            # File libraries are slow to pick rows, and some cannot, so one run is read and picked from.
            run = self.part(int(rows[0]), int(rows[-1]) + 1).read()
            return run[rows - rows[0]]

    def _read(self, rows: slice | np.ndarray, n_rows: int) -> StoredRows:
        where = f"rows {self.start} to {self.stop - 1} of {self.name}"
        try:
            values = self.array[rows]
        except (MemoryError, RowsElsewhere):
            raise
        except Exception as error:  # each file library has its own errors
            raise OSError(f"Could not read {where}; is its file damaged or cut short? {error}") from error
        if np.ma.is_masked(values):
            mask, values = values.mask, values.data.astype(center_dtype(values.dtype), order="C")
            np.copyto(values, np.nan, where=mask)
        if not (sparse.issparse(values) or is_on_device(values)):
            values = np.asarray(values)
        if values.shape[0] != n_rows:
            raise OSError(f"Could not read {where}: it ends after {values.shape[0]} of {n_rows} rows.")
        if values.shape[1:] != self.array.shape[1:]:
            raise OSError(
                f"Could not read {where}: they have shape {values.shape}, but it has {self.array.shape}."
            )
        return values.astype(readable_dtype(values.dtype), copy=False)
