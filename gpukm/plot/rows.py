"""Draw the rows: as a scatter, as a thinned scatter if they are many, or as a histogram of one column."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.ndimage import uniform_filter

from gpukm.plot.colors import PALETTE, darker
from gpukm.plot.view import View

MAX_MARKERS = 20_000
GRID = 400  # cells along each axis; a cell is about a pixel, and a marker covers several
LAYERS = 8
LONE_REACH = 11  # a cell is lone if this many cells across, around it, have at most LONE_CELLS with rows
LONE_CELLS = 3
MAX_BARS = 100
BLOCK_ROWS = 2**16


def draw_rows(
    ax: Axes, view: View, codes: np.ndarray, palette: np.ndarray = PALETTE, shading: float = 0.3
) -> None:
    """Draw each row in the colour `palette[code]`. The most crowded places are darker by `shading`."""
    points = view.points
    if not view.is_placed.all():
        points, codes = points[:, view.is_placed], codes[view.is_placed]
    n = len(codes)
    if view.is_one_column:
        _draw_histogram(ax, points[0], codes, palette)
    elif n <= MAX_MARKERS:
        size = np.clip(15_000 / n, 4, 40)
        ax.scatter(points[0], points[1], c=palette[codes], s=size, linewidths=0, rasterized=n > 2000)
    else:
        _draw_thinned(ax, view, points, codes, palette, shading)
    view.label_axes(ax)


def _draw_thinned(
    ax: Axes, view: View, points: np.ndarray, codes: np.ndarray, palette: np.ndarray, shading: float
) -> None:
    """Draw one row from each cell of a fine grid, in the cell's commonest colour."""
    scale = (GRID - 0.001) / np.where(view.high > view.low, view.high - view.low, 1)
    counts = np.zeros(GRID * GRID * len(palette), np.intp)
    last_row = np.full(GRID * GRID, -1)
    for start in range(0, len(codes), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        x, y = ((points[:, block] - view.low[:, None]) * scale[:, None]).astype(np.intp)
        cells = y * GRID + x
        np.add.at(counts, cells * len(palette) + codes[block], 1)
        last_row[cells] = np.arange(start, start + len(cells))
    is_filled = last_row >= 0
    counts = counts.reshape(-1, len(palette))[is_filled]
    (xs, ys), colors, totals = points[:, last_row[is_filled]], counts.argmax(axis=1), counts.sum(axis=1)

    # Markers of one colour draw many times faster than a mixture, so there is a layer for each shade.
    # Rounding at random blends the shades, and keeps any one cluster from lying on top of the others.
    crowding = np.log(totals) / np.log(max(totals.max(), 20))
    layers = (crowding * (LAYERS - 3) + 3 * np.random.default_rng(0).random(len(xs))).astype(int)
    groups = layers * len(palette) + colors
    dots: dict[str, Any] = {"markersize": 2.4, "markeredgewidth": 0, "zorder": 1, "rasterized": True}
    for group in np.unique(groups):
        layer, code = divmod(group, len(palette))
        color = darker(palette[code], shading * max(layer - 2, 0) / (LAYERS - 3))
        rows = groups == group
        ax.plot(xs[rows], ys[rows], "o", color=color, **dots)

    filled_share = uniform_filter(is_filled.reshape(GRID, GRID).astype(float), LONE_REACH, mode="constant")
    is_lone = np.rint(filled_share.ravel()[is_filled] * LONE_REACH**2) <= LONE_CELLS
    ax.scatter(xs[is_lone], ys[is_lone], c=palette[colors[is_lone]], s=16, linewidths=0)


def _draw_histogram(ax: Axes, values: np.ndarray, codes: np.ndarray, palette: np.ndarray) -> None:
    """Stack the colours in each bar, and put a tick under the bars that are too low to see."""
    edges = _bar_edges(values)
    n_bars = len(edges) - 1
    bars = ((values - edges[0]) * (n_bars / (edges[-1] - edges[0]))).astype(np.intp).clip(max=n_bars - 1)
    counts = np.bincount(bars * len(palette) + codes, minlength=n_bars * len(palette)).reshape(n_bars, -1)
    tops = counts.cumsum(axis=1)
    for code in np.flatnonzero(counts.any(axis=0)):
        bottoms = tops[:, code] - counts[:, code]
        ax.stairs(tops[:, code], edges, baseline=bottoms, fill=True, color=palette[code], linewidth=0)

    totals = tops[:, -1]
    low = np.flatnonzero((totals > 0) & (totals < totals.max() / 100))
    middles = (edges[low] + edges[low + 1]) / 2
    ax.scatter(middles, np.zeros(len(low)), c=palette[counts[low].argmax(axis=1)], marker="|", s=50)
    ax.locator_params("y", integer=True)
    ax.use_sticky_edges = False  # leaves room for the centres at the foot of the bars


def _bar_edges(values: np.ndarray) -> np.ndarray:
    n_bars = min(math.ceil(2 * math.sqrt(len(values))), MAX_BARS)
    low, high = values.min(), values.max()
    if low == high:
        return low + np.array([-0.5, 0.5]) * max(1, abs(low) / 100)
    if (values != np.rint(values)).any():
        return np.linspace(low, high, n_bars + 1)
    # Bars that held unequal counts of whole numbers would look like a comb.
    width = math.ceil((high - low + 1) / n_bars)
    return low - 0.5 + float(width) * np.arange(math.ceil((high - low + 1) / width) + 1)
