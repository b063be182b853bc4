"""Compares kernels with the array code on the host before their first use on a kind of block."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpukm.backend import limbs
from gpukm.backend.array import ArrayBackend
from gpukm.backend.cuda.launch import KernelFault
from gpukm.backend.types import SIGNIFICAND_BITS, Block

# More than one tile of each, unless the rows are very wide.
N_ROWS = 300
N_CENTERS = 140
MAX_VALUES = 1 << 18
# Rows that equal this many centres get past every screen.
N_TWINS = 12


def _sample(like: Block) -> tuple[Block, np.ndarray]:
    """A host block of the same kind, and centres with exact and near ties."""
    rng, dtype, n_features = np.random.default_rng(0), like.values.dtype, like.values.shape[1]
    n_rows = max(min(N_ROWS, MAX_VALUES // n_features), 3 * N_TWINS)
    values = rng.uniform(1 if dtype.kind == "u" else -100, 100, (n_rows, n_features)).astype(dtype)
    weights = None if like.weights is None else rng.exponential(size=n_rows)
    block = Block(values, weights, None if like.scales is None else ArrayBackend().unit_scales(values))
    centers = (
        ArrayBackend().widen(block)[: n_rows * N_CENTERS // N_ROWS].astype(np.float32).astype(np.float64)
    )
    centers[1:N_TWINS] = centers[0]
    centers[-2:] = (centers[-4:-2] * (1 + 2.0**-16)).astype(np.float32)
    return block, centers


def _extent(backend: ArrayBackend, block: Block, centers: Any) -> Iterator[Any]:
    yield backend.extent(block)
    yield backend.total(backend.xp.abs(centers[0]))


def _distances(backend: ArrayBackend, block: Block, centers: Any) -> Iterator[Any]:
    rows = backend.xp.arange(block.n_rows)
    yield backend.distances(block, centers, rows % len(centers))
    yield backend.distances(block, centers, rows % len(centers), rows // 2)


def _assign(backend: ArrayBackend, block: Block, centers: Any) -> Iterator[Any]:
    state, targets = backend.row_state(block.n_rows), None
    for factor in (1.0, 1 + 2.0**-7):
        targets = backend.aim(centers * factor, targets)
        backend.assign(block, targets, state)
        yield state.labels.copy()


def _accumulate(backend: ArrayBackend, block: Block, centers: Any) -> Iterator[Any]:
    xp, host, unit = backend.xp, ArrayBackend(), block.scales is not None
    rows = Block(*(field if field is None else backend.to_host(field) for field in block))
    weights = None if rows.weights is None else host.extent(Block(rows.weights[:, None]))
    grid = limbs.grid_for(
        host.extent(rows), 53 if unit else SIGNIFICAND_BITS[rows.values.dtype.name], weights
    )
    sums = xp.zeros((len(centers), grid.n_limbs, centers.shape[1] + 1), np.int64)
    state = backend.row_state(block.n_rows)
    for n_used, dtype in ((len(centers), np.float32), (7, np.float64)):
        state.labels[:] = xp.arange(block.n_rows) % n_used
        backend.accumulate(block, state, grid, sums)
        yield from backend.move(sums, grid, centers, np.dtype(dtype), unit, 1.0)


# Between them, these methods' trials run every kernel.
TRIALS: dict[str, Callable[[ArrayBackend, Block, Any], Iterator[Any]]] = {
    "extent": _extent,
    "distances": _distances,
    "assign": _assign,
    "accumulate": _accumulate,
}


def check(backend: ArrayBackend, method: str, like: Block) -> None:
    """Raise KernelFault unless the backend's `method` gives the array code's results."""
    block, centers = _sample(like)
    uploaded = Block(*(field if field is None else backend.to_device(field) for field in block))
    trial = TRIALS[method]
    results = trial(backend, uploaded, backend.to_device(centers))
    for found, expected in zip(results, trial(ArrayBackend(), block, centers), strict=True):
        if not np.array_equal(backend.to_host(found) if backend.holds(found) else found, expected):
            kind = f"{block.values.dtype} rows of {block.values.shape[1]} columns"
            raise KernelFault(f"the {method} kernels disagree with the array code on a sample of {kind}")
