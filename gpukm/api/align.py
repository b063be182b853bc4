"""Numbers a model's clusters like another model's."""

from __future__ import annotations

import copy
from typing import Any, TypeVar

import numpy as np

from gpukm.algorithm.voting import match_clusters
from gpukm.api.balanced import BalancedKMeans
from gpukm.api.bisecting import BisectingKMeans
from gpukm.api.frames import host_array
from gpukm.api.kmeans import KMeans
from gpukm.api.minibatch import MiniBatchKMeans
from gpukm.api.pipelines import (
    fitted_centers,
    fitted_columns,
    fitted_names,
    metric_of,
    original_centers,
    split_pipeline,
    transform_points,
)

Model = TypeVar("Model")

# Matching centres takes a k-by-k array. Matching rows does not.
MAX_MATCHED_CENTERS = 5000
# The models that can be renumbered, and their attributes that have an entry for each cluster.
PER_CLUSTER: dict[type, list[str]] = {
    KMeans: ["cluster_centers_"],
    BalancedKMeans: ["cluster_centers_", "prices_"],
    BisectingKMeans: ["cluster_centers_", "tree_leaves_"],
    MiniBatchKMeans: ["cluster_centers_", "cluster_weights_"],
}


def align(model: Model, reference: Any, X: Any = None) -> Model:
    """Return a copy of `model` whose clusters are numbered like those of `reference`.

    Parameters
    ----------
    model : fitted gpukm model, or a Pipeline that ends in one
    reference : fitted k-means model, or a Pipeline that ends in one
        It may have another number of clusters. The copy's numbers still run from 0 to its own
        ``n_clusters - 1``, so clusters that have no partner in that range take the numbers left over.
    X : rows that both can predict, optional
        With X, the numbering is the one under which most of its rows get the same label from both. Without
        it, centres that lie close are paired, which needs Pipelines whose steps can be undone.

    Returns
    -------
    A model or Pipeline with the same clusters as `model`.

    Examples
    --------
    >>> import gpukm
    >>> january = gpukm.KMeans.from_centers([[0.0], [10.0]])
    >>> february = gpukm.KMeans.from_centers([[11.0], [1.0]])
    >>> gpukm.align(february, january).cluster_centers_.tolist()
    [[1.0], [11.0]]
    """
    k, reference_k = len(fitted_centers(model)), len(fitted_centers(reference, "reference"))
    attributes = _per_cluster_attributes(split_pipeline(model)[1])
    if X is None:
        numbers = _match_centers(model, reference)
    else:
        numbers = _match_rows(model, reference, X, max(k, reference_k))[:k]
    is_left_over = numbers >= min(k, reference_k)
    numbers[is_left_over] = np.setdiff1d(np.arange(k), numbers[~is_left_over])

    aligned = copy.deepcopy(model)
    fitted = vars(split_pipeline(aligned)[1])
    for name in fitted.keys() & attributes:
        fitted[name] = fitted[name][np.argsort(numbers)]
    if "labels_" in fitted:
        # The added last entry keeps the label -1.
        fitted["labels_"] = np.append(numbers, -1).astype(np.int32)[fitted["labels_"]]
    return aligned


def _per_cluster_attributes(estimator: Any) -> list[str]:
    for kind in type(estimator).__mro__:
        if kind in PER_CLUSTER:
            return PER_CLUSTER[kind]
    known = " or ".join(f"gpukm.{kind.__name__}" for kind in PER_CLUSTER)
    raise TypeError(f"Expected the model to renumber to be a {known}, got {type(estimator)}.")


def _match_rows(model: Any, reference: Any, X: Any, k: int) -> np.ndarray:
    labels, wanted = (host_array(each.predict(fitted_columns(X, each))) for each in (model, reference))
    in_both = (labels >= 0) & (wanted >= 0)
    if not in_both.any():
        raise ValueError("No row of X has a cluster in both models.")
    return match_clusters(labels[in_both], wanted[in_both], k, None)


def _match_centers(model: Any, reference: Any) -> np.ndarray:
    """The number of each centre's partner, or the reference's k where there is none."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    centers, targets = fitted_centers(model), _as_seen_by(model, reference)
    if max(len(centers), len(targets)) > MAX_MATCHED_CENTERS:
        raise ValueError(f"To align more than {MAX_MATCHED_CENTERS:,} clusters, pass X.")
    if metric_of(model) == "cosine":
        lengths = np.linalg.norm(targets, axis=1, keepdims=True)
        targets = targets / np.where(lengths > 0, lengths, 1)
    # The root prefers one long move to many short ones. Otherwise, when one cluster goes and another comes,
    # each cluster between them would take its neighbour's number.
    matched, partners = linear_sum_assignment(np.sqrt(cdist(centers, targets)))
    numbers = np.full(len(centers), len(targets))
    numbers[matched] = partners
    return numbers


def _as_seen_by(model: Any, reference: Any) -> np.ndarray:
    """The reference's centres in the column order and the scaling of `model`."""
    own, targets = original_centers(model), original_centers(reference)
    if own is None or targets is None:
        raise ValueError(
            "The centres cannot be compared, as a Pipeline's steps cannot be undone. "
            "Pass rows that both models take: align(model, reference, X)."
        )
    names, reference_names = fitted_names(model), fitted_names(reference)
    if names and reference_names:
        if unshared := set(names) ^ set(reference_names):
            raise ValueError(f"Only one of the models has the columns {sorted(unshared)}. Pass X.")
        places = {name: j for j, name in enumerate(reference_names)}
        targets = targets[:, [places[name] for name in names]]
    if own.shape[1] != targets.shape[1]:
        raise ValueError(f"The model has {own.shape[1]} columns, but the reference has {targets.shape[1]}.")
    return transform_points(targets, model)
