"""Compares kernels with the array code on the host before their first use on a kind of block."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpukm.backend import costs
from gpukm.backend.arithmetic import limbs
from gpukm.backend.arithmetic.exact import squared_lengths, unit_scales
from gpukm.backend.arithmetic.limbs import LimbSums
from gpukm.backend.array.kernels import HOST_ARRAYS
from gpukm.backend.cuda.kernels import TritonKernels
from gpukm.backend.cuda.launch import KernelFault, is_aligned
from gpukm.backend.cuda.tables import GpuCenters
from gpukm.backend.cuda.tiles import MIN_SIFTED_CENTERS, NARROW, RANKS_BY_COUNT, Tile
from gpukm.backend.protocols import Backend, Device
from gpukm.backend.types import SIGNIFICAND_BITS, Array, Block, Groups, PreparedCenters, Rounding, RowState

# More than two tiles of rows, unless the rows are very wide.
N_ROWS = 300
N_NARROW_ROWS = 2100
MAX_VALUES = 1 << 18
# Rows that equal this many centres overflow every shortlist.
N_TWINS = max(RANKS_BY_COUNT.values()) + 1


class Kind(NamedTuple):
    """All about a call that decides which machine code it runs."""

    dtype: np.dtype[Any]
    n_features: int
    is_aligned: bool = False
    is_scaled: bool = False
    is_weighted: bool = False
    is_sifted: bool = False
    tile: Tile | None = None
    n_nearest: int = 1
    result_dtype: np.dtype[Any] | None = None

    @classmethod
    def of(cls, block: Block, **details: Any) -> Kind:
        values = block.values
        return cls(values.dtype, values.shape[1], is_aligned(values), block.scales is not None, **details)


# Runs some kernels on a host block and centres, and yields their results.
Trial = Callable[[Backend, Kind, Block, Array], Iterator[Any]]


def _sample(kind: Kind) -> tuple[Block, np.ndarray]:
    """A host block of this kind, and centres with exact and near ties."""
    rng = np.random.default_rng(0)
    n_rows = N_NARROW_ROWS if kind.n_features <= NARROW else N_ROWS
    n_rows = max(min(n_rows, MAX_VALUES // kind.n_features), 3 * N_TWINS)
    least = 1 if kind.dtype.kind == "u" else -100
    values = rng.uniform(least, 100, (n_rows, kind.n_features)).astype(kind.dtype)
    weights = rng.exponential(size=n_rows) if kind.is_weighted else None
    points = values.astype(np.float64)
    scales = None
    if kind.is_scaled:
        scales = unit_scales(squared_lengths(points, np), np)
        points = points * scales[:, None]
    n_centers = MIN_SIFTED_CENTERS + 13 if kind.is_sifted else min(MIN_SIFTED_CENTERS - 13, n_rows - 8)
    centers = np.resize(points, (n_centers, kind.n_features))
    centers[1:N_TWINS] = centers[0]
    centers[-2:] = centers[-4:-2] * (1 + 2.0**-16)
    return Block(values, weights, scales), centers.astype(np.float32).astype(np.float64)


def _uploaded(device: Device, kind: Kind, block: Block) -> Block:
    weights, scales = (part if part is None else device.to_device(part) for part in block[1:3])
    flat = block.values.ravel()
    shift = 0 if kind.is_aligned else 1
    shifted = device.to_device(np.concatenate([flat[:shift], flat]))[shift:]
    return Block(shifted.reshape(block.values.shape), weights, scales)


def try_magnitudes(backend: Backend, kind: Kind, block: Block, centers: Array) -> Iterator[Any]:
    yield backend.kernels.magnitudes(_uploaded(backend.device, kind, block))


def try_distances(backend: Backend, kind: Kind, block: Block, centers: Array) -> Iterator[Any]:
    device, kernels = backend
    block = _uploaded(device, kind, block)
    prepared = kernels.prepare_centers(device.to_device(centers))
    rows = np.arange(block.n_rows, dtype=np.int32)
    labels = device.to_device(rows % len(centers))
    yield kernels.distances(block, prepared, labels)
    yield kernels.distances(block, prepared, labels, device.to_device(rows // 2))


def try_total(backend: Backend, kind: Kind, block: Block, centers: Array) -> Iterator[Any]:
    yield backend.kernels.total(backend.device.to_device(np.abs(block.values[:, 0])))


def try_transform(backend: Backend, kind: Kind, block: Block, centers: Array) -> Iterator[Any]:
    """Sums of small whole numbers are exact in any order, and so comparable."""
    device, kernels = backend
    assert kind.result_dtype is not None
    if kind.n_features > costs.MAX_DIRECT_TRANSFORM_FEATURES:
        return  # no kernel runs
    rows = np.rint(block.values[:100].astype(np.float64))
    scales = None if block.scales is None else np.arange(len(rows)) % 3.0
    block = _uploaded(device, kind, Block(rows.astype(kind.dtype), None, scales))
    prepared = kernels.prepare_centers(device.to_device(rows[:40] + 1))
    yield kernels.transform(block, prepared, kind.result_dtype)


def _bounds_hold(
    device: Device, block: Block, centers: Array, prepared: PreparedCenters, state: RowState
) -> bool:
    if not isinstance(prepared, GpuCenters):
        return True  # the array code keeps none
    scale = device.to_host(prepared.tables(block).frame.scale)
    host = HOST_ARRAYS.kernels
    on_host = host.prepare_centers(centers)
    nearest, second = (
        np.sqrt(host.distances(block, on_host, labels)) * scale
        for labels in host.nearest(block, on_host, 2).T
    )
    return bool(((device.to_host(state.upper) >= nearest) & (device.to_host(state.lower) <= second)).all())


def try_assign(backend: Backend, kind: Kind, block: Block, centers: Array) -> Iterator[Any]:
    device, kernels = backend
    uploaded = _uploaded(device, kind, block)
    state = RowState.new(block.n_rows, device.xp)
    prepared = None
    for moved in (centers, centers * (1 + 2.0**-7)):
        prepared = kernels.prepare_centers(device.to_device(moved), prepared)
        kernels.assign(uploaded, prepared, state)
        yield state.labels
        yield _bounds_hold(device, block, moved, prepared, state)
    yield from _try_far_rows(backend, kind, block, centers)


def try_nearest(backend: Backend, kind: Kind, block: Block, centers: Array) -> Iterator[Any]:
    device, kernels = backend
    prepared = kernels.prepare_centers(device.to_device(centers))
    yield kernels.nearest(_uploaded(device, kind, block), prepared, kind.n_nearest)
    yield from _try_far_rows(backend, kind, block, centers)


def try_groups(backend: Backend, kind: Kind, block: Block, centers: Array) -> Iterator[Any]:
    """The first group has the twins and several tiles of centres, and the second has no rows."""
    device, kernels = backend
    block = block.part(slice(N_ROWS // 2))
    k, least = len(centers), kind.n_nearest
    members = np.concatenate([np.arange(k), np.arange(least), np.arange(k - 2 * least, k, 2)]).astype(
        np.int32
    )
    row_starts = np.array([0, 5, 5, block.n_rows])
    groups = Groups(row_starts, np.array([0, k, k + least, len(members)]), device.to_device(members))
    prepared = kernels.prepare_centers(device.to_device(centers))
    yield kernels.nearest(_uploaded(device, kind, block), prepared, kind.n_nearest, groups=groups)


def _try_far_rows(backend: Backend, kind: Kind, block: Block, centers: Array) -> Iterator[Any]:
    """Centres so close together that the rows lie outside their frame's box, and reach the exact search."""
    device, kernels = backend
    huddled = centers * 2.0**-36
    prepared = kernels.prepare_centers(device.to_device(huddled))
    yield kernels.nearest(_uploaded(device, kind, block.part(slice(3))), prepared, kind.n_nearest)


def try_sums(backend: Backend, kind: Kind, block: Block, centers: Array) -> Iterator[Any]:
    device, kernels = backend
    xp, magnitudes = device.xp, HOST_ARRAYS.kernels.magnitudes
    normalizes = block.scales is not None
    grid = limbs.grid_for(
        magnitudes(block),
        53 if normalizes else SIGNIFICAND_BITS[block.values.dtype.name],
        None if block.weights is None else magnitudes(Block(block.weights[:, None])),
    )
    centers = centers[:20]  # few enough for their sums to be copied
    k, n_features = centers.shape
    block = _uploaded(device, kind, block)
    sums = LimbSums.zeros(k, n_features, grid, xp)
    state = RowState.new(block.n_rows, xp)
    for n_used, dtype, priors in (
        (k, np.float32, None),
        (7, np.float64, device.to_device(np.arange(k) * 20.0)),
    ):
        state.labels[:] = device.to_device(np.arange(block.n_rows, dtype=np.int32) % n_used)
        kernels.accumulate(block, state, sums)
        yield from kernels.move_centers(
            sums, device.to_device(centers), priors, Rounding(np.dtype(dtype), normalizes)
        )


def check(device: Device, kernels: TritonKernels, trial: Trial, kind: Kind) -> None:
    """Raise KernelFault unless a trial gives the array code's results."""
    block, centers = _sample(kind)
    kernels = kernels.cramped()
    kernels.compile_for(lambda rehearsed: list(trial(Backend(device, rehearsed), kind, block, centers)))
    runs = (trial(backend, kind, block, centers) for backend in (Backend(device, kernels), HOST_ARRAYS))
    for found, expected in zip(*runs, strict=True):
        if not np.array_equal(device.to_host(found) if device.holds(found) else found, expected):
            rows = f"{kind.dtype} rows of {kind.n_features} columns"
            raise KernelFault(f"the kernels disagree with the array code on a sample of {rows}")
