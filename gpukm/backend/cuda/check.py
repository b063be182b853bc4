"""Compares kernels with the array code on the host before their first use on a kind of block."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpukm.backend.arithmetic import limbs
from gpukm.backend.arithmetic.exact import squared_lengths, unit_scales
from gpukm.backend.arithmetic.limbs import LimbSums
from gpukm.backend.array.kernels import HOST_ARRAYS
from gpukm.backend.cuda.launch import KernelFault
from gpukm.backend.protocols import Backend
from gpukm.backend.types import SIGNIFICAND_BITS, Array, Block, Rounding, RowState

# Runs some kernels on a host block and centres, and yields their results.
Trial = Callable[[Backend, Block, Array], Iterator[Any]]

# More than one tile of each, unless the rows are very wide.
N_ROWS = 300
N_CENTERS = 140
MAX_VALUES = 1 << 18
# Rows that equal this many centres get past every screen.
N_TWINS = 12


def _sample(like: Block) -> tuple[Block, np.ndarray]:
    """A host block of the same kind, and centres with exact and near ties."""
    rng = np.random.default_rng(0)
    dtype, n_features = like.values.dtype, like.values.shape[1]
    n_rows = max(min(N_ROWS, MAX_VALUES // n_features), 3 * N_TWINS)
    values = rng.uniform(1 if dtype.kind == "u" else -100, 100, (n_rows, n_features)).astype(dtype)
    weights = None if like.weights is None else rng.exponential(size=n_rows)
    points = values.astype(np.float64)
    scales = None
    if like.scales is not None:
        scales = unit_scales(squared_lengths(points, np), np)
        points = points * scales[:, None]
    centers = points[: n_rows * N_CENTERS // N_ROWS].astype(np.float32).astype(np.float64)
    centers[1:N_TWINS] = centers[0]
    centers[-2:] = (centers[-4:-2] * (1 + 2.0**-16)).astype(np.float32)
    return Block(values, weights, scales), centers


def _uploaded(backend: Backend, block: Block) -> Block:
    return Block._make(field if field is None else backend.device.to_device(field) for field in block)


def try_magnitudes(backend: Backend, block: Block, centers: Array) -> Iterator[Any]:
    yield backend.kernels.magnitudes(_uploaded(backend, block))


def try_distances(backend: Backend, block: Block, centers: Array) -> Iterator[Any]:
    device, kernels = backend
    block = _uploaded(backend, block)
    prepared = kernels.prepare_centers(device.to_device(centers))
    rows = device.xp.arange(block.n_rows)
    yield kernels.distances(block, prepared, rows % len(centers))
    yield kernels.distances(block, prepared, rows % len(centers), rows // 2)


def try_total(backend: Backend, block: Block, centers: Array) -> Iterator[Any]:
    yield backend.kernels.total(backend.device.to_device(np.abs(block.values[:, 0])))


def try_assign(backend: Backend, block: Block, centers: Array) -> Iterator[Any]:
    device, kernels = backend
    block = _uploaded(backend, block)
    state = RowState.new(block.n_rows, device.xp)
    prepared = None
    for factor in (1.0, 1 + 2.0**-7):
        prepared = kernels.prepare_centers(device.to_device(centers * factor), prepared)
        kernels.assign(block, prepared, state)
        yield state.labels.copy()


def try_sums(backend: Backend, block: Block, centers: Array) -> Iterator[Any]:
    device, kernels = backend
    xp, magnitudes = device.xp, HOST_ARRAYS.kernels.magnitudes
    normalizes = block.scales is not None
    grid = limbs.grid_for(
        magnitudes(block),
        53 if normalizes else SIGNIFICAND_BITS[block.values.dtype.name],
        None if block.weights is None else magnitudes(Block(block.weights[:, None])),
    )
    k, n_features = centers.shape
    block = _uploaded(backend, block)
    sums = LimbSums.zeros(k, n_features, grid, xp)
    state = RowState.new(block.n_rows, xp)
    for n_used, dtype, priors in (
        (k, np.float32, None),
        (7, np.float64, device.to_device(np.arange(k) * 20.0)),
    ):
        state.labels[:] = xp.arange(block.n_rows) % n_used
        kernels.accumulate(block, state, sums)
        yield from kernels.move_centers(
            sums, device.to_device(centers), priors, Rounding(np.dtype(dtype), normalizes)
        )


def check(backend: Backend, trial: Trial, like: Block) -> None:
    """Raise KernelFault unless a trial gives the array code's results.

    The trials between them run every kernel.
    """
    device = backend.device
    block, centers = _sample(like)
    for found, expected in zip(
        trial(backend, block, centers), trial(HOST_ARRAYS, block, centers), strict=True
    ):
        if not np.array_equal(device.to_host(found) if device.holds(found) else found, expected):
            kind = f"{block.values.dtype} rows of {block.values.shape[1]} columns"
            raise KernelFault(f"the kernels disagree with the array code on a sample of {kind}")
