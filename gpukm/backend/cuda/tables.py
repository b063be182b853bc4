"""Centres as the screens read them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpukm.backend.arithmetic.screen import FLOAT32_UNIT, frame_for, relative_error, sample_step
from gpukm.backend.cuda import frame_kernels
from gpukm.backend.cuda.device import Gpu
from gpukm.backend.cuda.grids import n_steps, padded
from gpukm.backend.cuda.launch import Launch
from gpukm.backend.cuda.tiles import NARROW, PADDING, PANEL, depth_for, split_depth
from gpukm.backend.types import Array, Block, PreparedCenters
from gpukm.utils.lazy import lazy_property

# What a tensor core's accumulator may lose with each product, as a share of the largest partial sum.
TRUNCATION_PER_FEATURE = 2.0**-22


@dataclass
class DeviceFrame:
    """A frame on the device. Rows' bounds are in its units, so it lasts as long as they do."""

    origin: Array  # float64
    single_origin: Array | None  # the same numbers as float32, if rows can be framed in that
    scale: float

    def origin_for(self, block: Block) -> Array:
        dtype = block.values.dtype
        is_single = block.scales is None and (dtype.itemsize <= 2 or dtype == np.float32)
        return self.single_origin if is_single and self.single_origin is not None else self.origin


@dataclass
class Tables:
    """What `frame_kernels.prepare_centers` writes."""

    frame: DeviceFrame
    has_bounds: bool  # the rows' state is from a pass over the previous centres, in this frame
    table: Array
    lows: Array | None
    terms: Array


class GpuCenters(PreparedCenters):
    """The tables are made when a screen first needs them, as exact distances need none."""

    def __init__(self, centers: Array, make_tables: Callable[[], Tables]) -> None:
        super().__init__(centers)
        self._make_tables = make_tables
        self.frame: DeviceFrame | None = None  # once there are tables

    @lazy_property
    def tables(self) -> Tables:
        tables = self._make_tables()
        self.frame = tables.frame
        return tables


def first_error(n_features: int) -> np.float32:
    """The first screen's allowance for float32 rounding. Beside products, lengths are summed in parts."""
    longest_sum = n_features if n_features <= NARROW else depth_for(n_features) + n_steps(n_features, 16)
    return np.float32(relative_error(longest_sum, FLOAT32_UNIT))


def second_error(n_features: int) -> np.float32:
    """That of the later screens, which sum the lengths of wide rows in float64."""
    return np.float32(relative_error(n_features if n_features <= NARROW else 0, FLOAT32_UNIT))


def _split_error(n_features: int) -> np.float32:
    """What split products may be off by, as a share of the product of two lengths."""
    by_depth = (
        (depth + 4) * TRUNCATION_PER_FEATURE + n_steps(n_features, depth) * FLOAT32_UNIT
        for depth in (16, split_depth(n_features))  # the least and the most that any card takes
    )
    return np.float32(1.02 * max(by_depth))


def _new_frame(gpu: Gpu, centers: Array) -> DeviceFrame:
    origin, scale = frame_for(gpu.to_host(centers[:: sample_step(len(centers))]))
    with np.errstate(over="ignore"):
        single = origin.astype(np.float32)
    # In this range of scales, what overflows float32 is clamped anyway, and what underflows is tiny.
    fits = np.array_equal(single, origin) and 2.0**-60 <= scale <= 2.0**60
    return DeviceFrame(gpu.to_device(origin), gpu.to_device(single) if fits else None, scale)


def make_tables(
    gpu: Gpu, launch: Launch, centers: Array, old_centers: Array, frame: DeviceFrame | None
) -> Tables:
    """`frame` is that of the bounds which rows have to `old_centers`, if they have any."""
    xp = gpu.xp
    k, n_features = centers.shape
    padded_k = padded(k, PADDING)
    padded_d = padded(n_features, depth_for(n_features))
    if n_features <= NARROW:
        table, lows = xp.empty((padded_k // PANEL, n_features, PANEL), np.float32), None
    else:
        table, lows = (xp.empty((padded_k, padded_d), np.float16) for _ in range(2))
    terms = xp.zeros((6, padded_k), np.float32)
    tables = Tables(frame or _new_frame(gpu, centers), frame is not None, table, lows, terms)
    launch(
        frame_kernels.prepare_centers,
        padded_k // PANEL,
        centers.ravel(),  # flat, so that the width does not decide the machine code
        old_centers.ravel(),
        tables.frame.origin,
        tables.frame.scale,
        table,
        lows,
        terms,
        k,
        n_features,
        padded_d,
        first_error(n_features),
        np.float32(padded_d * TRUNCATION_PER_FEATURE),
        _split_error(n_features),
        DEPTH=16,
    )
    return tables
