"""Centres as the screens read them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpukm.backend.arithmetic.screen import FLOAT32_UNIT, relative_error
from gpukm.backend.cuda import frame_kernels
from gpukm.backend.cuda.device import Gpu
from gpukm.backend.cuda.grids import n_steps, padded
from gpukm.backend.cuda.launch import Launch
from gpukm.backend.cuda.tiles import NARROW, PADDING, PANEL, depth_for, split_depth
from gpukm.backend.types import Array, Block, PreparedCenters

# What a tensor core's accumulator may lose with each product, as a share of the largest partial sum.
TRUNCATION_PER_FEATURE = 2.0**-22
FRAME_SAMPLE = 16


class DeviceFrame(NamedTuple):
    """A frame on the device. Rows' bounds are in its units, so it lasts as long as they do."""

    origin: Array  # float64
    row_origin: Array  # the same numbers, in the type that rows are framed in
    scale: Array  # one float64


def _is_single(block: Block) -> bool:
    """Whether float32 holds these rows, which can then be framed in it."""
    dtype = block.values.dtype
    return block.scales is None and (dtype.itemsize <= 2 or dtype == np.float32)


@dataclass
class Tables:
    """What `frame_kernels.prepare_centers` writes."""

    frame: DeviceFrame
    has_bounds: bool  # the rows' state is from a pass over the previous centres, in this frame
    table: Array
    lows: Array | None
    terms: Array


class GpuCenters(PreparedCenters):
    """Tables are made when a screen first needs them, as exact distances need none.

    Rows that float32 holds have a frame, and so tables, of their own.
    """

    def __init__(self, gpu: Gpu, launch: Launch, centers: Array, previous: PreparedCenters | None) -> None:
        super().__init__(centers)
        self._gpu, self._launch = gpu, launch
        self._tables: dict[bool, Tables] = {}
        old_tables = previous._tables if isinstance(previous, GpuCenters) else {}
        self._old_frames = {is_single: tables.frame for is_single, tables in old_tables.items()}
        self._old_centers = previous.centers if previous and old_tables else centers

    def tables(self, block: Block) -> Tables:
        is_single = _is_single(block)
        if is_single not in self._tables:
            old_frame = self._old_frames.get(is_single)
            frame = old_frame or _new_frame(self._gpu, self._launch, self.centers, is_single)
            parts = _filled(self._gpu, self._launch, self.centers, self._old_centers, frame)
            self._tables[is_single] = Tables(frame, old_frame is not None, *parts)
        return self._tables[is_single]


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


def _new_frame(gpu: Gpu, launch: Launch, centers: Array, is_single: bool) -> DeviceFrame:
    k, n_features = centers.shape
    origin, scale = gpu.xp.empty(n_features), gpu.xp.empty(1)
    single_origin = gpu.xp.empty(n_features, np.float32)
    args = centers.ravel(), origin, single_origin, scale, k, n_features, int(is_single)
    launch(frame_kernels.place_frame, 1, *args, SAMPLE=FRAME_SAMPLE, DEPTH=16)
    return DeviceFrame(origin, single_origin if is_single else origin, scale)


def _filled(
    gpu: Gpu, launch: Launch, centers: Array, old_centers: Array, frame: DeviceFrame
) -> tuple[Array, Array | None, Array]:
    xp = gpu.xp
    k, n_features = centers.shape
    padded_k = padded(k, PADDING)
    padded_d = padded(n_features, depth_for(n_features))
    if n_features <= NARROW:
        table, lows = xp.empty((n_steps(k, PANEL), n_features, PANEL), np.float32), None
    else:
        table, lows = (xp.zeros((padded_k, padded_d), np.float16) for _ in range(2))
    terms = xp.zeros((6, padded_k), np.float32)
    launch(
        frame_kernels.prepare_centers,
        n_steps(k, PANEL),
        centers.ravel(),  # flat, so that the width does not decide the machine code
        old_centers.ravel(),
        frame.origin,
        frame.scale,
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
    return table, lows, terms
