"""The marks that the maps are made of: points, centres, arrows and their colours."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from scipy.ndimage import maximum_filter
from scipy.spatial import KDTree

from gpukm.plot.view import View

# Ten strong colours, then their pale forms.
PALETTE = colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])
MOST_MARKERS = 20_000
MOST_NUMBERED_CENTERS = 120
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
    if n <= MOST_MARKERS:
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
    if np.count_nonzero(counts) < BINS * BINS // 20:
        counts = maximum_filter(counts, size=(3, 3, 1))

    total = counts.sum(axis=2)
    image = palette[counts.argmax(axis=2)]
    image[..., 3] = np.where(total > 0, 0.5 + 0.5 * np.log1p(total) / np.log1p(total.max()), 0)
    (left, bottom), (right, top) = view.low, view.low + span
    ax.imshow(image, extent=(left, right, bottom, top), origin="lower", aspect="auto")
    ax.use_sticky_edges = False
    ax.autoscale()


def draw_centers(ax: Axes, centers: np.ndarray, colors: np.ndarray) -> None:
    k = centers.shape[1]
    if k > MOST_NUMBERED_CENTERS:
        ax.scatter(centers[0], centers[1], c="black", s=np.clip(1500 / k, 1, 6), linewidths=0, zorder=3)
        return
    size, font = (190, 8) if k <= 30 else (100, 6)
    ax.scatter(
        centers[0],
        centers[1],
        c="white",
        edgecolors=PALETTE[colors] * [0.7, 0.7, 0.7, 1],
        s=size,
        linewidths=1.5,
        zorder=3,
    )
    for number, (x, y) in enumerate(centers.T):
        ax.text(
            x,
            y,
            str(number),
            size=font,
            ha="center",
            va="center_baseline",
            color="black",
            clip_on=True,
            zorder=4,
        )


def draw_arrows(ax: Axes, before: np.ndarray, after: np.ndarray) -> None:
    moved = (before != after).any(axis=0)
    ax.scatter(before[0, moved], before[1, moved], c="black", marker="x", s=18, linewidths=1, zorder=2)
    style = {"arrowstyle": "-|>", "color": "black", "shrinkA": 0, "shrinkB": 6, "linewidth": 1}
    for start, end in zip(before.T[moved], after.T[moved], strict=True):
        arrow = ax.annotate(
            "",
            end,
            start,
            arrowprops=style | {"path_effects": [withStroke(linewidth=2.5, foreground="white")]},
            zorder=2,
        )
        arrow.set_in_layout(False)
