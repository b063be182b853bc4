"""Reads whatever users pass as X: a table, a list of tables, or a Dask collection."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from gpukm.api.arrays import column_names, read_array, read_shard, unchanged
from gpukm.api.rows import InputRows, join_sources
from gpukm.data.source import LazyArray, Source, center_dtype


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__") and hasattr(type(X), "npartitions")


def _is_from_files(X: Any) -> bool:
    """Whether X is from `gpukm.read`, which lies in a layer above this one."""
    return hasattr(type(X), "empty_table")


def _is_sharded(X: Any) -> bool:
    return isinstance(X, list | tuple) and len(X) > 0 and len(getattr(X[0], "shape", ())) == 2


def read_rows(X: Any) -> InputRows:
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) == 3:
        raise ValueError(
            f"Found array with dim 3 and shape {tuple(shape)}, where a 2D array is needed. "
            f"To cluster all its rows together, reshape it: X.reshape(-1, {shape[2]}). "
            "To cluster each X[i] by itself, use gpukm.fit_many(X, n_clusters)."
        )
    if is_dask(X):
        from gpukm.api.dask_input import read_dask  # Dask is optional

        return read_dask(X)
    first = X[0] if isinstance(X, list | tuple) and X else X
    if isinstance(first, os.PathLike) or (isinstance(first, str) and (first is X or os.path.exists(first))):
        raise ValueError(f"X must hold numbers, not a path. Pass gpukm.read({X!r:.200}) to use files.")
    X = X.parts if _is_from_files(X) else X
    is_sharded = _is_sharded(X)
    named = [(part, f"X[{index}]") for index, part in enumerate(X)] if is_sharded else [(X, "X")]
    sources = []
    for part, name in named:
        array, give_back = read_shard(part, name) if is_sharded else read_array(part, name)
        sources.append(Source.whole(array, name, column_names(part)))
        if isinstance(array, np.memmap) and len(array):
            sources[-1].check_mapped_file()
        if sources[-1].columns != sources[0].columns:
            raise ValueError(f"{name} does not have the column names of X[0], in the same order.")
    return join_sources(sources, give_back)


def header_of(X: Any, n_features: int) -> Any:
    """What scikit-learn should read X's column names and count from."""
    if is_dask(X):
        from gpukm.api.dask_input import empty_table

        return empty_table(X)
    if isinstance(X, list | tuple):
        X = X[0]
    if _is_from_files(X):
        return X.empty_table()
    return X if hasattr(X, "columns") else np.empty((0, n_features))


def as_floats(X: Any) -> Any:
    """What a callable `init` is given: X in its own library, as floats, since integers would wrap around."""
    if _is_sharded(X):
        return [as_floats(part) for part in X]
    if is_dask(X):
        return X.astype(center_dtype(X.dtype) if hasattr(X, "dtype") else np.float64)
    if np.ma.isMaskedArray(X):
        X = X.astype(center_dtype(X.dtype), copy=False)
    array, give_back = read_array(X, "X", may_be_empty=True)
    if array.dtype in (np.float32, np.float64):
        return X if give_back is not unchanged or isinstance(array, LazyArray) else array
    return give_back(Source.whole(array).read().astype(center_dtype(array.dtype)))
