"""Exact k-means on CUDA and the CPU, with the same bits on every device."""

import importlib
from typing import TYPE_CHECKING, Any

from gpukm.api.consensus import consensus
from gpukm.api.functions import kmeans_plusplus, steps
from gpukm.api.kmeans import KMeans
from gpukm.api.minibatch import MiniBatchKMeans
from gpukm.api.storage import load, save
from gpukm.api.sweep import sweep

if TYPE_CHECKING:
    from gpukm import plot as plot

__version__ = "0.1.0"
__all__ = ["KMeans", "MiniBatchKMeans", "consensus", "kmeans_plusplus", "load", "save", "steps", "sweep"]


def __getattr__(name: str) -> Any:
    """Import `gpukm.plot` on first use, as Matplotlib is optional and slow to load."""
    if name == "plot":
        return importlib.import_module("gpukm.plot")
    raise AttributeError(f"module 'gpukm' has no attribute {name!r}")
