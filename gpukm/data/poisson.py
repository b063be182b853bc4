"""Poisson sampling: each row is drawn or not by itself, so the shards need not consult each other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpukm.backend.types import Array
from gpukm.data.block_reader import LocatedBlock
from gpukm.data.dataset import Dataset
from gpukm.data.shard import Shard
from gpukm.data.source import all_on_host


class PoissonSampling(NamedTuple):
    """A row of weight w > 0 and cost d is drawn with chance per_row + w (per_weight + d per_cost).

    In `Assignment.draw`, the last two may also have an entry for each cluster.
    """

    seed: int
    per_row: float = 0.0
    per_weight: float | np.ndarray = 0.0
    per_cost: float | np.ndarray = 0.0


EVERY_WEIGHTED_ROW = PoissonSampling(seed=0, per_row=1.0)


class Drawn(NamedTuple):
    rows: np.ndarray  # ascending
    weights: np.ndarray  # that make these rows stand for all rows
    labels: np.ndarray  # 0 if the rows were not assigned

    @classmethod
    def joined(cls, parts: Sequence[Drawn]) -> Drawn:
        if len(parts) == 1:
            return parts[0]
        empty = Drawn(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int32))
        rows, weights, labels = (np.concatenate(columns) for columns in zip(empty, *parts, strict=True))
        order = rows.argsort(kind="stable")
        return Drawn(rows[order], weights[order], labels[order])


def draw(data: Dataset, sampling: PoissonSampling) -> Drawn:
    """Draw without regard to any centres. This reads no values."""

    def draw_from(shard: Shard) -> Drawn:
        return draw_blocks(
            shard, sampling, ((block, None, None) for block in shard.blocks(with_values=False))
        )

    return Drawn.joined(data.map(draw_from))


def draw_blocks(
    shard: Shard, sampling: PoissonSampling, blocks: Iterable[tuple[LocatedBlock, Array | None, Array | None]]
) -> Drawn:
    """Draw from a shard's blocks, each given with its rows' labels and squared distances if it has any."""
    device = shard.backend.device
    xp = device.xp
    parts = []
    for (block, place, first_row, _), labels, costs in blocks:

        def rate(value: float | np.ndarray, labels: Array | None = labels) -> float | Array:
            return device.to_device(value)[labels] if isinstance(value, np.ndarray) else value

        n_rows = place.stop - place.start
        chances = xp.zeros(n_rows) if costs is None else costs * rate(sampling.per_cost)
        chances += rate(sampling.per_weight)
        if block.weights is not None:
            chances *= block.weights
        chances += sampling.per_row if block.weights is None else sampling.per_row * (block.weights > 0)
        won = xp.flatnonzero(_row_hashes(first_row, n_rows, sampling.seed, xp) < chances)
        weights = (1.0 if block.weights is None else block.weights[won]) / xp.minimum(chances[won], 1.0)
        won_labels = xp.zeros(len(won), np.int32) if labels is None else labels[won]
        won, weights, won_labels = all_on_host(won, weights, won_labels)
        parts.append(Drawn(won + first_row, weights, won_labels))
    return Drawn.joined(parts)


def _row_hashes(first_row: int, n_rows: int, seed: int, xp: ModuleType) -> Array:
    """Numbers in [0, 1) that look independent.

    Each follows from a row's number, not from where the row is.
    """
    mixed = xp.arange(first_row + seed, first_row + seed + n_rows, dtype=xp.uint64)
    mixed *= np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(32)
    mixed *= np.uint64(0xD6E8FEB86659FD93)
    mixed >>= np.uint64(11)
    return mixed.view(xp.int64) * 2.0**-53
