"""Matplotlib pictures of clusters, of the steps that led to them, and of the choice of k."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "Pictures need Matplotlib: `pip install matplotlib`, or gpukm's `plot` extra."
    ) from error

from gpukm.plot.curves import convergence, sweep
from gpukm.plot.maps import agreement, animation, clusters, moves, steps
from gpukm.plot.portraits import profile, silhouette

__all__ = [
    "agreement",
    "animation",
    "clusters",
    "convergence",
    "moves",
    "profile",
    "silhouette",
    "steps",
    "sweep",
]
