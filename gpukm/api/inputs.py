"""Turns what users pass as X and sample_weight into a data set, without copying large arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from gpukm.backend.exact import LARGEST_VALUE, SMALLEST_VALUE
from gpukm.backend.types import Array
from gpukm.data.dataset import Dataset
from gpukm.data.placement import Request, place
from gpukm.data.source import Source, on_host

DLPACK_CUDA_TYPES = (2, 13)  # device memory and managed memory
ALL_ZERO_WEIGHTS = "sample_weight is all zero; at least one row needs a non-zero weight."


def _unchanged(result: Array) -> Array:
    return result


def _place_here(rows: Rows, sample_weight: Any, request: Request) -> Dataset:
    return place(rows.sources, read_weights(sample_weight, rows.shape[0]), request)


class Rows(NamedTuple):
    """X, checked for shape and type but not yet read."""

    sources: list[Source]
    shape: tuple[int, int]
    # Hands a per-row result back in the library that X came from.
    give_back: Callable[[Array], Array] = _unchanged
    placer: Callable[[Rows, Any, Request], Dataset] = _place_here

    def for_callable(self, X: Any) -> Any:
        """What a callable `init` is given: one table as an array, or else X as it came."""
        is_one_table = len(self.sources) == 1 and self.give_back is _unchanged and not is_dask(X)
        return self.sources[0].array if is_one_table else X

    def sample_bytes(self, n_sampled: int) -> int:
        """The memory that work on a sample of the rows needs."""
        return min(self.shape[0], n_sampled) * (2 * max(source.row_bytes for source in self.sources) + 96)

    def open(self, sample_weight: Any, request: Request) -> Dataset:
        """Place the rows on the requested devices."""
        return self.placer(self, sample_weight, request)


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__") and hasattr(type(X), "npartitions")


def _is_on_gpu(array: Any) -> bool:
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return hasattr(array, "__cuda_array_interface__")
    return array.__dlpack_device__()[0] in DLPACK_CUDA_TYPES


def _is_number_type(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and (dtype.kind in "biuf" or dtype.name == "bfloat16")


def _is_table(X: Any) -> bool:
    return len(getattr(X, "shape", ())) == 2 and not isinstance(X, np.matrix)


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
        from gpukm.backend import cuda

        return on_host(cuda.borrow(array)[0])
    return _from_torch(array) if hasattr(type(array), "detach") else array


def _read_sparse(X: Any, name: str) -> Any:
    """CSR rows whose columns are in range, sorted and distinct. They are a copy only if X's are not."""
    if X.ndim != 2 or not X.shape[1] or not _is_number_type(X.dtype):
        raise ValueError(f"Expected {name} to be a 2D array of real numbers, got {X.dtype} {X.shape}.")
    try:
        rows = sparse.csr_array(X)
        rows.check_format()
    except ValueError as error:
        raise ValueError(f"Input {name} is a damaged sparse matrix: {error}") from error
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _read_array(X: Any, name: str, may_be_empty: bool) -> tuple[Any, Callable[[Array], Array]]:
    give_back: Callable[[Array], Array] = _unchanged
    if _is_on_gpu(X):
        from gpukm.backend import cuda

        X, give_back = cuda.borrow(X)
        if X.ndim != 2 or not X.shape[1] or not _is_number_type(X.dtype):
            raise ValueError(f"Expected {name} to be a 2D array of real numbers, got {X.dtype} {X.shape}.")
        return X, give_back
    X = to_numpy(X, name)
    is_sliceable = _is_table(X) and hasattr(X, "__getitem__") and not sparse.issparse(X)
    if is_sliceable and _is_number_type(getattr(X, "dtype", None)) and X.shape[1]:
        return X, give_back  # an array, or a file that reads like one
    if sparse.issparse(X):
        return _read_sparse(X, name), give_back
    try:
        X = check_array(X, ensure_all_finite=False, ensure_min_samples=int(not may_be_empty), input_name=name)
    except np.exceptions.DTypePromotionError:
        raise ValueError(f"Input {name} has columns of dates or times. Drop or convert them first.") from None
    if X.dtype == object:
        X = check_array(X, dtype=np.float64, ensure_all_finite=False, ensure_min_samples=0)
    if not _is_number_type(X.dtype):
        raise ValueError(f"Input {name} must hold real numbers, not {X.dtype}.")
    return X, give_back


def read_shard(part: Any, name: str) -> tuple[Any, Callable[[Array], Array]]:
    try:
        return _read_array(part, name, may_be_empty=True)
    except ValueError as error:  # scikit-learn's messages do not say which shard
        raise ValueError(f"Could not use {name}. {error}") from error


def read_rows(X: Any, lazily: bool = False) -> Rows:
    """Accept one table, or a list of tables that share their columns.

    If `lazily`, a Dask collection is not computed, and only gives results with an entry for each row.
    """
    if is_dask(X):
        from gpukm.api.dask_input import read_dask, read_lazily

        return read_lazily(X) if lazily else read_dask(X)
    is_sharded = isinstance(X, list | tuple) and len(X) > 0 and len(getattr(X[0], "shape", ())) == 2
    named = [(part, f"X[{index}]") for index, part in enumerate(X)] if is_sharded else [(X, "X")]
    sources = []
    for part, name in named:
        array, give_back = read_shard(part, name) if is_sharded else _read_array(part, name, False)
        sources.append(Source.whole(array, name))
        if isinstance(array, np.memmap) and len(array):
            sources[-1].check_mapped_file()
        if is_sharded and list(getattr(part, "columns", ())) != list(getattr(X[0], "columns", ())):
            raise ValueError(f"{name} does not have the column names of X[0], in the same order.")
    return join_sources(sources, give_back)


def join_sources(sources: list[Source], give_back: Callable[[Array], Array] = _unchanged) -> Rows:
    shape = sum(source.n_rows for source in sources), sources[0].array.shape[1]
    for array, name, *_ in sources:
        if array.shape[1] != shape[1]:
            raise ValueError(f"{name} has {array.shape[1]} columns, but {sources[0].name} has {shape[1]}.")
    if not shape[0]:
        raise ValueError(f"Found array with 0 sample(s) (shape={shape}) while a minimum of 1 is required.")
    return Rows([source for source in sources if source.n_rows], shape, give_back)


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(to_numpy(sample_weight, "sample_weight"), dtype=np.float64, order="C")
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    check_weight_shape(weights.shape, n_rows)
    if not check_weights(weights).any():
        raise ValueError(ALL_ZERO_WEIGHTS)
    return weights


def check_weight_shape(shape: tuple[int, ...], n_rows: int) -> None:
    if shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {shape}, but X has {n_rows} rows.")


def check_weights(weights: np.ndarray, first_row: int = 0) -> np.ndarray:
    is_usable = (weights == 0) | ((weights >= SMALLEST_VALUE) & (weights <= LARGEST_VALUE))
    if not is_usable.all():
        row = int(is_usable.argmin())
        weight = weights[row]
        fault = "NaN" if np.isnan(weight) else f"negative ({weight:g})" if weight < 0 else f"{weight:g}"
        raise ValueError(
            f"sample_weight is {fault} at row {first_row + row}. "
            f"Each weight must be 0, or from {SMALLEST_VALUE:g} to {LARGEST_VALUE:g}."
        )
    return weights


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
