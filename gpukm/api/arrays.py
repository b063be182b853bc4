"""Turns one table, of whichever library, into an array that a `Source` can read, with no copy if possible."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from gpukm.backend import cuda
from gpukm.backend.arithmetic.exact import LARGEST_VALUE
from gpukm.backend.types import Array, StoredRows
from gpukm.data.source import LazyArray, Source, center_dtype, on_host

DLPACK_CUDA_TYPES = (2, 13)  # device memory and managed memory

# Hands a result with an entry for each row back in the library that X came from.
GiveBack = Callable[[Array], Any]


def unchanged(result: Array) -> Array:
    return result


def column_names(table: Any) -> tuple[Any, ...]:
    """Empty for a table without names. An Arrow table's `columns` are its values."""
    return tuple(table.column_names if hasattr(table, "column_names") else getattr(table, "columns", ()))


def _is_on_gpu(array: Any) -> bool:
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return hasattr(array, "__cuda_array_interface__")
    return array.__dlpack_device__()[0] in DLPACK_CUDA_TYPES


def _is_number_type(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and (dtype.kind in "biuf" or dtype.name == "bfloat16")


def _check_is_table(X: Any, name: str) -> None:
    if X.ndim != 2 or not X.shape[1] or not _is_number_type(X.dtype):
        raise ValueError(f"Expected {name} to be a 2D array of real numbers, got {X.dtype} {X.shape}.")


def _from_torch(tensor: Any) -> np.ndarray:
    """A host tensor's memory as a NumPy array."""
    import torch

    if tensor.dtype != torch.bfloat16:
        return tensor.detach().cpu().numpy()
    import ml_dtypes

    return tensor.detach().cpu().view(torch.int16).numpy().view(ml_dtypes.bfloat16)


def to_numpy(array: Any, name: str = "array") -> Any:
    """Bring a small array of any library to the host. Other values pass through."""
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        raise ValueError(f"Input {name} has masked values. Drop or fill them first.")
    if _is_on_gpu(array):
        return on_host(cuda.borrow(array)[0])
    return _from_torch(array) if hasattr(type(array), "detach") else array


def _read_sparse(X: Any, name: str) -> sparse.csr_array:
    """CSR rows whose columns are in range, sorted and distinct. They are a copy only if X's are not."""
    _check_is_table(X, name)
    try:
        rows = sparse.csr_array(X)
        rows.check_format()
    except ValueError as error:
        raise ValueError(f"Input {name} is a damaged sparse matrix: {error}") from error
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _read_file(X: Any, name: str) -> Any:
    """A file may unpack its values as it is read, as netCDF does, so its type is that of its first row."""
    if not X.shape[0]:
        return X
    dtype = Source.whole(X, name).part(0, 1).read().dtype
    return LazyArray(lambda: X, tuple(X.shape), dtype, X.shape[0] * X.shape[1], is_sparse=False)


def _check_columns(table: Any, name: str) -> None:
    """Name the first column of a table that does not hold numbers."""
    for column in column_names(table):
        values = np.asarray(table[column])
        kind = str(getattr(table[column], "dtype", values.dtype)).lower()
        if values.dtype.kind in "mM" or kind.startswith(("date", "time", "period", "duration")):
            raise ValueError(f"Column {column!r} of {name} holds dates or times. Drop or convert it first.")
        try:
            if values.dtype.kind in "OSUT":
                check_array(values[:, None], dtype=np.float64, ensure_all_finite=False, ensure_min_samples=0)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Column {column!r} of {name} does not hold numbers ({error}). Drop or encode it first."
            ) from None


def _convert(X: Any, name: str, may_be_empty: bool) -> StoredRows:
    """An array or sparse matrix from a DataFrame, a list of rows or an array of objects or numeric text."""
    if not hasattr(X, "iloc"):  # unlike pandas, other libraries would turn dates into numbers unasked
        _check_columns(X, name)
    options = {
        "accept_sparse": "csr",
        "ensure_all_finite": False,
        "ensure_min_samples": int(not may_be_empty),
    }
    try:
        array = check_array(X, dtype=None, input_name=name, **options)
        if array.dtype.kind in "OSUT":
            array = check_array(X, dtype=np.float64, input_name=name, **options)
        if not _is_number_type(array.dtype):
            raise ValueError(f"Input {name} must hold real numbers, not {array.dtype}.")
    except (TypeError, ValueError):
        _check_columns(X, name)
        raise
    return _read_sparse(array, name) if sparse.issparse(array) else array


def read_array(X: Any, name: str, may_be_empty: bool = False) -> tuple[StoredRows, GiveBack]:
    if _is_on_gpu(X):
        X, give_back = cuda.borrow(X)
        _check_is_table(X, name)
        return X, give_back
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        _check_is_table(X, name)
        # Like a file, it is read a block at a time, which puts NaN in its masked cells.
        return LazyArray(lambda: X, X.shape, center_dtype(X.dtype), X.size, is_sparse=False), unchanged
    X = to_numpy(X, name)
    if sparse.issparse(X):
        return _read_sparse(X, name), unchanged
    shape: tuple[int, ...] = getattr(X, "shape", ())
    is_sliceable = len(shape) == 2 and shape[1] and hasattr(X, "__getitem__") and not isinstance(X, np.matrix)
    if is_sliceable and _is_number_type(getattr(X, "dtype", None)):
        return (X if isinstance(X, np.ndarray) else _read_file(X, name)), unchanged
    return _convert(X, name, may_be_empty), unchanged


def read_shard(part: Any, name: str) -> tuple[StoredRows, GiveBack]:
    try:
        return read_array(part, name, may_be_empty=True)
    except ValueError as error:  # scikit-learn's messages do not say which shard
        raise ValueError(f"Could not use {name}. {error}") from error


def read_centers(centers: Any, name: str) -> np.ndarray:
    """A checked copy of centres that a user gave."""
    centers = to_numpy(centers, name)
    if isinstance(centers, np.ndarray) and centers.dtype.name == "bfloat16":  # check_array takes it for text
        centers = centers.astype(np.float32)
    centers = centers.toarray() if sparse.issparse(centers) else centers
    is_plain = type(centers) is np.ndarray and centers.dtype in (np.float32, np.float64) and centers.ndim == 2
    if is_plain and centers.size and float(np.abs(centers).max()) <= LARGEST_VALUE:
        return centers.copy()  # `check_array` would add a fifth to a small fit
    centers = check_array(centers, copy=True, order="C", input_name=name)
    if float(np.abs(centers).max()) > LARGEST_VALUE:
        raise ValueError(f"{name} holds values beyond {LARGEST_VALUE:g}, too large to square and sum.")
    return centers
