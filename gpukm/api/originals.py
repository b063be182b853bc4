"""Finds scikit-learn's own k-means classes and functions, whether or not it is patched."""

from __future__ import annotations

from importlib import import_module
from typing import Any

# The module that defines each name. It is never patched: pickle finds scikit-learn's own models through it.
MODULES = {
    "KMeans": "sklearn.cluster._kmeans",
    "MiniBatchKMeans": "sklearn.cluster._kmeans",
    "BisectingKMeans": "sklearn.cluster._bisect_k_means",
    "k_means": "sklearn.cluster._kmeans",
    "kmeans_plusplus": "sklearn.cluster._kmeans",
}


def original(name: str) -> Any:
    return getattr(import_module(MODULES[name]), name)
