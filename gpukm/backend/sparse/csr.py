"""Operations on CSR rows whose columns are sorted and distinct."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from scipy import sparse

from gpukm.backend.arithmetic.exact import LANES

CsrRows: TypeAlias = sparse.csr_array


def from_parts(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, n_columns: int) -> CsrRows:
    """Rows that share these arrays. SciPy's constructor would copy a small view of a large array."""
    rows = sparse.csr_array((len(indptr) - 1, n_columns))
    rows.data, rows.indices, rows.indptr = data, indices, indptr
    return rows


def with_data(rows: CsrRows, data: np.ndarray) -> CsrRows:
    return from_parts(data, rows.indices, rows.indptr, rows.shape[1])


def run_of(rows: CsrRows, start: int, stop: int) -> CsrRows:
    """`rows[start:stop]` without a copy of the values."""
    low, high = rows.indptr[start], rows.indptr[stop]
    indptr = rows.indptr[start : stop + 1] - low
    return from_parts(rows.data[low:high], rows.indices[low:high], indptr, rows.shape[1])


def from_dense(values: np.ndarray) -> CsrRows:
    places = np.flatnonzero(values != 0)
    n_rows, n_columns = values.shape
    indptr = places.searchsorted(np.arange(n_rows + 1) * n_columns)
    return from_parts(values.reshape(-1)[places], places % n_columns, indptr, n_columns)


def spread(per_row: np.ndarray, rows: CsrRows) -> np.ndarray:
    """Each row's entry of `per_row`, once for each of its stored values."""
    return per_row.repeat(np.diff(rows.indptr))


def row_numbers(rows: CsrRows) -> np.ndarray:
    return spread(np.arange(rows.shape[0]), rows)


def row_sums(terms: np.ndarray, rows: CsrRows) -> np.ndarray:
    """Add each row's terms from left to right, which is the order that `bincount` keeps."""
    return np.bincount(row_numbers(rows), terms, rows.shape[0]).astype(np.float64, copy=False)


def lane_sums(terms: np.ndarray, rows: CsrRows) -> np.ndarray:
    """Add each row's terms in the fixed order of `exact`. The zeros left out would change no sum."""
    lanes = row_numbers(rows) * LANES + rows.indices % LANES
    partial_sums = np.bincount(lanes, terms, rows.shape[0] * LANES)
    return partial_sums.reshape(-1, LANES).cumsum(axis=1, dtype=np.float64)[:, -1]


def squared_lengths(rows: CsrRows) -> np.ndarray:
    return lane_sums(rows.data * rows.data, rows)


def spans_by_size(sizes: np.ndarray, most: int) -> Iterator[slice]:
    """Runs of at least one item whose sizes add up to about `most`."""
    ends, start = sizes.cumsum(), 0
    while start < len(ends):
        stop = int(ends.searchsorted(ends[start] + most, "right"))
        yield slice(start, stop)
        start = stop
