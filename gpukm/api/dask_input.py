"""Reads Dask arrays and DataFrames for a fit: on their cluster, or streamed through this process."""

from __future__ import annotations

from functools import lru_cache, partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from scipy import sparse

from gpukm.api.arrays import column_names, read_shard, to_numpy
from gpukm.api.rows import InputRows, join_sources
from gpukm.api.weights import ALL_ZERO_WEIGHTS, check_weight_shape, check_weights, read_weights
from gpukm.backend.types import StoredRows
from gpukm.data.dataset import Dataset
from gpukm.data.placement import Request
from gpukm.data.source import LazyArray, Source


def chunk_name(index: int) -> str:
    return f"chunk {index} of X"


def read_chunk(chunk: Any, name: str) -> StoredRows:
    return read_shard(chunk, name)[0]


def _facts(chunk: Any, name: str) -> tuple[tuple[int, int], np.dtype, int, bool]:
    """Dask may not know a chunk's length, and does not enforce its type."""
    array = read_chunk(chunk, name)
    return array.shape, array.dtype, array.size, sparse.issparse(array)


def _check_dimensions(X: Any) -> None:
    if getattr(X, "ndim", None) != 2:
        raise ValueError(f"Expected X to be a 2D Dask array or a Dask DataFrame, got {X!r}.")


def flattened(X: Any) -> Any:
    if isinstance(X, da.Array) or not hasattr(X, "map_partitions") or not hasattr(X, "ndim"):
        return X
    from gpukm.api.dask_vectors import spread_vectors  # it needs pandas, which arrays do not

    return spread_vectors(X)


def whole_rows(X: Any) -> Any:
    X = flattened(X)
    _check_dimensions(X)
    return X.rechunk({1: -1}, method="tasks") if isinstance(X, da.Array) and X.numblocks[1] > 1 else X


def empty_table(X: Any) -> Any:
    """A table in memory with the columns of X, and no rows."""
    X = flattened(X)
    _check_dimensions(X)
    if isinstance(X, da.Array):
        return np.empty((0, X.shape[1]))
    from dask.dataframe.utils import make_meta  # it needs pandas, which arrays do not

    return make_meta(X)


def _delayed_chunks(X: Any) -> list[Any]:
    return list(X.to_delayed()[:, 0]) if isinstance(X, da.Array) else X.to_delayed()


def read_dask(X: Any) -> InputRows:
    X = whole_rows(X)
    columns = column_names(X)
    # With a distributed client, Dask's scheduler is one of the client's methods.
    client = getattr(dask.base.get_scheduler(collections=[X]), "__self__", None)
    if client is None:
        parts = _delayed_chunks(X)
    elif isinstance(X, da.Array):
        parts = sorted(client.futures_of(client.persist(X)), key=lambda future: future.key[1])
    else:
        # Partitions are kept as arrays, as converting them would otherwise be part of every pass.
        tables = enumerate(_delayed_chunks(X))
        parts = client.compute(
            [dask.delayed(read_chunk)(table, chunk_name(index)) for index, table in tables]
        )
    names = list(map(chunk_name, range(len(parts))))
    all_facts = dask.compute(*map(dask.delayed(_facts), parts, names))

    @lru_cache(maxsize=1)  # a chunk may be read in several blocks
    def compute(index: int) -> StoredRows:
        return read_chunk(parts[index].compute(), names[index])

    chunks = [LazyArray(partial(compute, index), *facts) for index, facts in enumerate(all_facts)]
    rows = join_sources(
        [Source.whole(chunk, name, columns) for chunk, name in zip(chunks, names, strict=True)]
    )
    if client is None:
        return rows
    futures = [future for future, chunk in zip(parts, chunks, strict=True) if chunk.shape[0]]
    return rows._replace(placer=partial(_place_on_cluster, client, futures))


def _place_on_cluster(
    client: Any, chunks: list[Any], rows: InputRows, sample_weight: Any, request: Request
) -> Dataset:
    from gpukm.data.distributed import place_on_cluster  # it needs the `distributed` package

    sizes = tuple(source.n_rows for source in rows.sources)
    first_rows = np.cumsum([0, *sizes[:-1]]).tolist()
    are_weights_lazy = dask.is_dask_collection(sample_weight)
    if are_weights_lazy:
        parts = _weight_chunks(sample_weight, sizes)
        weights = client.compute(list(map(dask.delayed(_read_weight_chunk), parts, first_rows)))
    else:
        weights = read_weights(sample_weight, rows.shape[0])
        weights = None if weights is None else np.split(weights, first_rows[1:])
    data = place_on_cluster(client, rows.sources, chunks, weights, read_chunk, request)
    may_lose_weight = request.metric.normalizes or request.skips_missing
    if are_weights_lazy and not may_lose_weight and not data.stats.n_weighted_rows:
        raise ValueError(ALL_ZERO_WEIGHTS)
    return data


def _weight_chunks(sample_weight: Any, sizes: tuple[int, ...]) -> list[Any]:
    weights = sample_weight if isinstance(sample_weight, da.Array) else sample_weight.to_dask_array()
    if np.isnan(weights.size):
        weights = weights.copy().compute_chunk_sizes()
    check_weight_shape(weights.shape, sum(sizes))
    return list(weights.rechunk((sizes,), method="tasks").to_delayed())


def _read_weight_chunk(chunk: Any, first_row: int) -> np.ndarray:
    return check_weights(np.asarray(to_numpy(chunk), np.float64, order="C"), first_row)
