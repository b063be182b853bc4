"""Pictures of what each cluster is like, and of how well its rows fit it."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import silhouette_samples
from sklearn.preprocessing import StandardScaler

from gpukm.api.display import readable
from gpukm.api.frames import Frame
from gpukm.api.pipelines import metric_of, original_frame
from gpukm.api.summary import cluster_means
from gpukm.plot.colors import NO_CLUSTER, PALETTE
from gpukm.plot.results import labelled_rows
from gpukm.plot.view import PLAIN_TEXT, Columns, Names, positions

MAX_CLUSTERS = 500
MAX_NAMED_CLUSTERS = 30
MAX_PROFILE_COLUMNS = 15
SILHOUETTE_ROWS = 3000
LEAST_SILHOUETTE_ROWS = 20  # of each cluster that has so many


def profile(
    X: Any, result: Any, *, columns: Columns = None, names: Names = None, ax: Axes | None = None
) -> Axes:
    """Draw each cluster's mean in each column, coloured by how far it lies from the mean of all rows.

    Parameters
    ----------
    X : array or DataFrame
        The means are in its units, whatever a Pipeline makes of it.
    result : fitted model or Pipeline, step, consensus or array of labels
    columns : list of str or int, optional
        By default all the columns, or the 15 in which the clusters differ most.
    names : list of str, optional
        The names of an array's columns.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import gpukm
    >>> ax = gpukm.plot.profile([[20, 900], [24, 1100], [60, 3000]], [0, 0, 1], names=["age", "income"])
    """
    labels = labelled_rows(X, result, names)[1]
    frame = original_frame(X, result, names) if columns is None else Frame(X, names)
    numbers, sizes = _cluster_sizes(labels)
    means = cluster_means(frame, np.where(labels < 0, -1, np.searchsorted(numbers, labels)), len(numbers))
    scaler = StandardScaler(with_mean=False)
    with np.errstate(invalid="ignore"):  # a block may have no value in some column
        for span, block in frame.blocks(keep_sparse=True):
            if (has_cluster := labels[span] >= 0).any():
                scaler.partial_fit(block[has_cluster].astype(np.float64))
    deviations = (means - scaler.mean_) / scaler.scale_

    if columns is None:
        between_variance = sizes @ np.nan_to_num(deviations) ** 2
        shown = sorted(np.argsort(-between_variance, kind="stable")[:MAX_PROFILE_COLUMNS])
    else:
        shown = positions(columns, frame)
    if ax is None:
        size = max(3.5 + 0.65 * len(shown), 5), np.clip(2.4 + 0.3 * len(numbers), 3.8, 10)
        ax = plt.subplots(figsize=size, layout="constrained")[1]
    image = ax.imshow(
        deviations[:, shown], cmap="RdBu_r", vmin=-2, vmax=2, aspect="auto", interpolation="none"
    )
    ax.figure.colorbar(image, ax=ax, extend="both", label="standard deviations\nfrom the mean")
    titles = [frame.names[j] for j in shown]
    ax.set_xticks(range(len(shown)), titles, rotation=35, ha="right", rotation_mode="anchor", **PLAIN_TEXT)
    _name_clusters(ax, np.arange(len(numbers)), numbers, sizes)
    if len(numbers) <= MAX_NAMED_CLUSTERS:
        for (row, place), mean in np.ndenumerate(means[:, shown]):
            color = "white" if abs(deviations[row, shown[place]]) > 1.2 else "black"
            ax.text(place, row, readable(mean), ha="center", va="center", size=8, color=color)
    return ax


def silhouette(X: Any, result: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the silhouettes of each cluster's rows, best first (Rousseeuw, 1987).

    Above 3,000 rows they are taken on a sample from each cluster, and a small cluster gets more than its
    share of the height.

    Parameters
    ----------
    X : array or DataFrame
    result : fitted model or Pipeline, step, consensus or array of labels
        Distances are those of the model: after a Pipeline's steps, and in its metric. Without a model, they
        are Euclidean.
    ax : Axes, optional

    Returns
    -------
    Axes

    Examples
    --------
    >>> import gpukm
    >>> ax = gpukm.plot.silhouette([[0], [1], [8], [9]], [0, 0, 1, 1])
    """
    frame, labels = labelled_rows(X, result, None)
    numbers, sizes = _cluster_sizes(labels)
    if not 1 < len(numbers) < sizes.sum():
        raise ValueError("A silhouette needs at least two clusters, and more rows than clusters.")
    rows = _sample_each_cluster(labels, numbers, sizes)
    points, metric = frame.take(rows), metric_of(result)
    if metric == "euclidean" and isinstance(points, np.ndarray):
        points -= np.median(points, axis=0)  # scikit-learn's distances lose their digits far from the origin
    scores = silhouette_samples(points, labels[rows], metric=metric)
    blades = [np.sort(scores[labels[rows] == number])[::-1] for number in numbers]

    ax = ax or plt.subplots(layout="constrained")[1]
    gap = 0.15 * len(rows) / len(numbers)
    heights = np.array([len(blade) for blade in blades])
    starts = np.cumsum(heights + gap) - heights
    for number, blade, start in zip(numbers, blades, starts, strict=True):
        edges = start + np.arange(len(blade) + 1)
        ax.stairs(blade, edges, orientation="horizontal", fill=True, color=PALETTE[number % NO_CLUSTER])
    mean = np.average([blade.mean() for blade in blades], weights=sizes)
    ax.axvline(mean, color="black", linestyle="--", linewidth=1, label=f"mean {mean:.2f}")
    ax.legend(loc="lower right")
    ax.set(xlim=(min(scores.min(), 0) - 0.05, 1), ylim=(starts[-1] + heights[-1] + gap, 0))
    ax.set_xlabel("silhouette (below 0: nearer to another cluster)")
    _name_clusters(ax, starts + heights / 2, numbers, sizes)
    return ax


def _cluster_sizes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the clusters that have rows, and how many each has."""
    numbers, sizes = np.unique(labels[labels >= 0], return_counts=True)
    if not 0 < len(numbers) <= MAX_CLUSTERS:
        raise ValueError(f"This picture takes from 1 to {MAX_CLUSTERS} clusters, not {len(numbers):,}.")
    return numbers, sizes


def _sample_each_cluster(labels: np.ndarray, numbers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Ascending row numbers, drawn evenly within each cluster, which keeps mean distances to it unbiased."""
    rng = np.random.default_rng(0)
    quotas = np.clip(sizes * SILHOUETTE_ROWS // sizes.sum(), LEAST_SILHOUETTE_ROWS, sizes)
    samples = [
        rng.choice(np.flatnonzero(labels == number), quota, replace=False)
        for number, quota in zip(numbers, quotas, strict=True)
    ]
    return np.sort(np.concatenate(samples))


def _name_clusters(ax: Axes, places: np.ndarray, numbers: np.ndarray, sizes: np.ndarray) -> None:
    """Write the clusters' numbers and sizes along the y axis, as many as have room."""
    room = np.ptp(ax.get_ylim()) / (MAX_NAMED_CLUSTERS + 1)
    named = [0]
    for i in range(1, len(places)):
        if places[i] - places[named[-1]] >= room:
            named.append(i)
    ax.set_yticks(places[named], [f"{numbers[i]} ({sizes[i]:,})" for i in named], size=8)
    ax.set_ylabel("cluster (rows)")
