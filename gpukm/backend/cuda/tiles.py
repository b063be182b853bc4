"""Tile sizes of the screens, by the width of the data and the kind of card."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

# Up to this width, direct differences cost about as much as scanning the scores of a matrix product.
NARROW = 8
# Up to this width, a tile of rows stays on the chip for all centres.
ON_CHIP = 128
# A multiple of every tile's centre count.
PADDING = 256
# The float32 table holds centres in panels of this many, feature by feature.
PANEL = 16
# With fewer centres, measuring them all costs little more than sifting them, and compiles much sooner.
MIN_SIFTED_CENTERS = 257
# The most nearest centres that the screens find, and for each the length of the shortlist that does so.
RANKS_BY_COUNT = {2: 5, 6: 9, 12: 15}
MAX_COUNT = max(RANKS_BY_COUNT)


class Tile(NamedTuple):
    rows: int
    centers: int
    depth: int  # features taken at a time
    warps: int = 4
    stages: int = 1


def width_class(n_features: int) -> int:
    """Widths of one class share their tiles, and their machine code if they are aligned alike."""
    if n_features <= NARROW:
        return n_features
    return min(1 << (n_features - 1).bit_length(), 2 * ON_CHIP)


def depth_for(n_features: int) -> int:
    """Tables are padded to a multiple of this, and so of every tile's depth."""
    return min(width_class(n_features), 64)


def split_depth(n_features: int) -> int:
    """The most features that a tensor core sums at a time in split products. Their error grows with it."""
    return 64 if n_features > ON_CHIP else min(depth_for(n_features), 32)


def is_sifted(n_clusters: int, n_features: int) -> bool:
    return n_features > NARROW and n_clusters >= MIN_SIFTED_CENTERS


def ranks_for(count: int) -> int:
    return next(ranks for most, ranks in RANKS_BY_COUNT.items() if count <= most)


@lru_cache(maxsize=64)
def first_tiles(n_features: int, capability: int, is_scaled: bool) -> list[Tile]:
    """The first screen's tile, and then others that may be quicker on some cards."""
    depth = depth_for(n_features)
    if n_features <= NARROW:
        return [Tile(512, PANEL, depth), Tile(256, PANEL, depth), Tile(1024, PANEL, depth, warps=8)]
    if capability < 80:  # Triton multiplies without tensor cores on these
        return [Tile(64, 64, 16), Tile(64, 32, 16), Tile(128, 64, 16, warps=8)]
    if n_features > ON_CHIP:
        large = [Tile(128, 256, depth, 8, 3)] if capability == 90 else []  # others lack the shared memory
        return [*large, Tile(128, 128, depth, 8, 3), Tile(128, 64, depth, 4, 3), Tile(64, 128, depth, 4, 3)]
    centers = 64 if capability in (90, 100) and n_features > 32 else 32
    # Scaled rows pass through float64, which four warps would spill.
    warps = 8 if is_scaled and n_features > depth else 4
    others = [Tile(128, 2 * centers, depth, 8, 2), Tile(64, 2 * centers, depth, 4, 3)]
    return [Tile(128, centers, depth, warps, 2), *others]


def second_tile(n_features: int, capability: int) -> Tile:
    """The tile of the screens that follow the first."""
    if n_features <= NARROW:
        return Tile(128, PANEL, n_features)
    if capability < 80:
        return Tile(32, 32, 16)
    depth = split_depth(n_features)
    if capability == 90 and n_features > ON_CHIP:
        return Tile(128, 128, depth, 8, 2)
    return Tile(64, 128 if capability == 90 and n_features > 64 else 64, depth, 4, 2)
