"""Divides rows among devices, and each device's memory among state, blocks and kept copies."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gpukm.backend import devices
from gpukm.backend.array import ArrayBackend
from gpukm.backend.devices import Job
from gpukm.backend.limbs import MAX_ROWS
from gpukm.backend.sparse import open_sparse
from gpukm.data.block_reader import MIN_BLOCK_ROWS, BlockReader, Budget
from gpukm.data.dataset import Dataset
from gpukm.data.shard import Shard
from gpukm.data.source import Source, is_on_device

# Blocks this long keep launches cheap, and the temporaries of a pass small.
HOST_BLOCK_ROWS = 1 << 21
DEVICE_BLOCK_ROWS = 1 << 26
HOST_COPY_BYTES = 1 << 25
DEVICE_COPY_BYTES = 1 << 28
HOST_RESULT_BYTES = 1 << 27

STATE_BYTES_PER_ROW = 24  # labels, bounds and the labels handed back
TEMPORARY_BYTES_PER_ROW = 48
COPIES_IN_FLIGHT = 3  # one in use, one being read, and one being converted
TYPICAL_LIMBS = 5
SUMS_IN_FLIGHT = 2  # the rows' own, and a sample's or the copy that refills empty clusters


class Request(NamedTuple):
    """What a caller is about to do with the rows."""

    n_clusters: int
    n_passes: int
    device: str | Sequence[str] = "auto"
    unit: bool = False
    memory_limit: int | None = None  # bytes on each device, beyond the caller's own arrays
    reserved_bytes: int = 0  # what the caller itself needs from that limit
    result_bytes_per_row: int = 0  # while a block's results are made, before they join the others
    extra_limbs: int = 0


def place(sources: Sequence[Source], weights: np.ndarray | None, request: Request) -> Dataset:
    """Spread the sources' rows, in order, over the requested devices."""
    n_rows, n_features = sum(source.n_rows for source in sources), sources[0].array.shape[1]
    check_row_count(n_rows)
    job = Job(n_rows, n_features, request.n_clusters, request.n_passes)
    backends = backends_for(sources, request, job)[:n_rows]
    shards = []
    for index, backend in enumerate(backends):
        start, stop = (n_rows * edge // len(backends) for edge in (index, index + 1))
        own_weights = None if weights is None else weights[start:stop]
        own = _between(sources, start, stop)
        first_rows = list(accumulate((source.n_rows for source in own[:-1]), initial=start))
        shards.append(open_shard(backend, own, own_weights, first_rows, request))
    home = backends[0] if len(backends) == 1 else devices.open_cpu(job._replace(n_rows=job.n_clusters))
    row_dtypes = [source.array.dtype for source in sources]
    data = Dataset(shards, home, (n_rows, n_features), row_dtypes, request.unit)
    # Values of very different sizes need longer sums, which only a look at them can tell.
    if request.memory_limit and request.n_passes > 1 and not request.extra_limbs:
        extra_limbs = data.grid.n_limbs - TYPICAL_LIMBS * (1 + (weights is not None))
        if extra_limbs > 0:
            return place(sources, weights, request._replace(extra_limbs=extra_limbs))
    return data


def check_row_count(n_rows: int) -> None:
    if n_rows > MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows; exact sums allow at most {MAX_ROWS:,}.")


def backends_for(sources: Sequence[Source], request: Request, job: Job) -> list[ArrayBackend]:
    """The requested devices' backends, or the one that suits where and how the rows are stored."""
    array, names = sources[0].array, devices.device_names(request.device)
    if any(sparse.issparse(source.array) for source in sources):
        if names[0].startswith("cuda"):
            raise ValueError(
                f"Sparse input runs on the CPU only, but device is {', '.join(names)}. "
                "Pass device='cpu' or 'auto', or make X dense."
            )
        return [open_sparse(job, sum(source.array.size for source in sources))]
    if is_on_device(array) and names in (["auto"], ["cuda"]):
        names = [f"cuda:{array.device.id}"]
    return [devices.open_backend(name, job) for name in names]


def open_shard(
    backend: ArrayBackend,
    sources: Sequence[Source],
    weights: np.ndarray | None,
    first_rows: Sequence[int],
    request: Request,
) -> Shard:
    budget = _budget(backend, sources, weights is not None, request)
    return Shard(BlockReader(backend, sources, weights, request.unit, budget, first_rows))


def _between(sources: Sequence[Source], start: int, stop: int) -> list[Source]:
    parts = []
    for source in sources:
        if max(start, 0) < min(stop, source.n_rows):
            parts.append(source.part(max(start, 0), stop))
        start, stop = start - source.n_rows, stop - source.n_rows
    return parts


def _budget(backend: ArrayBackend, sources: Sequence[Source], weighted: bool, request: Request) -> Budget:
    n_rows, n_features = sum(source.n_rows for source in sources), sources[0].array.shape[1]
    row_bytes = max(source.row_bytes for source in sources)
    block_rows = HOST_BLOCK_ROWS if backend.is_host else DEVICE_BLOCK_ROWS
    copy_bytes = HOST_COPY_BYTES if backend.is_host else DEVICE_COPY_BYTES
    if backend.is_host and n_rows > block_rows and request.result_bytes_per_row:
        # Each block's results are held beside the whole answer until they are copied into it.
        block_rows = min(block_rows, max(HOST_RESULT_BYTES // request.result_bytes_per_row, MIN_BLOCK_ROWS))
    copy_rows = min(max(copy_bytes // row_bytes, MIN_BLOCK_ROWS), block_rows)
    is_one_pass = request.n_passes == 1
    with backend.activate():
        limits = [limit for limit in (request.memory_limit, backend.free_bytes()) if limit is not None]
    if not limits:
        return Budget(block_rows, copy_rows, 0 if is_one_pass else float("inf"))

    fixed = request.reserved_bytes + backend.workspace_bytes(request.n_clusters, n_features)
    fixed += n_rows * (8 * weighted + 8 * request.unit + (4 if is_one_pass else STATE_BYTES_PER_ROW))
    if not is_one_pass:
        n_limbs = TYPICAL_LIMBS * (1 + weighted) + request.extra_limbs
        fixed += 8 * SUMS_IN_FLIGHT * n_limbs * request.n_clusters * (n_features + 1)
    copies = not all(source.needs_no_copy(backend) for source in sources)
    bytes_per_row = (
        TEMPORARY_BYTES_PER_ROW + request.result_bytes_per_row + copies * COPIES_IN_FLIGHT * row_bytes
    )
    needed, limit = fixed + min(n_rows, 16 * MIN_BLOCK_ROWS) * bytes_per_row, min(limits)
    if needed > limit:
        cause = "memory_limit allows" if limit == request.memory_limit else "it has free only"
        raise MemoryError(
            f"This job needs {-(-needed // 10**6):,}MB of workspace on {backend.name}, "
            f"but {cause} {limit / 1e6:,.1f}MB."
        )
    # Blocks get at most half of what is left over, and kept copies get the rest.
    block_rows = min(block_rows, (needed - fixed + (limit - needed) // 2) // bytes_per_row)
    copy_rows = min(copy_rows, block_rows)
    in_flight = min(copy_rows if copies else block_rows, n_rows) * bytes_per_row
    return Budget(block_rows, copy_rows, 0 if is_one_pass else limit - fixed - in_flight)
