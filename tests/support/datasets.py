"""Opens rows as the algorithms see them, for tests below the API."""

from gpukm.backend.arithmetic.metric import METRICS
from gpukm.data.placement import Request, place
from gpukm.data.source import Source


def dataset(X, n_clusters, device="cpu", weights=None, metric="euclidean", **request):
    """X may be a list of shards."""
    sources = [Source.whole(part) for part in (X if isinstance(X, list) else [X])]
    return place(sources, weights, Request(n_clusters, 30, device, METRICS[metric], **request))
