"""Puts gpukm behind scikit-learn's k-means names, and takes it out again."""

from __future__ import annotations

import sys
from typing import Any

from gpukm.api.bisecting import BisectingKMeans
from gpukm.api.functions import kmeans_plusplus
from gpukm.api.k_means import k_means
from gpukm.api.kmeans import KMeans
from gpukm.api.minibatch import MiniBatchKMeans
from gpukm.api.originals import MODULES, original

REPLACEMENTS: tuple[Any, ...] = KMeans, MiniBatchKMeans, BisectingKMeans, k_means, kmeans_plusplus
# Packages whose modules are patched even if they have already imported those names.
PACKAGES = ("sklearn", "imblearn")


def patch_sklearn() -> None:
    """Make the k-means names of `sklearn.cluster` gpukm's, also inside scikit-learn and imbalanced-learn.

    Call it before your own code or another library imports those names. A second call changes nothing.

    Examples
    --------
    >>> import gpukm
    >>> gpukm.patch_sklearn()
    >>> from sklearn.cluster import KMeans
    >>> KMeans is gpukm.KMeans
    True
    >>> gpukm.unpatch_sklearn()
    """
    for ours in REPLACEMENTS:
        _rebind(ours.__name__, original(ours.__name__), ours)


def unpatch_sklearn() -> None:
    """Undo `patch_sklearn`. Models made in between, and names that your own code imported, stay gpukm's."""
    for ours in REPLACEMENTS:
        _rebind(ours.__name__, ours, original(ours.__name__))


def _rebind(name: str, old: Any, new: Any) -> None:
    for module_name, module in sys.modules.copy().items():
        is_patched = module_name.partition(".")[0] in PACKAGES and module_name != MODULES[name]
        if is_patched and getattr(module, "__dict__", {}).get(name) is old:
            setattr(module, name, new)
