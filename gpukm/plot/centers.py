"""Draw the centres as numbered badges, and their moves as arrows."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from scipy.spatial.distance import cdist

from gpukm.plot.colors import PALETTE, darker

MAX_RINGED_CENTERS = 30
MAX_NUMBERED_CENTERS = 120
RING_POINTS = 12.5  # the width of a ring
RINGED_PITCH = 15  # the least distance between badges, in points
BARE_PITCH = 12


def draw_centers(ax: Axes, centers: np.ndarray, colors: np.ndarray) -> None:
    """Draw numbered rings, or only the numbers when there are many, or only dots when there are very many."""
    k = centers.shape[1]
    if k > MAX_NUMBERED_CENTERS:
        ax.scatter(centers[0], centers[1], c="black", s=np.clip(1500 / k, 1, 6), linewidths=0, zorder=3)
        return
    numbers = np.flatnonzero(np.isfinite(centers).all(axis=0))
    places = centers.T[numbers]
    ax.add_artist(Badges(ax, places, numbers, PALETTE[colors[numbers]], k <= MAX_RINGED_CENTERS))
    ax.update_datalim(places)
    ax.autoscale_view()


class Badges(Artist):
    """Moves a badge aside where it would cover another, and ties it to its centre with a line.

    What covers what is only known when the picture is drawn, as it depends on the size, layout and zoom. So
    this artist is drawn just before the marks that it places.
    """

    zorder = 2.5

    def __init__(
        self, ax: Axes, places: np.ndarray, numbers: np.ndarray, colors: np.ndarray, is_ringed: bool
    ) -> None:
        super().__init__()
        self.set_in_layout(False)
        self._ax, self._places = ax, places
        self._pitch = RINGED_PITCH if is_ringed else BARE_PITCH
        self._rings = ax.scatter(
            places[:, 0],
            places[:, 1],
            s=RING_POINTS**2 if is_ringed else 0,
            color=(1, 1, 1, 0.85),
            edgecolors=darker(colors, 0.3).tolist(),
            linewidths=1.5,
            zorder=2.9,
        )
        self._ties = Line2D([], [], color="black", linewidth=0.6, marker=".", markersize=4, zorder=2.8)
        self._ties.set_markevery((0, 3))
        ax.add_line(self._ties)
        halo = [withStroke(linewidth=1.5, foreground="white")]
        style: dict[str, Any] = {"size": 8} if is_ringed else {"size": 6, "path_effects": halo}
        self._texts = [
            ax.text(
                x, y, str(number), ha="center", va="center_baseline", color="black", clip_on=True, **style
            )
            for (x, y), number in zip(places, numbers, strict=True)
        ]

    def draw(self, renderer: RendererBase) -> None:
        to_pixels, pitch = self._ax.transData, self._pitch * self._ax.figure.dpi / 72
        wanted = to_pixels.transform(self._places)
        found = _keep_apart(wanted, pitch, self._ax.bbox.get_points())
        is_moved = (found != wanted).any(axis=1)
        places = np.where(is_moved[:, None], to_pixels.inverted().transform(found), self._places)

        self._rings.set_offsets(places)
        for text, (x, y) in zip(self._texts, places, strict=True):
            text.set_visible(bool(np.isfinite(x)))
            text.set_position((x, y))
        # Each tie is its centre, the rim of its badge, and a gap.
        towards = (wanted - found)[is_moved]
        reach = np.minimum(0.4 * pitch / np.linalg.norm(towards, axis=1, keepdims=True), 1)
        rims = to_pixels.inverted().transform(found[is_moved] + reach * towards)
        ties = np.stack([self._places[is_moved], rims, np.full_like(rims, np.nan)], axis=1)
        self._ties.set_data(ties.reshape(-1, 2).T)


def _keep_apart(wanted: np.ndarray, pitch: float, corners: np.ndarray) -> np.ndarray:
    """Find each point the nearest free place within the corners, or NaN if there is none close by."""
    found = np.full_like(wanted, np.nan)
    is_outside = ((wanted < corners[0]) | (wanted > corners[1])).any(axis=1)  # as after zooming
    # First the points that need not move, so that no moved one takes their place.
    for i, point in enumerate(wanted):
        if is_outside[i] or not (np.linalg.norm(found - point, axis=1) < pitch).any():
            found[i] = point

    # A sunflower spiral: evenly spread steps, the shortest first.
    turns = np.arange(1, 600)
    angles = turns * np.pi * (3 - np.sqrt(5))
    steps = (pitch / 4 * np.sqrt(turns) * [np.cos(angles), np.sin(angles)]).T
    for i in np.flatnonzero(np.isnan(found[:, 0])).tolist():
        options = wanted[i] + steps
        is_inside = ((options > corners[0] + pitch / 2) & (options < corners[1] - pitch / 2)).all(axis=1)
        is_free = is_inside & ~(cdist(options, found) < pitch).any(axis=1)
        if is_free.any():
            found[i] = options[is_free.argmax()]
    return found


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
