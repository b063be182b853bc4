"""A data set whose shards live on the workers of a Dask cluster, one shard for each worker.

A shard is the result of a task on the worker's chunks. If the worker is lost, Dask makes the chunks and
the shard again elsewhere, and since a shard's state only saves work, the fit goes on unchanged.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
from distributed import Client, Future, get_worker

from gpukm.backend import devices
from gpukm.backend.cpu import threads
from gpukm.backend.devices import Job
from gpukm.backend.lazy import lazy_property
from gpukm.backend.sparse import open_sparse
from gpukm.backend.types import Array
from gpukm.data.block_reader import MAX_ROWS_PER_TAKE
from gpukm.data.dataset import Dataset
from gpukm.data.placement import HOST_COPY_BYTES, Request, backends_for, check_row_count, open_shard
from gpukm.data.shard import Lottery, Shard
from gpukm.data.source import Source, stack_rows

# Checks a chunk as it came out of Dask, given its name for messages, and returns it as an array.
ReadChunk = Callable[[Any, str], Array]

# The client works on samples and batches of about this many rows.
TYPICAL_SAMPLE_ROWS = 1 << 14


class Layout(NamedTuple):
    """What a worker needs to know of its chunks, beyond their values."""

    read: ReadChunk
    names: list[str]
    first_rows: list[int]
    request: Request


class WorkerShard:
    """Makes a shard of one worker's chunks on first use. Only the chunks go along if Dask moves it."""

    def __init__(self, layout: Layout, chunks: list[Any], weights: list[np.ndarray] | None) -> None:
        self._recipe = layout, chunks, weights
        self._centers = np.empty(0)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return WorkerShard, self._recipe

    @lazy_property
    def _shard(self) -> Shard:
        (read, names, first_rows, request), chunks, weights = self._recipe
        sources = [Source.whole(read(chunk, name), name) for chunk, name in zip(chunks, names, strict=True)]
        n_rows, n_features = sum(source.n_rows for source in sources), sources[0].array.shape[1]
        [backend] = backends_for(
            sources, request, Job(n_rows, n_features, request.n_clusters, request.n_passes)
        )
        own_weights = None if weights is None else np.concatenate(weights)
        return open_shard(backend, sources, own_weights, first_rows, request)

    def _same_object(self, argument: Any) -> Any:
        """Shards tell by identity that centres have not moved, and the network loses identity."""
        if not isinstance(argument, np.ndarray) or argument.ndim != 2:
            return argument
        if not np.array_equal(argument, self._centers):
            self._centers = argument
        return self._centers

    def answer(self, method: str, args: tuple[Any, ...]) -> tuple[str, str, Any]:
        """This worker's address, its device, and the shard's answer."""
        worker = get_worker()
        with threads.granted(worker.state.nthreads):
            answer = self._shard.answer_on_host(method, *map(self._same_object, args))
        return worker.address, self._shard.backend.name, answer


class ClusterDataset(Dataset):
    def __init__(
        self,
        client: Client,
        sources: Sequence[Source],
        chunks: Sequence[Future],
        weights: Sequence[Future | np.ndarray] | None,
        read: ReadChunk,
        request: Request,
    ) -> None:
        """`sources` describe the `chunks`, and `weights` has a checked entry for each chunk."""
        if len(devices.device_names(request.device)) > 1:
            raise ValueError("On Dask, give each worker one GPU and pass device='cuda', not a list of GPUs.")
        self._edges = np.cumsum([0, *(source.n_rows for source in sources)])
        shape = int(self._edges[-1]), sources[0].array.shape[1]
        check_row_count(shape[0])
        job = Job(min(shape[0], TYPICAL_SAMPLE_ROWS), shape[1], request.n_clusters, request.n_passes)
        if any(source.array.is_sparse for source in sources):
            backend: Any = open_sparse(
                job, sum(source.array.size for source in sources) * job.n_rows // shape[0]
            )
        else:
            backend = devices.open_cpu(job)
        super().__init__([], backend, shape, [source.array.dtype for source in sources], request.unit)
        self._row_bytes = max(source.row_bytes for source in sources)

        request = request._replace(reserved_bytes=0)  # samples are held by the client
        self._client, self._devices = client, ["cpu"]
        holders, groups = client.who_has(chunks), defaultdict[Any, list[int]](list)
        for index, chunk in enumerate(chunks):
            groups[
                min(holders.get(chunk.key, ()), key=lambda a: len(groups.get(a, ())), default=None)
            ].append(index)
        self._addresses, self._groups = list(groups), list(groups.values())
        self._owners = np.empty(len(chunks), np.intp)
        self._futures = []
        for number, (address, group) in enumerate(groups.items()):
            self._owners[group] = number
            layout = Layout(read, [sources[i].name for i in group], self._edges[group].tolist(), request)
            own_chunks, own_weights = [chunks[i] for i in group], weights and [weights[i] for i in group]
            self._futures.append(self._submit(address, partial(WorkerShard, layout), own_chunks, own_weights))

    def _submit(self, address: str | None, function: Callable[..., Any], *args: Any) -> Future:
        # Centres travel inside the task, as scattered data would be lost with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
            return self._client.submit(
                function, *args, pure=False, workers=address, allow_other_workers=address is not None
            )

    def ask(self, method: str, *args: Any) -> list[Any]:
        question = partial(WorkerShard.answer, method=method, args=args)
        asked = [
            self._submit(address, question, shard)
            for address, shard in zip(self._addresses, self._futures, strict=True)
        ]
        self._addresses, self._devices, answers = map(list, zip(*self._client.gather(asked), strict=True))
        return answers

    def close(self) -> None:
        self._futures = []

    @property
    def device(self) -> str:
        return "dask:" + ",".join(sorted(set(self._devices)))

    @property
    def rows_per_take(self) -> int:
        return min(HOST_COPY_BYTES // self._row_bytes, MAX_ROWS_PER_TAKE)

    # A worker's chunks need not be neighbours, so answers about rows have to be put back in order.

    def _take_ascending(self, rows: np.ndarray) -> Array:
        owners = self._owners[self._edges.searchsorted(rows, "right") - 1]
        return super()._take_ascending(rows)[owners.argsort(kind="stable").argsort()]

    def draw(self, centers: Array | None, lottery: Lottery) -> tuple[np.ndarray, np.ndarray]:
        rows, weights = super().draw(centers, lottery)
        order = rows.argsort()
        return rows[order], weights[order]

    def _per_row(self, method: str, *args: Any) -> list[Array]:
        by_chunk: dict[int, tuple[Array, ...]] = {}
        sizes = np.diff(self._edges)
        for group, arrays in zip(self._groups, self.ask(method, *args), strict=True):
            pieces = (np.split(array, sizes[group].cumsum()[:-1]) for array in arrays)
            by_chunk.update(zip(group, zip(*pieces, strict=True), strict=True))
        return [stack_rows(parts) for parts in zip(*(by_chunk[i] for i in range(len(sizes))), strict=True)]
