"""Tile sizes of the screens, by the width of the data and the kind of card."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

# Up to this width, direct differences cost about as much as scanning the scores of a matrix product.
NARROW = 8
# A multiple of every tile's centre count.
PADDING = 256
# The float32 table holds centres in panels of this many, feature by feature.
PANEL = 16


class Tile(NamedTuple):
    by_products: bool  # fp16 matrix products, or else float32 differences
    ranks: int  # best scores kept for each row; with more than 2, exact distances decide among them
    rows: int
    centers: int
    depth: int  # features taken at a time
    warps: int = 4
    stages: int = 1

    def needs_slab(self, n_features: int) -> bool:
        """Whether rows are too wide to stay on the chip."""
        return self.by_products and n_features > 2 * self.depth


# Blocks of these may have 99 KB of shared memory or more.
AMPERE_AND_LATER = range(80, 1000)

# Compute capabilities, widest data, then the first screen's rows, centres, depth, warps and stages.
# The first line that fits is used. Rows of up to two depths stay on the chip for all centres.
PRODUCT_TILES = (
    (AMPERE_AND_LATER, 16, 128, 32, 16, 4, 2),
    (AMPERE_AND_LATER, 32, 128, 32, 32, 4, 2),
    ((90, 100), 128, 128, 64, 64, 4, 2),
    ((90,), None, 128, 256, 64, 8, 3),
    (AMPERE_AND_LATER, 128, 128, 32, 64, 4, 2),
    (AMPERE_AND_LATER, None, 128, 128, 64, 8, 3),
    (range(80), None, 64, 64, 16, 4, 1),  # Triton multiplies without tensor cores on these
)


def width_class(n_features: int) -> int:
    """Widths with the same class get the same tiles."""
    return n_features if n_features <= NARROW else min(1 << (n_features - 1).bit_length(), 256)


@lru_cache(maxsize=64)
def cascade(n_features: int, capability: int, is_scaled: bool = False) -> list[Tile]:
    """The screens that a row goes through until one is sure of its label.

    Tables are padded for the first, so the others' centre counts and depths divide its own.
    """
    if n_features <= NARROW:
        return [Tile(False, 2, 512, PANEL, n_features), Tile(False, 5, 128, PANEL, n_features)]
    first = next(
        Tile(True, 2, *sizes)
        for cards, widest, *sizes in PRODUCT_TILES
        if capability in cards and n_features <= (widest or n_features)
    )
    if is_scaled and first.depth < n_features and first.rows == 128:
        first = first._replace(warps=8)  # scaled rows pass through float64, which four warps would spill
    second = first._replace(ranks=9, rows=64, centers=32, warps=4)
    return [first, second, Tile(False, 5, 128, PANEL, 4)]
