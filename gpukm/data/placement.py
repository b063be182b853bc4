"""Divides rows among devices, and each device's memory among state, blocks and kept copies."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gpukm.backend import devices
from gpukm.backend.arithmetic.limbs import MAX_ROWS
from gpukm.backend.arithmetic.metric import EUCLIDEAN, Metric
from gpukm.backend.costs import Job
from gpukm.backend.protocols import Backend
from gpukm.data.block_reader import MIN_BLOCK_ROWS, BlockReader, Budget
from gpukm.data.dataset import Dataset
from gpukm.data.missing import without_missing
from gpukm.data.parts import Layout, LocalParts, Parts
from gpukm.data.shard import Shard
from gpukm.data.source import Source, center_dtype, is_on_device, readable_dtype, significand_bits

# Blocks this long keep launches cheap, and the temporaries of a pass small.
HOST_BLOCK_ROWS = 1 << 21
DEVICE_BLOCK_ROWS = 1 << 26
HOST_COPY_BYTES = 1 << 25
DEVICE_COPY_BYTES = 1 << 28
HOST_RESULT_BYTES = 1 << 27

READ_AHEAD_BYTES = 1 << 26
MAX_READ_AHEAD_ROWS = 1 << 18

STATE_BYTES_PER_ROW = 32  # labels, bounds, costs and the labels handed back
TEMPORARY_BYTES_PER_ROW = 48
SUBSET_BYTES_PER_ROW = 16  # its number among all rows, and in its block
SAMPLE_BYTES_PER_ROW = 96  # beside two copies of its values
COPIES_IN_FLIGHT = 3  # one in use, one being read, and one being converted
TYPICAL_LIMBS = 5
SUMS_IN_FLIGHT = 2  # the rows' own, and a sample's or the copy that refills empty clusters


class Request(NamedTuple):
    """What a caller is about to do with the rows."""

    n_clusters: int
    n_passes: int
    device: str | Sequence[str] = "auto"
    metric: Metric = EUCLIDEAN
    memory_limit: int | None = None  # bytes on each device, beyond the caller's own arrays
    n_sampled: int = 0  # rows that the caller will gather, within that limit
    result_bytes_per_row: int = 0  # while a block's results are made, before they join the others
    min_dtype: np.dtype[Any] = np.dtype(np.float32)  # of the centres
    extra_limbs: int = 0
    skips_missing: bool = False
    takes_subsets: bool = False  # for another reason than that


def place(sources: Sequence[Source], weights: np.ndarray | None, request: Request) -> Dataset:
    """Spread the sources' rows, in order, over the requested devices."""
    n_rows = sum(source.n_rows for source in sources)
    check_row_count(n_rows)
    backends = backends_for(sources, request)[:n_rows]
    try:
        return _place_on(backends, sources, weights, request)
    except MemoryError:
        is_free_choice = devices.device_names(request.device) == ["auto"]
        if backends[0].device.is_host or not is_free_choice:
            raise
    return place(sources, weights, request._replace(device="cpu"))


def _place_on(
    backends: Sequence[Backend], sources: Sequence[Source], weights: np.ndarray | None, request: Request
) -> Dataset:
    n_rows = sum(source.n_rows for source in sources)
    readers = []
    for index, backend in enumerate(backends):
        start = n_rows * index // len(backends)
        stop = n_rows * (index + 1) // len(backends)
        own = _between(sources, start, stop)
        own_weights = None if weights is None else weights[start:stop]
        first_rows = list(accumulate((source.n_rows for source in own[:-1]), initial=start))
        readers.append(open_reader(backend, own, own_weights, first_rows, request))

    def close_readers() -> None:
        for reader in readers:
            reader.close()

    shards = LocalParts([Shard(reader, is_home=reader is readers[0]) for reader in readers], close_readers)
    is_at_hand = all(reader.keeps_all_rows() for reader in readers)
    layout = Layout(
        home=backends[0],
        row_ranges=[reader.row_ranges for reader in readers],
        device_name=lambda: ",".join(backend.device.name for backend in backends),
        read_ahead_rows=0 if is_at_hand else read_ahead_rows(sources, request),
        make_room=readers[0].shrink,
    )
    data = dataset_of(shards, layout, sources, request)
    # Values of very different sizes need longer sums, which only a look at them can tell.
    if request.memory_limit and request.n_passes > 1 and not request.extra_limbs:
        extra_limbs = data.stats.grid.n_limbs - TYPICAL_LIMBS * (1 + (weights is not None))
        if extra_limbs > 0:
            data.close()
            return _place_on(backends, sources, weights, request._replace(extra_limbs=extra_limbs))
    return data


def dataset_of(shards: Parts[Shard], layout: Layout, sources: Sequence[Source], request: Request) -> Dataset:
    shape = sum(source.n_rows for source in sources), sources[0].array.shape[1]
    dtypes = [source.array.dtype for source in sources]
    dtype = max(request.min_dtype, *map(center_dtype, dtypes), key=lambda dtype: dtype.itemsize)
    data = Dataset(shards, layout, shape, dtype, request.metric, max(map(significand_bits, dtypes)))
    return without_missing(data, is_on_device(sources[0].array)) if request.skips_missing else data


def check_row_count(n_rows: int) -> None:
    if n_rows > MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows; exact sums allow at most {MAX_ROWS:,}.")


def read_ahead_rows(sources: Sequence[Source], request: Request) -> int:
    if request.memory_limit:
        return max(request.n_sampled, 1)  # for which room has been kept
    return min(READ_AHEAD_BYTES // max(source.row_bytes for source in sources) + 1, MAX_READ_AHEAD_ROWS)


def backends_for(sources: Sequence[Source], request: Request, max_rows: int = MAX_ROWS) -> list[Backend]:
    """The requested devices' backends, or the one that suits the rows and how many of them are used."""
    array = sources[0].array
    names = devices.device_names(request.device)
    n_rows = sum(source.n_rows for source in sources)
    job = Job(min(n_rows, max_rows), array.shape[1], request.n_clusters, request.n_passes)
    if any(source.is_sparse for source in sources):
        if names[0].startswith("cuda"):
            raise ValueError(
                f"Sparse input runs on the CPU only, but device is {', '.join(names)}. "
                "Pass device='cpu' or 'auto', or make X dense."
            )
        return [devices.open_sparse(job, sum(source.array.size for source in sources) * job.n_rows // n_rows)]
    if is_on_device(array) and names in (["auto"], ["cuda"]):
        names = [f"cuda:{array.device.id}"]
    return [devices.open_backend(name, job) for name in names]


def open_reader(
    backend: Backend,
    sources: Sequence[Source],
    weights: np.ndarray | None,
    first_rows: Sequence[int],
    request: Request,
) -> BlockReader:
    budget = _budget(backend, sources, weights is not None, request)
    return BlockReader(backend, sources, weights, request.metric, budget, first_rows, request.skips_missing)


def _between(sources: Sequence[Source], start: int, stop: int) -> list[Source]:
    parts = []
    for source in sources:
        if max(start, 0) < min(stop, source.n_rows):
            parts.append(source.part(max(start, 0), stop))
        start, stop = start - source.n_rows, stop - source.n_rows
    return parts


def _uploads_in_place(source: Source) -> bool:
    """Whether any number of its rows can go to a GPU with no copy of them all on the host."""
    return type(source.array) is np.ndarray and source.array.dtype == readable_dtype(source.array.dtype)


def _budget(backend: Backend, sources: Sequence[Source], weighted: bool, request: Request) -> Budget:
    device, kernels = backend
    n_rows = sum(source.n_rows for source in sources)
    n_features = sources[0].array.shape[1]
    row_bytes = max(source.row_bytes for source in sources)
    block_rows = HOST_BLOCK_ROWS if device.is_host else DEVICE_BLOCK_ROWS
    copy_bytes = HOST_COPY_BYTES if device.is_host else DEVICE_COPY_BYTES
    if device.is_host and n_rows > block_rows and request.result_bytes_per_row:
        # Each block's results are held beside the whole answer until they are copied into it.
        block_rows = min(block_rows, max(HOST_RESULT_BYTES // request.result_bytes_per_row, MIN_BLOCK_ROWS))
    copy_rows = min(max(copy_bytes // row_bytes, MIN_BLOCK_ROWS), block_rows)
    is_one_pass = request.n_passes == 1
    with device.activate():
        limits = [limit for limit in (request.memory_limit, device.free_bytes()) if limit is not None]
        if not limits:
            return Budget(block_rows, copy_rows, 0 if is_one_pass else float("inf"))
        limit = min(limits)
        device.begin_job(limit)

    fixed = kernels.workspace_bytes(request.n_clusters, n_features) + device.transfer_bytes()
    fixed += min(request.n_sampled, n_rows) * (2 * row_bytes + SAMPLE_BYTES_PER_ROW)
    fixed += n_rows * (
        8 * weighted + 8 * request.metric.normalizes + (4 if is_one_pass else STATE_BYTES_PER_ROW)
    )
    if not is_one_pass:
        n_limbs = TYPICAL_LIMBS * (1 + weighted) + request.extra_limbs
        fixed += 8 * SUMS_IN_FLIGHT * n_limbs * request.n_clusters * (n_features + 1)
    has_subsets = request.skips_missing or request.takes_subsets
    fixed += n_rows * SUBSET_BYTES_PER_ROW * has_subsets
    copies = has_subsets or not all(source.needs_no_copy(device) for source in sources)
    bytes_per_row = (
        TEMPORARY_BYTES_PER_ROW + request.result_bytes_per_row + copies * COPIES_IN_FLIGHT * row_bytes
    )
    needed = fixed + min(n_rows, 16 * MIN_BLOCK_ROWS) * bytes_per_row
    if needed > limit:
        cause = "memory_limit allows" if limit == request.memory_limit else "it has free only"
        raise MemoryError(
            f"This job needs {-(-needed // 10**6):,}MB of workspace on {device.name}, "
            f"but {cause} {limit / 1e6:,.1f}MB."
        )
    whole_bytes = n_rows * (row_bytes + TEMPORARY_BYTES_PER_ROW)
    may_stay_whole = not (device.is_host or is_one_pass) and all(map(_uploads_in_place, sources))
    if may_stay_whole and fixed + whole_bytes <= limit and not has_subsets:
        return Budget(
            block_rows, block_rows, n_rows * row_bytes
        )  # as one block, a pass is the fewest launches
    # Blocks get at most half of what is left over, and kept copies get the rest.
    block_rows = min(block_rows, (needed - fixed + (limit - needed) // 2) // bytes_per_row)
    copy_rows = min(copy_rows, block_rows)
    in_flight = min(copy_rows if copies else block_rows, n_rows) * bytes_per_row
    return Budget(block_rows, copy_rows, 0 if is_one_pass else limit - fixed - in_flight)
