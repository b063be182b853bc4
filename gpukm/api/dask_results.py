"""Answers questions about each row of a Dask collection with lazy Dask arrays, chunked like it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from gpukm.api.dask_input import chunk_name, empty_table, read_chunk, whole_rows
from gpukm.backend import devices
from gpukm.backend.types import Array
from gpukm.data import missing
from gpukm.data.centers import Centers
from gpukm.data.dataset import Dataset
from gpukm.data.placement import Request, place
from gpukm.data.source import Source, center_dtype, on_host

Query = Callable[[Dataset, Centers], list[Array]]


def answer_lazily(
    X: Any, centers: Centers, request: Request, query: Query, kinds: Sequence[str], width: int | None
) -> list[da.Array]:
    """`kinds` names the query's results, "labels" or "distances". Each has `width` columns, or is flat."""
    X = whole_rows(X) if isinstance(X, da.Array) else _as_array(whole_rows(X))
    dtype = np.promote_types(center_dtype(X.dtype), request.min_dtype)
    # One task gives all of a chunk's results, as the fields of one array.
    fields = np.dtype([(kind, np.int32 if kind == "labels" else dtype) for kind in kinds])
    empty = np.empty((0,) if width is None else (0, width), fields)
    shape = {"drop_axis": 1} if width is None else {"chunks": (X.chunks[0], width)}
    answer = partial(_answer_chunk, query=query, request=request, empty=empty)
    shared = dask.delayed(centers.values, traverse=False)  # once in the graph, not once for each chunk
    answers = X.map_blocks(answer, shared, meta=empty, dtype=fields, **shape)
    return [answers[kind] for kind in kinds]


def _as_array(table: Any) -> da.Array:
    """One chunk for each partition, so that a result can be assigned to a column of the table.

    Dask's full optimiser would fuse the reads of small files into fewer partitions.
    """
    meta = read_chunk(empty_table(table), "X")
    partitions = table.simplify().to_delayed(optimize_graph=False)
    shape = np.nan, meta.shape[1]
    return da.concatenate(
        [da.from_delayed(dask.delayed(read_chunk)(part, "X"), shape, meta.dtype, meta) for part in partitions]
    )


def _answer_chunk(
    chunk: Any,
    centers: np.ndarray,
    query: Query,
    request: Request,
    empty: np.ndarray,
    block_id: tuple[int, ...] = (0,),
) -> np.ndarray:
    name = chunk_name(block_id[0])
    source = Source.whole(read_chunk(chunk, name), name)
    if not source.n_rows:
        return empty
    data = place([source], None, request._replace(device=devices.present(request.device)))
    results = map(on_host, missing.ask(data, query, Centers(centers)))
    return np.rec.fromarrays(list(results), empty.dtype).view(empty.dtype, np.ndarray)
