"""The marks that the maps are made of: points, centres, arrows and their colours."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from scipy.ndimage import maximum_filter
from scipy.spatial import KDTree

from gpukm.plot.view import View

# Ten strong colours, then their pale forms.
PALETTE = colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])
MAX_MARKERS = 20_000
MAX_RINGED_CENTERS = 30
MAX_NUMBERED_CENTERS = 120
BINS = 400
BLOCK_ROWS = 2**16


def choose_colors(centers: np.ndarray) -> np.ndarray:
    """Give each of the (2, k) centres a place in PALETTE. Past ten, neighbours are kept apart in hue."""
    k = centers.shape[1]
    if k <= 10:
        return np.arange(k, dtype=np.uint8)
    spread = np.ptp(centers, axis=1)
    places = centers.T / np.where(spread > 0, spread, 1)
    distances, neighbours = KDTree(places).query(places, min(k, 40))
    colors = np.zeros(k, dtype=np.uint8)
    for i in range(1, k):
        earlier = neighbours[i] < i
        clash = np.bincount(colors[neighbours[i, earlier]], 1 / (distances[i, earlier] ** 2 + 1e-9), 20)
        colors[i] = np.argmin(clash + 0.5 * np.roll(clash, 10))
    return colors


def draw_points(ax: Axes, view: View, codes: np.ndarray, palette: np.ndarray = PALETTE) -> None:
    """Draw every row in the colour `palette[code]`."""
    n = len(codes)
    if n <= MAX_MARKERS:
        size = np.clip(15_000 / n, 4, 40)
        ax.scatter(
            view.points[0], view.points[1], c=palette[codes], s=size, linewidths=0, rasterized=n > 2000
        )
    else:
        _draw_density(ax, view, codes, palette)
    view.label_axes(ax)


def _draw_density(ax: Axes, view: View, codes: np.ndarray, palette: np.ndarray) -> None:
    """Count the rows into an image. A cell takes its commonest colour, and is darker the more rows it has."""
    span = np.where(view.high > view.low, view.high - view.low, np.maximum(1, abs(view.low)))
    cells = np.empty(len(codes), dtype=np.intp)
    for start in range(0, len(codes), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        x, y = ((view.points[:, block] - view.low[:, None]) * ((BINS - 0.001) / span[:, None])).astype(
            np.intp
        )
        cells[block] = (y * BINS + x) * len(palette) + codes[block]
    counts = np.bincount(cells, minlength=BINS * BINS * len(palette)).reshape(BINS, BINS, -1)
    # Whole numbers and lone outliers would leave specks too small to see.
    if (filled := np.count_nonzero(counts) / BINS**2) < 0.05:
        width = 3 if filled > 0.005 else 7
        counts = maximum_filter(counts, size=(width, width, 1))

    total = counts.sum(axis=2)
    image = palette[counts.argmax(axis=2)]
    image[..., 3] = np.where(total > 0, 0.6 + 0.4 * np.log1p(total) / np.log1p(total.max()), 0)
    (left, bottom), (right, top) = view.low, view.low + span
    ax.imshow(image, extent=(left, right, bottom, top), origin="lower", aspect="auto")
    ax.use_sticky_edges = False
    ax.autoscale()


def draw_centers(ax: Axes, centers: np.ndarray, colors: np.ndarray) -> None:
    """Draw numbered rings, or only the numbers when there are many, or only dots when there are very many."""
    k, (xs, ys) = centers.shape[1], centers
    if k > MAX_NUMBERED_CENTERS:
        ax.scatter(xs, ys, c="black", s=np.clip(1500 / k, 1, 6), linewidths=0, zorder=3)
        return
    if k <= MAX_RINGED_CENTERS:
        rims = PALETTE[colors] * [0.7, 0.7, 0.7, 1]
        ax.scatter(xs, ys, color=(1, 1, 1, 0.75), edgecolors=rims, s=150, linewidths=1.5, zorder=3)
    halo = [withStroke(linewidth=1.5, foreground="white")]
    style: dict[str, Any] = {"size": 8} if k <= MAX_RINGED_CENTERS else {"size": 6, "path_effects": halo}
    for number in np.flatnonzero(np.isfinite(xs)):
        place = xs[number], ys[number]
        ax.text(*place, str(number), ha="center", va="center_baseline", color="black", clip_on=True, **style)
    ax.update_datalim(centers.T)
    ax.autoscale_view()


def draw_arrows(ax: Axes, before: np.ndarray, after: np.ndarray) -> None:
    moved = (before != after).any(axis=0)
    if not moved.any():
        return
    (xs, ys), (across, up) = before[:, moved], (after - before)[:, moved]
    ax.scatter(xs, ys, c="black", marker="x", s=16, linewidths=1, zorder=2)
    # Stop short of the centre, whose ring would hide the head.
    size = np.hypot(across / np.ptp(ax.get_xlim()), up / np.ptp(ax.get_ylim()))
    reach = np.maximum(1 - 0.03 / size, 0.5)
    shape: dict[str, Any] = {"units": "inches", "width": 0.014, "headwidth": 5, "minlength": 0}
    ax.quiver(xs, ys, across * reach, up * reach, angles="xy", scale_units="xy", scale=1, zorder=2, **shape)
