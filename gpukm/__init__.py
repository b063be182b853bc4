"""Exact k-means on CUDA and the CPU, with the same bits on every device."""

import importlib
from typing import TYPE_CHECKING, Any

from gpukm import files as files  # First, as it has to act before scikit-learn is imported.
from gpukm.api.align import align
from gpukm.api.balanced import BalancedKMeans
from gpukm.api.bisecting import BisectingKMeans
from gpukm.api.consensus import Consensus, consensus
from gpukm.api.functions import Step, kmeans_plusplus, steps
from gpukm.api.k_means import k_means
from gpukm.api.kmeans import KMeans
from gpukm.api.loading import load
from gpukm.api.many import ManyFits, fit_many
from gpukm.api.minibatch import MiniBatchKMeans
from gpukm.api.patch import patch_sklearn, unpatch_sklearn
from gpukm.api.saving import save
from gpukm.api.summary import Summary, summary
from gpukm.api.supervision import Progress
from gpukm.api.sweep import Sweep, sweep
from gpukm.files.reader import FileRows, read

if TYPE_CHECKING:
    from gpukm import plot as plot

__version__ = "0.1.0"
__all__ = [
    "BalancedKMeans",
    "BisectingKMeans",
    "Consensus",
    "FileRows",
    "KMeans",
    "ManyFits",
    "MiniBatchKMeans",
    "Progress",
    "Step",
    "Summary",
    "Sweep",
    "align",
    "consensus",
    "fit_many",
    "k_means",
    "kmeans_plusplus",
    "load",
    "patch_sklearn",
    "read",
    "save",
    "steps",
    "summary",
    "sweep",
    "unpatch_sklearn",
]


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext gpukm` patches scikit-learn."""
    patch_sklearn()


def unload_ipython_extension(shell: Any) -> None:
    """`%unload_ext gpukm` undoes that."""
    unpatch_sklearn()


def __getattr__(name: str) -> Any:
    """Import `gpukm.plot` on first use, as Matplotlib is optional and slow to load."""
    if name == "plot":
        return importlib.import_module("gpukm.plot")
    raise AttributeError(f"module 'gpukm' has no attribute {name!r}")
