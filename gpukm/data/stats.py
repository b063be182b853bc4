"""What one pass over the rows tells of them: their range, their weight and the limbs that sums need."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from gpukm.backend.arithmetic import limbs
from gpukm.backend.arithmetic.exact import SMALLEST_VALUE
from gpukm.backend.arithmetic.limbs import Grid
from gpukm.backend.types import Block, MagnitudeRange
from gpukm.data.block_reader import checked_magnitudes
from gpukm.data.shard import Shard


class ShardStats(NamedTuple):
    values: MagnitudeRange
    weights: MagnitudeRange | None
    n_weighted_rows: int
    total_weight: int  # exact; see `limbs.total`


def measure(shard: Shard) -> ShardStats:
    """Check every value, and measure what the exact sums must hold."""
    kernels = shard.backend.kernels
    values = MagnitudeRange()
    weights = None
    n_weighted_rows = total_weight = 0
    for located in shard.blocks():
        block = located.block
        values = values.join(checked_magnitudes(shard.backend, located))
        if block.weights is None:
            n_weighted_rows += block.n_rows
            total_weight += block.n_rows << -limbs.LOWEST_EXPONENT
        else:
            weights = kernels.magnitudes(Block(block.weights[:, None])).join(weights or MagnitudeRange())
            n_weighted_rows += int((block.weights > 0).sum())
            total_weight += kernels.total(block.weights)
    return ShardStats(values, weights, n_weighted_rows, total_weight)


class DataStats(NamedTuple):
    values: MagnitudeRange
    weights: MagnitudeRange | None  # None if every row has weight 1
    n_weighted_rows: int  # rows whose weight is above zero
    total_weight: float
    significand_bits: int

    @classmethod
    def merged(cls, shards: Sequence[ShardStats], significand_bits: int) -> DataStats:
        weights = [shard.weights for shard in shards if shard.weights]
        return cls(
            reduce(MagnitudeRange.join, (shard.values for shard in shards)),
            reduce(MagnitudeRange.join, weights) if weights else None,
            sum(shard.n_weighted_rows for shard in shards),
            limbs.to_float(sum(shard.total_weight for shard in shards)),
            significand_bits,
        )

    @property
    def grid(self) -> Grid:
        return limbs.grid_for(self.values, self.significand_bits, self.weights)

    def is_evenly_weighted(self, n_rows: int) -> bool:
        return self.n_weighted_rows == n_rows and (
            not self.weights or self.weights.smallest == self.weights.largest
        )

    def of_unweighted_rows(self, n_rows: int) -> DataStats:
        """Stats that hold for any `n_rows` of these rows, each given weight 1."""
        return DataStats(self.values, None, n_rows, float(n_rows), self.significand_bits)

    def check_range(self, n_features: int, largest_center_value: float = 0.0) -> None:
        """Refuse values whose squares would vanish, or whose inertia with such centres might overflow."""
        largest = max(self.values.largest, largest_center_value)
        if 0 < largest < SMALLEST_VALUE:
            raise ValueError(
                f"The largest value in X is {largest:g}, too small to square. "
                f"Scale the data to at least {SMALLEST_VALUE:g}."
            )
        limbs.check_cost(4 * largest**2 * n_features * self.total_weight)
