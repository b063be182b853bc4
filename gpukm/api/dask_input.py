"""Reads Dask arrays and DataFrames: for a fit on their cluster or streamed here, and for lazy results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from scipy import sparse

from gpukm.api.inputs import (
    ALL_ZERO_WEIGHTS,
    Rows,
    check_weight_shape,
    check_weights,
    is_dask,
    join_sources,
    read_shard,
    read_weights,
    to_numpy,
)
from gpukm.backend import devices
from gpukm.backend.types import Array
from gpukm.data.dataset import Dataset
from gpukm.data.placement import Request, place
from gpukm.data.source import Source, center_dtype


@dataclass
class LazyChunk:
    """Stands for a chunk's array, which is computed when some of its rows are read."""

    compute: Callable[[], Array]
    shape: tuple[int, int]
    dtype: np.dtype
    size: int
    is_sparse: bool

    def __getitem__(self, rows: slice | np.ndarray) -> Array:
        return self.compute()[rows]


def _chunk_name(index: int) -> str:
    return f"chunk {index} of X"


def _read_chunk(chunk: Any, name: str) -> Array:
    return read_shard(chunk, name)[0]


def _facts(chunk: Any, name: str) -> tuple[tuple[int, int], np.dtype, int, bool]:
    """Dask may not know a chunk's length, and does not enforce its type."""
    array = _read_chunk(chunk, name)
    return array.shape, array.dtype, array.size, sparse.issparse(array)


def _check_dimensions(X: Any) -> None:
    if getattr(X, "ndim", None) != 2:
        raise ValueError(f"Expected X to be a 2D Dask array or a Dask DataFrame, got {X!r}.")


def _whole_rows(X: Any) -> Any:
    _check_dimensions(X)
    return X.rechunk({1: -1}, method="tasks") if isinstance(X, da.Array) and X.numblocks[1] > 1 else X


def empty_table(X: Any) -> Any:
    """A table in memory with the columns of X, and no rows."""
    _check_dimensions(X)
    if isinstance(X, da.Array):
        return np.empty((0, X.shape[1]))
    from dask.dataframe.utils import make_meta  # it needs pandas, which arrays do not

    return make_meta(X)


def read_dask(X: Any) -> Rows:
    X = _whole_rows(X)
    # With a distributed client, Dask's scheduler is one of the client's methods.
    client = getattr(dask.base.get_scheduler(collections=[X]), "__self__", None)
    if client is not None:
        X = client.persist(X)
    parts = X.to_delayed()
    parts = list(parts[:, 0]) if isinstance(parts, np.ndarray) else parts
    names = list(map(_chunk_name, range(len(parts))))
    all_facts = dask.compute(*map(dask.delayed(_facts), parts, names))

    @lru_cache(maxsize=1)  # a chunk may be read in several blocks
    def compute(index: int) -> Array:
        return _read_chunk(parts[index].compute(), names[index])

    chunks = [LazyChunk(partial(compute, index), *facts) for index, facts in enumerate(all_facts)]
    if client is None:
        arrays = [chunk.compute() if chunk.is_sparse else chunk for chunk in chunks]
        return join_sources(list(map(Source.whole, arrays, names)))
    futures = sorted(client.futures_of(X), key=lambda future: future.key[1])
    futures = [future for future, chunk in zip(futures, chunks, strict=True) if chunk.shape[0]]
    rows = join_sources(list(map(Source.whole, chunks, names)))
    return rows._replace(placer=partial(_place_on_cluster, client, futures))


def _place_on_cluster(
    client: Any, chunks: list[Any], rows: Rows, sample_weight: Any, request: Request
) -> Dataset:
    from gpukm.data.distributed import ClusterDataset

    sizes = tuple(source.n_rows for source in rows.sources)
    first_rows = np.cumsum([0, *sizes[:-1]]).tolist()
    if is_dask(sample_weight):
        parts = _weight_chunks(sample_weight, sizes)
        weights = client.compute(list(map(dask.delayed(_read_weight_chunk), parts, first_rows)))
    else:
        weights = read_weights(sample_weight, rows.shape[0])
        weights = None if weights is None else np.split(weights, first_rows[1:])
    data = ClusterDataset(client, rows.sources, chunks, weights, _read_chunk, request)
    if is_dask(sample_weight) and not request.unit and not data.survey.n_weighted_rows:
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


def read_lazily(X: Any) -> Rows:
    def placer(rows: Rows, sample_weight: None, request: Request) -> Any:
        return LazyDataset(X, request)

    return Rows([], (0, X.shape[1]), placer=placer)


class LazyDataset:
    """Answers a data set's questions about each row with Dask arrays, chunked like X."""

    def __init__(self, X: Any, request: Request) -> None:
        X = _whole_rows(X)
        if not isinstance(X, da.Array):
            read = partial(_read_chunk, name="X")
            X = X.map_partitions(read, meta=read(empty_table(X)), enforce_metadata=False)
        self._array, self._request, self.dtype = X, request, center_dtype(X.dtype)

    def _mapped(self, centers: np.ndarray, ask: Callable[..., Array], dtype: Any, width: int | None) -> Any:
        meta = np.empty((0,) if width is None else (0, width), dtype)
        shape = {"drop_axis": 1} if width is None else {"chunks": (self._array.chunks[0], width)}
        centers = dask.delayed(centers.copy(), traverse=False)  # once in the graph, not once for each chunk
        answer = partial(_answer_chunk, ask=ask, request=self._request, empty=meta)
        return self._array.map_blocks(answer, centers, meta=meta, dtype=dtype, **shape)

    def predict(self, centers: np.ndarray) -> Any:
        return self._mapped(centers, Dataset.predict, np.int32, None)

    def transform(self, centers: np.ndarray, dtype: np.dtype) -> Any:
        return self._mapped(centers, partial(Dataset.transform, dtype=dtype), dtype, len(centers))

    def nearest(self, centers: np.ndarray, count: int, dtype: np.dtype) -> list[Any]:
        fields = np.dtype([("label", np.int32), ("distance", dtype)])
        pairs = self._mapped(centers, partial(_nearest_pairs, count=count, fields=fields), fields, count)
        return [pairs["label"], pairs["distance"]]


def _nearest_pairs(data: Dataset, centers: np.ndarray, count: int, fields: np.dtype) -> np.ndarray:
    pairs = np.empty((data.n_rows, count), fields)
    pairs["label"], pairs["distance"] = map(data.to_host, data.nearest(centers, count, fields["distance"]))
    return pairs


def _answer_chunk(
    chunk: Any,
    centers: np.ndarray,
    ask: Callable[..., Array],
    request: Request,
    empty: np.ndarray,
    block_id: tuple[int, ...] = (0,),
) -> np.ndarray:
    name = _chunk_name(block_id[0])
    source = Source.whole(_read_chunk(chunk, name), name)
    if not source.n_rows:
        return empty
    if source.array.shape[1] != centers.shape[1]:
        raise ValueError(
            f"{name} has {source.array.shape[1]} columns, but the centres have {centers.shape[1]}."
        )
    data = place([source], None, request._replace(device=devices.present(request.device)))
    return data.to_host(ask(data, centers))
