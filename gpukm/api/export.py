"""Copies a fitted model into scikit-learn's own class, for tools that know only that."""

from __future__ import annotations

import copy
import inspect
from typing import Any

import numpy as np

from gpukm.api.originals import MODULES, original
from gpukm.api.pipelines import fitted_centers, metric_of
from gpukm.data.tree import NO_CHILD, Tree

COPIED_ATTRIBUTES = (
    "labels_",
    "inertia_",
    "n_iter_",
    "n_steps_",
    "n_features_in_",
    "feature_names_in_",
    "_sklearn_output_config",
)


def to_sklearn(model: Any, dtype: Any) -> Any:
    centers = fitted_centers(model)
    dtype = centers.dtype if dtype is None else np.dtype(dtype)
    if dtype not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {dtype}.")
    kind = original(next(base.__name__ for base in type(model).__mro__ if base.__name__ in MODULES))

    state = vars(model)
    plain = kind(**{name: copy.deepcopy(state[name]) for name in inspect.signature(kind).parameters})
    vars(plain).update({name: copy.deepcopy(state[name]) for name in COPIED_ATTRIBUTES if name in state})
    plain.cluster_centers_ = centers.astype(dtype, order="C")
    _add_private_state(plain, model)
    return _after_normalizer(plain) if metric_of(model) == "cosine" else plain


def _add_private_state(plain: Any, model: Any) -> None:
    """Set what scikit-learn's `fit` leaves for its `predict`, `get_feature_names_out` and `partial_fit`."""
    from sklearn.utils._openmp_helpers import _openmp_effective_n_threads

    k = len(plain.cluster_centers_)
    plain._n_threads, plain._n_features_out = _openmp_effective_n_threads(), k
    if hasattr(plain, "partial_fit"):
        plain._counts = getattr(model, "cluster_weights_", np.zeros(k)).astype(plain.cluster_centers_.dtype)
        plain._batch_size, plain._n_since_last_reassign = plain.batch_size, 0
    if hasattr(plain, "bisecting_strategy"):
        plain._bisecting_tree = _linked_tree(model._tree(), plain.cluster_centers_.dtype)


def _linked_tree(tree: Tree, dtype: np.dtype[Any]) -> Any:
    from sklearn.cluster._bisect_k_means import _BisectingTree

    nodes = [_BisectingTree(center, indices=None, score=0) for center in tree.centers.astype(dtype)]
    for node, first in zip(nodes, tree.children.tolist(), strict=True):
        if first != NO_CHILD:
            node.left, node.right = nodes[first : first + 2]
    for label, leaf in enumerate(tree.leaves.tolist()):
        nodes[leaf].label = label
    return nodes[0]


def _after_normalizer(plain: Any) -> Any:
    """scikit-learn has no cosine k-means, but between unit vectors the nearest is the same."""
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import Normalizer

    normalizer = Normalizer()
    normalizer.n_features_in_ = plain.n_features_in_
    if hasattr(plain, "feature_names_in_"):  # the model now gets the normalizer's array, not the table
        normalizer.feature_names_in_ = vars(plain).pop("feature_names_in_")
    if hasattr(plain, "inertia_"):
        plain.inertia_ *= 2  # the squared distance between unit vectors is twice their cosine distance
    return make_pipeline(normalizer, plain)
