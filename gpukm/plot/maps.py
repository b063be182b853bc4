"""Pictures of the rows themselves."""

import math
from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import colormaps
from matplotlib.animation import FuncAnimation
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from gpukm.api.arrays import read_centers
from gpukm.api.display import readable
from gpukm.api.frames import Frame
from gpukm.api.pipelines import fitted_columns, metric_of, original_frame, split_pipeline
from gpukm.plot.centers import draw_arrows, draw_centers
from gpukm.plot.colors import NO_CLUSTER, PALETTE, choose_colors
from gpukm.plot.results import check_labels, labelled_rows
from gpukm.plot.rows import draw_rows
from gpukm.plot.view import Columns, Names, View

MAX_PANELS = 12


def clusters(
    X: Any,
    result: Any,
    centers: Any = None,
    *,
    columns: Columns = None,
    names: Names = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the rows coloured by cluster, with numbered centres.

    Parameters
    ----------
    X : array or DataFrame
        Columns of text are left out, and so are rows that lack a value which their place needs.
    result : fitted model or Pipeline, step, consensus or array of labels
        Rows with the label -1 are black. For a Pipeline, the picture shows what its last step sees, unless
        you pass `columns` or `centers`, or X has only one or two columns.
    centers : array of shape (n_clusters, n_features), optional
        In the units of X. By default those of `result`, or else the mean of each cluster's rows.
    columns : list of str or int, optional
        Two columns to draw in place of the principal components, or one for a histogram.
    names : list of str, optional
        The names of an array's columns.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import gpukm
    >>> ax = gpukm.plot.clusters([[0, 0], [1, 0], [8, 9]], [0, 0, 1], names=["x", "y"])
    """
    frame, labels = labelled_rows(X, result, names)
    transformers, estimator = split_pipeline(result)
    own = getattr(estimator, "cluster_centers_", getattr(estimator, "centers", None))
    if metric_of(result) == "cosine":
        own = None  # Its centres have length one, whatever the length of the rows.
    # Where X's own columns are drawn in place of those that the model sees, its centres do not apply.
    if columns is not None and (transformers or fitted_columns(X, result) is not X):
        frame, own = Frame(X, names), None
    elif transformers and (centers is not None or _is_narrow(transformers[0], frame)):
        frame, own = original_frame(X, result, names), None
    elif transformers and frame.n_features <= 2:
        frame.names = [f"{name}, transformed" for name in frame.names]
    view = View(frame, columns)
    centers = own if centers is None else centers
    places = _mean_places(view, labels) if centers is None else _places(view, centers)
    ax = ax or _new_axes()
    _draw(ax, view, labels, places, choose_colors(np.nan_to_num(places)))
    return ax


def moves(
    X: Any, before: Any, after: Any, *, columns: Columns = None, names: Names = None, ax: Axes | None = None
) -> Axes:
    """Draw an arrow from each centre of the step `before` to its place in the step `after`."""
    view = View(Frame(X, names), columns)
    ax = ax or _new_axes()
    _draw_step(ax, view, after, before, choose_colors(_places(view, after.centers)))
    return ax


def steps(
    X: Any, history: Iterable[Any], *, columns: Columns = None, names: Names = None, ax: Any = None
) -> Figure:
    """Draw what `gpukm.steps` yields, one panel a step, with arrows from the panel before.

    `ax` is an array of Axes. With more steps than panels, early steps are shown more densely than late ones.
    """
    view, history, colors = _prepare_steps(X, history, columns, names)
    if ax is None:
        count = min(len(history), MAX_PANELS)
        across = count if count <= 4 else 3 if count in (5, 6, 9) else 4
        down = math.ceil(count / across)
        size = (3.2 * across, 3.1 * down)
        _, grid = plt.subplots(down, across, figsize=size, sharex=True, sharey=True, layout="constrained")
        panels = list(np.ravel(grid))
    else:
        panels = list(np.ravel(ax))
    shown = _spread(len(history), len(panels))
    for panel, number, earlier in zip(panels, shown, [0, *shown], strict=False):
        _draw_step(panel, view, history[number], history[earlier], colors)
        panel.set_title(_title(number, history[number]), fontsize="medium")
        if ax is None:
            panel.label_outer()
    for spare in panels[len(shown) :]:
        spare.set_axis_off()
    return panels[0].figure


def animation(
    X: Any,
    history: Iterable[Any],
    *,
    interval: float = 700,
    columns: Columns = None,
    names: Names = None,
    ax: Axes | None = None,
) -> FuncAnimation:
    """Play what `gpukm.steps` yields, `interval` milliseconds a step. See it with `.to_jshtml()`."""
    view, history, colors = _prepare_steps(X, history, columns, names)
    axes = ax or _new_axes()
    every_center = np.hstack([_places(view, step.centers) for step in history])

    def draw_frame(number: int) -> list[Any]:
        axes.clear()
        axes.update_datalim(every_center.T)
        _draw_step(axes, view, history[number], history[max(number - 1, 0)], colors)
        axes.set_title(_title(number, history[number]))
        return []

    figure: Any = axes.figure
    if ax is None:
        plt.close(figure)  # A notebook would show the still figure beside the animation.
    return FuncAnimation(figure, draw_frame, len(history), interval=interval)


def agreement(
    X: Any, result: Any, *, columns: Columns = None, names: Names = None, ax: Axes | None = None
) -> Axes:
    """Shade each row by the share of runs in a `gpukm.consensus` that agree on its label."""
    view = View(Frame(X, names), columns)
    ax = ax or _new_axes()
    lowest = min(0.5, math.floor(10 * np.nanmin(result.agreement)) / 10)
    scale = ScalarMappable(Normalize(lowest, 1), colormaps["plasma_r"])
    # A skipped row has no agreement. It may still have a place, and then gets the added last colour.
    shades = np.nan_to_num(np.rint((result.agreement - lowest) * (19 / (1 - lowest))), nan=20).astype(
        np.uint8
    )
    palette = np.vstack([scale.to_rgba(np.linspace(lowest, 1, 20)), PALETTE[NO_CLUSTER]])
    draw_rows(ax, view, check_labels(shades, view.n_rows), palette, shading=0)
    places = _places(view, result.centers)
    draw_centers(ax, places, choose_colors(places))
    ax.figure.colorbar(scale, ax=ax, label="share of runs that agree")
    return ax


def _new_axes() -> Axes:
    return plt.subplots(layout="constrained")[1]


def _is_narrow(first_step: Any, seen: Frame) -> bool:
    """Whether a Pipeline takes one or two columns, and its model sees as many."""
    return getattr(first_step, "n_features_in_", None) == seen.n_features <= 2


def _places(view: View, centers: Any) -> np.ndarray:
    return view.project(read_centers(centers, "centers"))


def _mean_places(view: View, labels: np.ndarray) -> np.ndarray:
    """Return NaN, which is not drawn, for a cluster with no rows."""
    k = int(labels.max()) + 1
    bins = np.where(view.is_placed & (labels >= 0), labels.astype(np.intp), k)
    sums = np.stack([np.bincount(bins, axis, k + 1) for axis in view.points])
    with np.errstate(invalid="ignore"):
        return (sums / np.bincount(bins, minlength=k + 1))[:, :k]


def _draw(ax: Axes, view: View, labels: np.ndarray, places: np.ndarray, colors: np.ndarray) -> None:
    if labels.max() >= len(colors):
        raise ValueError(f"The labels go up to {labels.max()}, but there are only {len(colors)} centres.")
    draw_rows(ax, view, np.append(colors, np.uint8(NO_CLUSTER))[labels])  # The label -1 picks the last.
    draw_centers(ax, places, colors)


def _draw_step(ax: Axes, view: View, step: Any, earlier: Any, colors: np.ndarray) -> None:
    places = _places(view, step.centers)
    _draw(ax, view, check_labels(step.labels, view.n_rows), places, colors)
    draw_arrows(ax, _places(view, earlier.centers), places)


def _prepare_steps(
    X: Any, history: Iterable[Any], columns: Columns, names: Names
) -> tuple[View, list[Any], np.ndarray]:
    history = list_steps(history)
    view = View(Frame(X, names), columns)
    return view, history, choose_colors(_places(view, history[-1].centers))


def list_steps(history: Iterable[Any]) -> list[Any]:
    if not (history := list(history)):
        raise ValueError("There are no steps to draw. To use them twice, keep `list(gpukm.steps(X, init))`.")
    return history


def _spread(n_steps: int, n_panels: int) -> list[int]:
    """Pick the steps to show: the last, and more of the early ones, where the centres move most."""
    if n_steps <= n_panels:
        return list(range(n_steps))
    beyond = np.geomspace(n_steps - n_panels + 1, 1, n_panels)[::-1].round().astype(int) - 1
    return [int(i + extra) for i, extra in enumerate(beyond)] if n_panels > 1 else [n_steps - 1]


def _title(number: int, step: Any) -> str:
    return f"{f'step {number}' if number else 'start'}: inertia {readable(step.inertia)}"
