"""A data set whose shards live on the workers of a Dask cluster, one shard for each worker.

A shard holds only the keys of its chunks, and asks its worker for one chunk at a time. So Dask is free to
spill the others, and X may be larger than the workers' memory.

If a worker is lost, Dask makes its chunks and its shard again elsewhere. What a shard remembers only saves
work, so the fit goes on to the same result.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import dask
import numpy as np
from distributed import Client, Future, Worker, get_worker, wait

from gpukm.backend import devices
from gpukm.backend.cpu import threads
from gpukm.backend.types import StoredRows
from gpukm.data.dataset import Dataset
from gpukm.data.parts import Layout, Parts
from gpukm.data.placement import (
    Request,
    backends_for,
    check_row_count,
    dataset_of,
    open_reader,
    read_ahead_rows,
)
from gpukm.data.shard import Shard
from gpukm.data.source import RowsElsewhere, Source
from gpukm.utils.lazy import lazy_property

Part = TypeVar("Part")
Result = TypeVar("Result")

# Checks a chunk as it came out of Dask, given its name for messages, and returns it as an array.
ReadChunk = Callable[[Any, str], StoredRows]

# The client works on samples and batches of about this many rows.
TYPICAL_SAMPLE_ROWS = 1 << 14


class _Remade(Generic[Part]):
    """Makes a part on first use. If Dask moves or spills it, only the way to make it goes along."""

    def __init__(self, make: Callable[[Any], Part], parent: Any) -> None:
        self._make = make
        self._parent = parent

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return _Remade, (self._make, self._parent)

    @lazy_property
    def part(self) -> Part:
        return self._make(self._parent.part if isinstance(self._parent, _Remade) else self._parent)


def _run_on_worker(
    operation: Callable[[Part], Result], held: _Remade[Part]
) -> tuple[str, Result | RowsElsewhere]:
    worker = get_worker()
    with threads.granted(worker.state.nthreads):
        try:
            return worker.address, operation(held.part)
        except RowsElsewhere as absence:
            return worker.address, absence


def _copy_key(key: Any, address: str) -> str:
    return f"gpukm-copy-{dask.base.tokenize(key, address)}"


class _Chunks:
    """Keeps X on the cluster, and knows which worker serves each shard's chunks."""

    def __init__(self, client: Client, futures: Sequence[Future]) -> None:
        self.client = client
        self.futures = futures
        self._copies: list[Future] = []
        holders = client.who_has(futures)
        groups = defaultdict[str | None, list[int]](list)
        for index, future in enumerate(futures):
            least_busy = min(
                holders.get(future.key, ()), key=lambda at: len(groups.get(at, ())), default=None
            )
            groups[least_busy].append(index)
        self.groups = list(groups.values())

    def submit(self, function: Callable[..., Any], *args: Any, **options: Any) -> Future:
        """Dask runs a task where its inputs are, so a shard's tasks name no worker.

        One that did would wait for ever if that worker died while no other was up.
        """
        # Centres travel inside the task, as scattered data would be lost with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
            return self.client.submit(function, *args, pure=False, **options)

    def copy_to_worker(self, shard: int, address: str) -> None:
        """Give a shard's worker the chunks that it lacks, one at a time so that it can spill them."""
        own = [self.futures[index] for index in self.groups[shard]]
        holders = self.client.who_has(own)
        for future in own:
            if address in holders.get(future.key, ()):
                continue
            copy = self.submit(
                lambda chunk: chunk, future, key=_copy_key(future.key, address), workers=address
            )
            while not copy.done():
                if address not in self.client.nthreads():
                    return
                with suppress(TimeoutError):
                    wait(copy, timeout=1)
            if copy.status != "finished":
                copy.result()  # raises what kept the chunk from being made
            self._copies.append(copy)


class ClusterParts(Parts[Part]):
    def __init__(self, chunks: _Chunks, futures: list[Future]) -> None:
        self._chunks = chunks
        self._futures = futures

    def _submit(self, function: Callable[[Any], Any]) -> list[Future]:
        return [self._chunks.submit(function, future) for future in self._futures]

    def map(self, operation: Callable[[Part], Result]) -> list[Result]:
        while True:
            replies = self._chunks.client.gather(self._submit(partial(_run_on_worker, operation)))
            lacking = [
                shard for shard, (_, answer) in enumerate(replies) if isinstance(answer, RowsElsewhere)
            ]
            if not lacking:
                return [answer for _, answer in replies]
            for shard in lacking:
                self._chunks.copy_to_worker(shard, replies[shard][0])

    def derive(self, make: Callable[[Part], Result]) -> Parts[Result]:
        return ClusterParts(self._chunks, self._submit(partial(_Remade, make)))

    def close(self) -> None:
        self._futures = []
        self._chunks.futures = []


class _ShardPlan(NamedTuple):
    """What a worker needs to know of its chunks, beyond their values."""

    read: ReadChunk
    keys: list[Any]
    sources: list[Source]
    first_rows: list[int]
    request: Request


def _fetch_chunk(worker: Worker, key: Any, read: ReadChunk, name: str) -> StoredRows:
    for own_key in (key, _copy_key(key, worker.address)):
        with suppress(KeyError):
            return read(worker.data[own_key], name)
    raise RowsElsewhere


def _open_shard(plan: _ShardPlan, weights: list[np.ndarray] | None) -> Shard:
    sources = []
    for key, source in zip(plan.keys, plan.sources, strict=True):
        fetch = partial(_fetch_chunk, get_worker(), key, plan.read, source.name)
        sources.append(source._replace(array=replace(source.array, load=fetch)))
    [backend] = backends_for(sources, plan.request)
    own_weights = None if weights is None else np.concatenate(weights)
    return Shard(open_reader(backend, sources, own_weights, plan.first_rows, plan.request), is_home=False)


def _shard_beside(plan: _ShardPlan, first_chunk: Any, weights: list[np.ndarray] | None) -> _Remade[Shard]:
    """The chunk is an input only so that Dask puts the shard on its worker."""
    return _Remade(partial(_open_shard, plan), weights)


def place_on_cluster(
    client: Client,
    sources: Sequence[Source],
    futures: Sequence[Future],
    weights: Sequence[Future | np.ndarray] | None,
    read: ReadChunk,
    request: Request,
) -> Dataset:
    """`sources` hold a `LazyArray` that describes each chunk, and `weights` has a checked entry for each."""
    if len(devices.device_names(request.device)) > 1:
        raise ValueError("On Dask, give each worker one GPU and pass device='cuda', not a list of GPUs.")
    edges = np.cumsum([0, *(source.n_rows for source in sources)])
    check_row_count(int(edges[-1]))
    chunks = _Chunks(client, futures)
    worker_request = request._replace(n_sampled=0)  # samples are held by the client
    shard_futures = []
    for group in chunks.groups:
        keys = [futures[index].key for index in group]
        described = [
            sources[index]._replace(array=replace(sources[index].array, load=None)) for index in group
        ]
        plan = _ShardPlan(read, keys, described, edges[group].tolist(), worker_request)
        own_weights = weights and [weights[index] for index in group]
        shard_futures.append(chunks.submit(partial(_shard_beside, plan), futures[group[0]], own_weights))
    shards = ClusterParts[Shard](chunks, shard_futures)

    def device_name() -> str:
        return "dask:" + ",".join(sorted(set(shards.map(lambda shard: shard.backend.device.name))))

    [home] = backends_for(sources, request._replace(device="cpu"), max_rows=TYPICAL_SAMPLE_ROWS)
    row_ranges = [np.column_stack([edges[:-1][group], edges[1:][group]]) for group in chunks.groups]
    layout = Layout(home, row_ranges, device_name, read_ahead_rows(sources, request))
    return dataset_of(shards, layout, sources, request)
