"""Exact k-means on CUDA and the CPU, with the same bits on every device."""

from gpukm.api.functions import kmeans_plusplus, steps
from gpukm.api.kmeans import KMeans

__version__ = "0.1.0"
__all__ = ["KMeans", "kmeans_plusplus", "steps"]
