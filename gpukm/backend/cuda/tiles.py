"""Tile sizes of the screens, by the width of the data and the shared memory of the card."""

from __future__ import annotations

from typing import NamedTuple

# Up to this width, direct differences cost about as much as scanning the scores of a matrix product.
NARROW = 8
# A multiple of every tile's centre count.
PADDING = 256
# The float32 table holds centres in panels of this many, feature by feature.
PANEL = 16


class Tile(NamedTuple):
    by_products: bool  # fp16 matrix products, or else float32 differences
    ranks: int  # best scores kept for each row; with more than 2, the kernel settles among them
    rows: int
    centers: int
    depth: int  # features taken at a time
    warps: int = 4
    stages: int = 1


# Least shared memory of a block, widest data, then the first screen's rows, centres, depth, warps, stages.
# The first line that fits is used. Rows no wider than the depth stay on the chip for all centres.
PRODUCT_TILES = (
    (96_000, 16, 128, 32, 16, 4, 2),
    (96_000, 32, 128, 32, 32, 4, 2),
    (200_000, 64, 128, 64, 64, 4, 2),
    (200_000, 128, 128, 64, 128, 4, 2),
    (200_000, None, 128, 256, 64, 8, 3),
    (96_000, 64, 128, 32, 64, 4, 2),
    (96_000, 128, 128, 32, 128, 4, 2),
    (96_000, None, 128, 128, 64, 8, 3),
    (0, None, 64, 64, 16, 4, 1),  # Turing, for which Triton multiplies without tensor cores
)


def cascade(n_features: int, shared_bytes: int) -> list[Tile]:
    """The screens that a row goes through until one is sure of its label.

    Tables are padded for the first, so the others' centre counts and depths divide its own.
    """
    if n_features <= NARROW:
        return [Tile(False, 2, 512, PANEL, n_features), Tile(False, 5, 128, PANEL, n_features)]
    first = next(
        Tile(True, 2, *sizes)
        for least_shared, widest, *sizes in PRODUCT_TILES
        if shared_bytes >= least_shared and n_features <= (widest or n_features)
    )
    second = first._replace(ranks=9, rows=64, centers=32, warps=4)
    return [first, second, Tile(False, 5, 128, PANEL, 4)]
