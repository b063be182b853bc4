"""Reads a user's table on the host, a block at a time, for summaries and pictures. NaN is let through."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from gpukm.api import arrays
from gpukm.api.inputs import header_of, is_dask, read_rows
from gpukm.data.source import stack_rows

BLOCK_BYTES = 1 << 21


class Frame:
    """The columns of X that hold numbers, with their names. `names` names all the columns of X."""

    def __init__(self, X: Any, names: Sequence[str] | None = None) -> None:
        names = column_names(X) if names is None else list(names)
        is_kept = None
        if is_dataframe(X) and not is_dask(X):
            is_kept = [_holds_numbers(X[name]) for name in X.columns]
            if not any(is_kept):
                raise ValueError("X has no column of numbers.")
            if not all(is_kept):
                X = X[[name for name, keep in zip(X.columns, is_kept, strict=True) if keep]]
        rows = read_rows(X)
        self._sources = rows.sources
        self.n_rows, self.n_features = rows.shape

        is_kept = is_kept or [True] * self.n_features
        if names is None:
            names = [f"column {j}" for j in range(self.n_features)]
        if len(names) != len(is_kept):
            raise ValueError(f"names has {len(names)} entries, but X has {len(is_kept)} columns.")
        kept = np.flatnonzero(is_kept).tolist()
        self.names = [str(names[j]) for j in kept]
        # From a column's position in X, counted from either end, to its position here.
        self.positions = {j - end: here for here, j in enumerate(kept) for end in (0, len(is_kept))}

    def blocks(self, keep_sparse: bool = False) -> Iterator[tuple[slice, Any]]:
        """Yield each run of rows, after its place in X."""
        done = 0
        for source in self._sources:
            step = max(1, BLOCK_BYTES // (source.row_bytes if keep_sparse else 8 * self.n_features))
            for start in range(0, source.n_rows, step):
                block = arrays.to_numpy(source.part(start, start + step).read())
                yield slice(done, done + block.shape[0]), block if keep_sparse else dense(block)
                done += block.shape[0]

    def take(self, rows: np.ndarray) -> Any:
        """The rows at these ascending places, as float64. Sparse rows stay sparse."""
        parts, first = [], 0
        for source in self._sources:
            own = rows[(first <= rows) & (rows < first + source.n_rows)]
            if len(own):
                parts.append(source.take(own - first).astype(np.float64))
            first += source.n_rows
        return stack_rows(parts)


def is_dataframe(X: Any) -> bool:
    """Whether columns can be picked from X by name. The rows of `gpukm.read` only have names."""
    return hasattr(X, "columns") and hasattr(X, "dtypes")


def column_names(X: Any) -> list[Any] | None:
    """The column names of a DataFrame, or of a list of them."""
    first = X[0] if isinstance(X, list | tuple) and X else X
    first = header_of(X, 0) if is_dask(X) else first
    return list(arrays.column_names(first)) or None


def dense(values: Any) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else values


def host_array(values: Any) -> np.ndarray:
    """A result of any array library as a NumPy array."""
    return np.asarray(arrays.to_numpy(values))


def _holds_numbers(column: Any) -> bool:
    values = np.asarray(column)
    if values.dtype != object:
        return values.dtype.kind in "biuf"
    if getattr(column.dtype, "kind", None) == "M":  # dates with a time zone
        return False
    try:  # decimals and nullable flags are objects, as text is
        np.asarray(column, dtype=np.float64)
    except (TypeError, ValueError):
        return False
    return True
