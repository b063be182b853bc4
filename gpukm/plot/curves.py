"""Pictures of scores: by step, and by number of clusters."""

from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gpukm.plot.maps import list_steps

SCORE_TITLES = {
    "inertia": "inertia (look for a bend)",
    "silhouette": "silhouette (higher is better)",
    "calinski_harabasz": "Calinski-Harabasz (higher is better)",
    "davies_bouldin": "Davies-Bouldin (lower is better)",
}


def convergence(history: Iterable[Any], *, ax: Axes | None = None) -> Axes:
    """Draw the inertia of each step that `gpukm.steps` yields."""
    inertias = list_steps(step.inertia for step in history)
    ax = ax or plt.subplots(layout="constrained")[1]
    _draw_curve(ax, np.arange(len(inertias)), inertias, "step")
    ax.set_ylabel("inertia")
    return ax


def sweep(result: Any, *, ax: Any = None) -> Figure:
    """Draw the four scores of a `gpukm.sweep` against k, and mark the suggestion.

    `ax` is an array of up to four Axes. They get inertia, silhouette, Calinski-Harabasz and Davies-Bouldin.
    """
    if ax is None:
        ax = plt.subplots(2, 2, figsize=(8, 5.6), layout="constrained")[1]
    panels = np.ravel(ax)
    for panel, (score, title) in zip(panels, SCORE_TITLES.items(), strict=False):
        _draw_curve(panel, result.ks, getattr(result, score), "k")
        panel.axvline(result.best_k, color="C1", linestyle="--", label=f"suggested: k = {result.best_k}")
        panel.set_title(title, fontsize="medium")
    panels[0].legend()
    return panels[0].figure


def _draw_curve(ax: Axes, x: np.ndarray, y: Any, x_title: str) -> None:
    ax.plot(x, y, marker="o", markersize=4 if len(x) <= 50 else 0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.set_xlabel(x_title)
    ax.grid(alpha=0.3)
